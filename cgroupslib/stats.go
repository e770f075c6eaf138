package cgroupslib

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/corral/corral/internal/errs"
)

// Metric is a measurement that a host may lack. In JSON it is a number or null.
type Metric[T ~int64 | ~uint64 | ~float64] struct {
	Value T
	// Valid is false if the host does not measure it. Value is then 0.
	Valid bool
}

func measured[T ~int64 | ~uint64 | ~float64](v T) Metric[T] { return Metric[T]{v, true} }

// String returns the value, or "-" if it is absent.
func (m Metric[T]) String() string {
	if !m.Valid {
		return "-"
	}
	return fmt.Sprint(m.Value)
}

func (m Metric[T]) fractional() bool { return T(1)/2 != 0 }

// MarshalJSON returns a number, in nanoseconds for a time, or null.
func (m Metric[T]) MarshalJSON() ([]byte, error) {
	switch {
	case !m.Valid:
		return []byte("null"), nil
	case m.fractional():
		return strconv.AppendFloat(nil, float64(m.Value), 'f', -1, 64), nil
	case m.Value < 0:
		return strconv.AppendInt(nil, int64(m.Value), 10), nil
	}
	return strconv.AppendUint(nil, uint64(m.Value), 10), nil
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (m *Metric[T]) UnmarshalJSON(data []byte) error {
	if m == nil {
		return errNilReceiver
	}
	text := string(data)
	if text == "null" {
		*m = Metric[T]{}
		return nil
	}
	var zero T
	var err error
	switch {
	case m.fractional():
		var f float64
		f, err = strconv.ParseFloat(text, 64)
		m.Value = T(f)
	case zero-1 < 0:
		var n int64
		n, err = strconv.ParseInt(text, 10, 64)
		m.Value = T(n)
	default:
		var n uint64
		n, err = strconv.ParseUint(text, 10, 64)
		m.Value = T(n)
	}
	if m.Valid = err == nil; err != nil {
		return errs.Invalidf("%.40s is not a measurement: %w", text, errors.Unwrap(err))
	}
	return nil
}

// Stats is one sample of what a group and its descendants use.
type Stats struct {
	Time     time.Time     `json:"time"`
	CPU      CPUStats      `json:"cpu"`
	Memory   MemoryStats   `json:"memory"`
	Pids     PidsStats     `json:"pids"`
	IO       IOStats       `json:"io"`
	Pressure PressureStats `json:"pressure"`
}

// CPUStats is CPU time since the group was made.
type CPUStats struct {
	// Total is exact. User and System split it by sampling, on v1 in steps of 10 ms.
	Total  Metric[time.Duration] `json:"total"`
	User   Metric[time.Duration] `json:"user"`
	System Metric[time.Duration] `json:"system"`
	// Throttled is how long the group's own quota held it back, in
	// ThrottledPeriods out of Periods. It adds up all the CPUs on which the group
	// waited, so it can be more than the time that has passed.
	Throttled        Metric[time.Duration] `json:"throttled"`
	Periods          Metric[uint64]        `json:"periods"`
	ThrottledPeriods Metric[uint64]        `json:"throttled_periods"`
}

// MemoryStats is in bytes, but for the OOM counts.
type MemoryStats struct {
	// Current includes the file cache. Peak needs Linux 5.19 on v2.
	Current Metric[uint64] `json:"current"`
	Peak    Metric[uint64] `json:"peak"`
	Anon    Metric[uint64] `json:"anon"`
	File    Metric[uint64] `json:"file"`
	Swap    Metric[uint64] `json:"swap"`
	// WorkingSet is Current less the file cache that has not been used lately.
	WorkingSet Metric[uint64] `json:"working_set"`
	// OOMEvents counts the times that a limit could not be kept by reclaiming. It
	// needs v2.
	OOMEvents Metric[uint64] `json:"oom_events"`
	// OOMKills counts processes killed for any lack of memory. On v1 the count of
	// a descendant goes with it when it is removed.
	OOMKills Metric[uint64] `json:"oom_kills"`
}

// PidsStats counts threads and unreaped processes.
type PidsStats struct {
	// Peak needs Linux 6.1.
	Current Metric[uint64] `json:"current"`
	Peak    Metric[uint64] `json:"peak"`
	// Denied counts refused forks. On v1, and on v2 before Linux 6.11 or with the mount
	// option pids_localevents, those are forks of the group's own processes, whichever
	// group's limit refused them. Otherwise they are those that the limit of the group or
	// of a descendant refused.
	Denied Metric[uint64] `json:"denied"`
}

// IOStats is block I/O on all disks since the group was made. A request through
// device-mapper or RAID counts once, or as often as it reached the disks if that is more.
//
// On v1, many kernels count only where there is an IOMax: Linux 6.1 only on the disks and
// in the directions that the group limits, and later ones only on disks that some cgroup has
// limited. So on v1 a count can be too low, and one of 0 is absent.
type IOStats struct {
	ReadBytes  Metric[uint64] `json:"read_bytes"`
	WriteBytes Metric[uint64] `json:"write_bytes"`
	Reads      Metric[uint64] `json:"reads"`
	Writes     Metric[uint64] `json:"writes"`
}

// PressureStats says how much the group's tasks waited for each resource. It needs v2.
type PressureStats struct {
	CPU    Pressure `json:"cpu"`
	Memory Pressure `json:"memory"`
	IO     Pressure `json:"io"`
}

// Pressure is the time in which some of the tasks were waiting, and in which all were.
type Pressure struct {
	Some Stall `json:"some"`
	Full Stall `json:"full"`
}

// Stall is time spent waiting.
type Stall struct {
	// Avg10, Avg60 and Avg300 are percentages of the last so many seconds.
	Avg10  Metric[float64]       `json:"avg10"`
	Avg60  Metric[float64]       `json:"avg60"`
	Avg300 Metric[float64]       `json:"avg300"`
	Total  Metric[time.Duration] `json:"total"`
}

// CPUUsage is CPU use between two samples. One busy core is 100 percent.
type CPUUsage struct {
	Percent       Metric[float64] `json:"percent"`
	UserPercent   Metric[float64] `json:"user_percent"`
	SystemPercent Metric[float64] `json:"system_percent"`
}

// CPUSince returns the CPU use since an earlier sample. A figure is absent, never
// negative, if either sample lacks it, no time passed, or the counter was reset.
func (s Stats) CPUSince(earlier Stats) CPUUsage {
	elapsed := s.Time.Sub(earlier.Time)
	percent := func(now, then Metric[time.Duration]) Metric[float64] {
		if !now.Valid || !then.Valid || now.Value < then.Value || elapsed <= 0 {
			return Metric[float64]{}
		}
		return measured(100 * (float64(now.Value) - float64(then.Value)) / float64(elapsed))
	}
	return CPUUsage{
		Percent:       percent(s.CPU.Total, earlier.CPU.Total),
		UserPercent:   percent(s.CPU.User, earlier.CPU.User),
		SystemPercent: percent(s.CPU.System, earlier.CPU.System),
	}
}

// MHz returns the use in MHz, on cores of the given speed. It is absent if the
// use is, or if the speed is not positive.
func (u CPUUsage) MHz(coreMHz float64) Metric[float64] {
	if u.Percent.Valid && coreMHz > 0 {
		return measured(u.Percent.Value / 100 * coreMHz)
	}
	return Metric[float64]{}
}
