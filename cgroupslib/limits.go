package cgroupslib

import (
	"fmt"
	"math"
	"time"

	"github.com/corral/corral/internal/errs"
)

// Limits is what a group may use. A zero field changes nothing. In JSON a [Limit]
// and the weight are written as strings, and times in nanoseconds; [ParseLimits] reads
// what people type. Do not store it with encoding/gob, which turns a pointer to 0 or
// false into nil.
type Limits struct {
	CPUWeight CPUWeight `json:"cpu_weight,omitzero"`
	// CPUQuota is the CPU time that the group may use in each period: at least
	// 1 ms, or Unlimited. Twice the period allows two cores. On v1 a group
	// cannot be given more than a limited ancestor has; on v2 the smaller applies.
	CPUQuota time.Duration `json:"cpu_quota,omitzero"`
	// CPUPeriod is from 1 ms to 1 s. A new group has 100 ms.
	CPUPeriod time.Duration `json:"cpu_period,omitzero"`
	// CPUBurst is how much unused quota the group may save up, at most the quota.
	CPUBurst *time.Duration `json:"cpu_burst,omitzero"`

	// MemoryMax is in bytes; above it the kernel kills. Like all amounts of
	// memory it is rounded down to whole pages.
	MemoryMax Limit `json:"memory_max,omitzero"`
	// MemoryHigh is where the kernel slows the group down instead. It needs v2.
	MemoryHigh Limit `json:"memory_high,omitzero"`
	// MemoryLow is what the kernel spares when it reclaims, if it can. On v1 it is
	// the soft limit, where 0 and Unlimited both mean that there is none, and which
	// some kernels lack.
	//
	// On v2 a group is protected only as far as all its ancestors are. Those up to the
	// claimed parent are raised to the sum of their children's, which takes a look at
	// every sibling. The rest are the operator's: [Group.Enforceable] reports them.
	MemoryLow Limit `json:"memory_low,omitzero"`
	// MemoryMin is what the kernel never reclaims. It needs v2, and depends on the
	// ancestors as MemoryLow does.
	MemoryMin Limit `json:"memory_min,omitzero"`
	// SwapMax is bytes of swap alone, on v1 too. But v1 can limit swap only
	// together with memory: it needs a MemoryMax, and is lifted when that is.
	// It bounds the sum, so pressure from above can swap out more. For Max(0) that
	// is prevented by holding the swappiness at 0, which only a host that is about to
	// run out of memory overrules. Max(0) is never an error on a machine that has no swap.
	SwapMax Limit `json:"swap_max,omitzero"`
	// Swappiness is from 0 to 200; older kernels stop at 100. v2 has none: there 0
	// turns swap off, unless SwapMax says otherwise, and any other value cannot be enforced.
	Swappiness *int `json:"swappiness,omitzero"`
	// OOMGroup makes an OOM kill take every process in the group. True needs v2.
	OOMGroup *bool `json:"oom_group,omitzero"`

	// PidsMax limits threads and unreaped processes together, up to 4194304.
	PidsMax Limit `json:"pids_max,omitzero"`

	// IOWeight is from 1 to 10000, and 100 in a new group. It acts only on disks
	// that use the BFQ scheduler, which stops at 1000, or on v2 the I/O cost model.
	IOWeight int64 `json:"io_weight,omitzero"`
	// IOMax limits rates per disk. Disks that it leaves out keep their limits.
	//
	// v1 does not limit buffered writes, and has no limit for a subtree. There each
	// descendant gets the rates too, unless its own are lower, and may use them in
	// full. A cgroup that a task makes for itself later is not limited.
	IOMax []IOMax `json:"io_max,omitempty"`

	// HugeTLB limits the bytes in huge pages, by page size in bytes. From Linux 5.7
	// it limits reservations too, so that mmap fails where a task would get SIGBUS.
	HugeTLB map[int64]Limit `json:"hugetlb,omitempty"`

	// Files sets control files that have no field, such as "cpu.idle" or "misc.max",
	// in the order of their names and before the fields. It is for the operator:
	// never decode it from a job, since some files weaken the other limits.
	//
	// A value is as the kernel takes it, up to 4096 bytes with one setting a line.
	// On v2 the file's controller is enabled for an owned group, and stays so. On
	// v1 the file must be in one of the group's hierarchies. [Group.Limits] does not
	// read Files back.
	//
	// Refused are a file that a field can set, one that cannot be read back, all of
	// cpuset, devices and freezer, and cgroup.* other than cgroup.max.*.
	Files map[string]string `json:"files,omitempty"`
}

// IOMax limits the rates on one disk. Each is at least 2, or Unlimited.
type IOMax struct {
	// Device is a whole disk's path, or its numbers as in "8:0".
	Device    string `json:"device"`
	ReadBPS   Limit  `json:"read_bps,omitzero"`   // bytes a second
	WriteBPS  Limit  `json:"write_bps,omitzero"`  // bytes a second
	ReadIOPS  Limit  `json:"read_iops,omitzero"`  // operations a second
	WriteIOPS Limit  `json:"write_iops,omitzero"` // operations a second
}

const (
	maxQuota   = (1<<44 - 1) * time.Microsecond
	maxPids    = 4194304
	maxEntries = 256
)

// Validate reports every value that no kernel would take, with its field and
// range. IOMax, HugeTLB and Files may have 256 entries each. The error matches
// fs.ErrInvalid. Create and Set call it first.
func (l Limits) Validate() error {
	var v validator
	if l.CPUQuota != 0 && l.CPUQuota != Unlimited {
		inRange(&v, "CPUQuota", l.CPUQuota, time.Millisecond, maxQuota, ", or Unlimited"+unitHint(l.CPUQuota))
	}
	if l.CPUPeriod != 0 {
		inRange(&v, "CPUPeriod", l.CPUPeriod, time.Millisecond, time.Second, unitHint(l.CPUPeriod))
	}
	if l.CPUBurst != nil {
		v.burst(*l.CPUBurst, l.CPUQuota)
	}
	v.limit("MemoryMax", l.MemoryMax, 0, math.MaxInt64)
	v.limit("MemoryHigh", l.MemoryHigh, 0, math.MaxInt64)
	v.limit("MemoryLow", l.MemoryLow, 0, math.MaxInt64)
	v.limit("MemoryMin", l.MemoryMin, 0, math.MaxInt64)
	v.limit("SwapMax", l.SwapMax, 0, math.MaxInt64)
	if l.Swappiness != nil {
		inRange(&v, "Swappiness", *l.Swappiness, 0, maxSwappiness, "")
	}
	v.limit("PidsMax", l.PidsMax, 0, maxPids)
	if l.IOWeight != 0 {
		inRange(&v, "IOWeight", l.IOWeight, minWeight, maxWeight, "")
	}
	if len(l.IOMax) > maxEntries || len(l.HugeTLB) > maxEntries || len(l.Files) > maxEntries {
		return errs.Join(append(v, errs.Invalidf("IOMax, HugeTLB and Files have %d, %d and %d entries: want at most %d each", len(l.IOMax), len(l.HugeTLB), len(l.Files), maxEntries))...)
	}
	for i, m := range l.IOMax {
		field := fmt.Sprintf("IOMax[%d].", i)
		if _, err := deviceNumbers(m.Device); err != nil {
			v = append(v, errs.Invalidf("%sDevice: %w", field, err))
		}
		for j, rate := range m.rates() {
			v.limit(field+ioRates[j].field, *rate, 2, ioRates[j].most)
		}
	}
	for size := range l.HugeTLB {
		if size < minHugePage || size > maxHugePage || size&(size-1) != 0 {
			v = append(v, errs.Invalidf("HugeTLB page size is %d: want a power of two from %d to %d", size, minHugePage, int64(maxHugePage)))
		}
	}
	for _, size := range l.pageSizes() {
		v.limit(fmt.Sprintf("HugeTLB[%d]", size), l.HugeTLB[size], 0, math.MaxInt64)
	}
	v.files(l)
	return errs.Join(v...)
}

// unitHint explains a time that looks like Docker's or the kernel's microseconds.
func unitHint(d time.Duration) string {
	if 0 < d && d < time.Millisecond {
		return " (a bare number is in nanoseconds)"
	}
	return ""
}

type validator []error

func inRange[T ~int | ~int64](v *validator, field string, value, least, most T, note string) {
	if value < least || value > most {
		*v = append(*v, errs.Invalidf("%s is %v: want %v to %v%s", field, value, least, most, note))
	}
}

func (v *validator) limit(field string, l Limit, least, most int64) {
	if l.finite() {
		inRange(v, field, l.n, least, most, ", or Unlimited")
	}
}

func (v *validator) burst(burst, quota time.Duration) {
	if quota > 0 && quota <= maxQuota {
		inRange(v, "CPUBurst", burst, 0, min(quota, maxQuota-quota), " (at most CPUQuota)")
	} else {
		inRange(v, "CPUBurst", burst, 0, maxQuota, "")
	}
}
