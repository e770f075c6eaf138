// Package metrics turns a group's Stats into the Metrics of containerd/cgroups, so that
// an exporter that was written for those keeps working. [V1] and [V2] each take a
// sample from either cgroup version, so one exporter will do for both.
//
// The limits in a Metrics come from the Limits that are passed: those that the group
// was given, or what its Limits method returns. A zero Limit is taken as no limit.
//
// # What it does not promise
//
// A Metrics cannot say that one number is absent. A part of it that the group does not
// measure at all is nil, but within the others a figure that Stats lacks is 0. Only the
// fields that V1 and V2 name are filled: Stats has no page faults, per-CPU times, kernel
// memory, huge pages or RDMA. I/O is one entry for all disks, with the numbers 0:0.
//
// It is a package of its own because it imports protobuf.
package metrics

import (
	"time"

	"github.com/corral/corral/cgroupslib"
)

// limit returns an amount, or none for no limit.
func limit(l cgroupslib.Limit, none uint64) uint64 {
	if n, set := l.Value(); set && n >= 0 {
		return uint64(n)
	}
	return none
}

func in(unit time.Duration, m cgroupslib.Metric[time.Duration]) uint64 {
	return uint64(m.Value / unit)
}

// inactiveFile is what exporters take from the usage to get the working set.
func inactiveFile(m cgroupslib.MemoryStats) uint64 {
	if !m.WorkingSet.Valid {
		return 0
	}
	return m.Current.Value - min(m.WorkingSet.Value, m.Current.Value)
}
