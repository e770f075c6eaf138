package cgroupslib

import (
	"time"

	"github.com/corral/corral/internal/cgfs"
)

// A source is a file that a part of Stats comes from. Its parser allocates
// nothing, ignores unknown keys, and leaves absent what is not a number.
type source struct {
	controller cgfs.Controller
	file       string
	parse      func(data []byte, s *Stats)
}

// userTick is the unit of cpuacct.stat on every architecture that Go supports.
const userTick = 10 * time.Millisecond

// In both lists, the current use of memory comes before memory.stat, which needs it.
var sourcesV1 = []source{
	{cgfs.CPUAcct, "cpuacct.usage", func(data []byte, s *Stats) { s.CPU.Total = span(data, time.Nanosecond) }},
	{cgfs.CPUAcct, "cpuacct.stat", func(data []byte, s *Stats) {
		s.CPU.User, s.CPU.System = span(cgfs.Value(data, "user"), userTick), span(cgfs.Value(data, "system"), userTick)
	}},
	{cgfs.CPU, "cpu.stat", parseCPU},
	{cgfs.Memory, "memory.usage_in_bytes", func(data []byte, s *Stats) { s.Memory.Current = count(data) }},
	{cgfs.Memory, "memory.max_usage_in_bytes", func(data []byte, s *Stats) { s.Memory.Peak = count(data) }},
	{cgfs.Memory, "memory.stat", func(data []byte, s *Stats) {
		s.Memory.Anon, s.Memory.File = count(cgfs.Value(data, "total_rss")), count(cgfs.Value(data, "total_cache"))
		s.Memory.Swap = count(cgfs.Value(data, "total_swap"))
		s.Memory.setWorkingSet(count(cgfs.Value(data, "total_inactive_file")))
	}},
	{cgfs.Memory, "memory.oom_control", func(data []byte, s *Stats) { s.Memory.OOMKills = count(cgfs.Value(data, "oom_kill")) }},
	{cgfs.Pids, "pids.peak", parsePidsPeak},
	{cgfs.Pids, "pids.events", parsePidsEvents},
	{cgfs.Pids, "pids.current", parsePidsCurrent},
	{cgfs.IO, "blkio.throttle.io_service_bytes_recursive", func(data []byte, s *Stats) { s.IO.ReadBytes, s.IO.WriteBytes = sumBlkio(data) }},
	{cgfs.IO, "blkio.throttle.io_serviced_recursive", func(data []byte, s *Stats) { s.IO.Reads, s.IO.Writes = sumBlkio(data) }},
}

var sourcesV2 = []source{
	{cgfs.CPUAcct | cgfs.CPU, "cpu.stat", parseCPU},
	{cgfs.Memory, "memory.peak", func(data []byte, s *Stats) { s.Memory.Peak = count(data) }},
	{cgfs.Memory, "memory.swap.current", func(data []byte, s *Stats) { s.Memory.Swap = count(data) }},
	{cgfs.Memory, "memory.current", func(data []byte, s *Stats) { s.Memory.Current = count(data) }},
	{cgfs.Memory, "memory.stat", func(data []byte, s *Stats) {
		s.Memory.Anon, s.Memory.File = count(cgfs.Value(data, "anon")), count(cgfs.Value(data, "file"))
		s.Memory.setWorkingSet(count(cgfs.Value(data, "inactive_file")))
	}},
	{cgfs.Memory, "memory.events", func(data []byte, s *Stats) {
		s.Memory.OOMEvents, s.Memory.OOMKills = count(cgfs.Value(data, "oom")), count(cgfs.Value(data, "oom_kill"))
	}},
	{cgfs.Pids, "pids.peak", parsePidsPeak},
	{cgfs.Pids, "pids.events", parsePidsEvents},
	{cgfs.Pids, "pids.current", parsePidsCurrent},
	{cgfs.IO, "io.stat", parseIO},
	{cgfs.All, "cpu.pressure", func(data []byte, s *Stats) { parsePressure(data, &s.Pressure.CPU) }},
	{cgfs.All, "memory.pressure", func(data []byte, s *Stats) { parsePressure(data, &s.Pressure.Memory) }},
	{cgfs.All, "io.pressure", func(data []byte, s *Stats) { parsePressure(data, &s.Pressure.IO) }},
}

func count(text []byte) Metric[uint64] {
	n, ok := cgfs.ParseUint(text)
	return Metric[uint64]{n, ok}
}

func span(text []byte, unit time.Duration) Metric[time.Duration] {
	const longest = time.Duration(1<<63 - 1)
	n, ok := cgfs.ParseUint(text)
	if !ok || n > uint64(longest/unit) {
		return Metric[time.Duration]{}
	}
	return measured(time.Duration(n) * unit)
}

func (m *MemoryStats) setWorkingSet(inactive Metric[uint64]) {
	if m.Current.Valid && inactive.Valid {
		m.WorkingSet = measured(m.Current.Value - min(inactive.Value, m.Current.Value))
	}
}

func parsePidsCurrent(data []byte, s *Stats) { s.Pids.Current = count(data) }
func parsePidsPeak(data []byte, s *Stats)    { s.Pids.Peak = count(data) }
func parsePidsEvents(data []byte, s *Stats)  { s.Pids.Denied = count(cgfs.Value(data, "max")) }

// parseCPU reads cpu.stat of either version.
func parseCPU(data []byte, s *Stats) {
	for key, text := range cgfs.Pairs(data) {
		switch string(key) {
		case "usage_usec":
			s.CPU.Total = span(text, time.Microsecond)
		case "user_usec":
			s.CPU.User = span(text, time.Microsecond)
		case "system_usec":
			s.CPU.System = span(text, time.Microsecond)
		case "nr_periods":
			s.CPU.Periods = count(text)
		case "nr_throttled":
			s.CPU.ThrottledPeriods = count(text)
		case "throttled_usec":
			s.CPU.Throttled = span(text, time.Microsecond)
		case "throttled_time":
			s.CPU.Throttled = span(text, time.Nanosecond)
		}
	}
}

// add adds to a sum, which one bad term makes absent.
func add(sum *Metric[uint64], text []byte) {
	if n, ok := cgfs.ParseUint(text); ok && sum.Valid {
		sum.Value += n
	} else {
		*sum = Metric[uint64]{}
	}
}

// sumBlkio reads lines such as "8:0 Read 4096". A sum of 0 is absent, since the kernel
// lists a disk with 0 whether or not it counts there.
func sumBlkio(data []byte) (read, written Metric[uint64]) {
	read.Valid, written.Valid = true, true
	for _, rest := range cgfs.Pairs(data) {
		switch op, text := cgfs.Cut(rest, ' '); string(op) {
		case "Read":
			add(&read, text)
		case "Write":
			add(&written, text)
		}
	}
	read.Valid, written.Valid = read.Value > 0, written.Value > 0
	return read, written
}

// nextSetting takes a key=value word off a line. The words are too short for a
// vectorised search to pay.
func nextSetting(line []byte) (key, text, rest []byte) {
	i := 0
	for i < len(line) && line[i] != '=' && line[i] != ' ' {
		i++
	}
	j := i
	for j < len(line) && line[j] != ' ' {
		j++
	}
	return line[:i], line[min(i+1, j):j], line[min(j+1, len(line)):]
}

// parseIO reads lines such as "8:0 rbytes=4096 wbytes=0 rios=1 wios=0".
func parseIO(data []byte, s *Stats) {
	none := measured[uint64](0)
	s.IO = IOStats{none, none, none, none}
	for _, line := range cgfs.Pairs(data) {
		for len(line) > 0 {
			var key, text []byte
			switch key, text, line = nextSetting(line); string(key) {
			case "rbytes":
				add(&s.IO.ReadBytes, text)
			case "wbytes":
				add(&s.IO.WriteBytes, text)
			case "rios":
				add(&s.IO.Reads, text)
			case "wios":
				add(&s.IO.Writes, text)
			}
		}
	}
}

func parsePressure(data []byte, p *Pressure) {
	for key, line := range cgfs.Pairs(data) {
		switch string(key) {
		case "some":
			parseStall(line, &p.Some)
		case "full":
			parseStall(line, &p.Full)
		}
	}
}

// parseStall reads "avg10=0.12 avg60=0.00 avg300=0.00 total=1234".
func parseStall(line []byte, s *Stall) {
	for len(line) > 0 {
		var key, text []byte
		switch key, text, line = nextSetting(line); string(key) {
		case "avg10":
			s.Avg10 = decimal(text)
		case "avg60":
			s.Avg60 = decimal(text)
		case "avg300":
			s.Avg300 = decimal(text)
		case "total":
			s.Total = span(text, time.Microsecond)
		}
	}
}

// decimal reads a percentage with the kernel's two decimals.
func decimal(text []byte) Metric[float64] {
	point := len(text) - len(".00")
	if point < 1 || point > len("100") || text[point] != '.' {
		return Metric[float64]{}
	}
	hundredths := 0
	for i, c := range text {
		if digit := c - '0'; digit <= 9 {
			hundredths = hundredths*10 + int(digit)
		} else if i != point {
			return Metric[float64]{}
		}
	}
	return measured(float64(hundredths) / 100)
}
