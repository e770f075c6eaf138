package cgroupslib

import (
	"errors"

	"github.com/corral/corral/internal/cgfs"
)

// Feature is something that a host's cgroups may or may not be able to do.
type Feature struct {
	Name      string `json:"name"`
	Available bool   `json:"available"`
	// Reason says why not.
	Reason string `json:"reason,omitempty"`
}

// optionalFiles are the features that show as a file.
var optionalFiles = []struct {
	name       string
	controller cgfs.Controller
	v1, v2     string
	needs      string
}{
	{"cpu-quota", cgfs.CPU, "cpu.cfs_quota_us", "cpu.max", "CONFIG_CFS_BANDWIDTH"},
	{"cpu-burst", cgfs.CPU, "cpu.cfs_burst_us", "cpu.max.burst", "Linux 5.14"},
	{"memory-high", cgfs.Memory, "", "memory.high", "cgroup v2"},
	{"memory-peak", cgfs.Memory, "memory.max_usage_in_bytes", "memory.peak", "Linux 5.19"},
	{"swap", cgfs.Memory, "memory.memsw.limit_in_bytes", "memory.swap.max", "swap accounting (swapaccount=1)"},
	{"oom-group", cgfs.Memory, "", "memory.oom.group", "cgroup v2 and Linux 4.19"},
	{"kill", cgfs.Freezer, "", "cgroup.kill", "cgroup v2 and Linux 5.14; without it Kill signals each process"},
	{"pressure", cgfs.Freezer, "", "cpu.pressure", "cgroup v2 and a kernel with PSI on (psi=1)"},
}

// Features probes what the host's cgroups can do, for a driver's fingerprint. It
// changes nothing. The names are, in this order: the controllers freezer, pids,
// memory, cpu, cpuacct, io, devices, hugetlb and cpuset; then cpu-quota, cpu-burst,
// memory-high, memory-peak, swap, oom-group, kill and pressure; then writable,
// which says that the caller may make cgroups beneath its own. More may be added.
//
// A v2 root shows little of what its children can do, so call it after
// [Host.Claim]. [Group.Enforceable] answers for one parent and this user.
func (h *Host) Features() []Feature {
	var features []Feature
	report := func(name string, err error) {
		f := Feature{Name: name, Available: err == nil}
		if err != nil {
			f.Reason = err.Error()
		}
		features = append(features, f)
	}
	for c := range cgfs.All.Each() {
		_, err := h.seam().Hierarchy(c)
		report(c.String(), err)
	}
	for _, f := range optionalFiles {
		hier, err := h.seam().Hierarchy(f.controller)
		if err == nil {
			file := f.v1
			if hier.V2 {
				file = f.v2
			}
			var has bool
			if has, err = childrenHave(hier, f.controller, file); err == nil && !has {
				err = errors.New("it needs " + f.needs)
			}
		}
		report(f.name, err)
	}
	report("writable", h.writable())
	return features
}

// childrenHave reports whether cgroups that have a controller have a file.
func childrenHave(hier *cgfs.Hierarchy, c cgfs.Controller, file string) (has bool, err error) {
	if file == "" {
		return false, nil
	}
	top, err := hier.Lookup("/")
	if err != nil {
		return false, err
	}
	err = top.Do(func(h *cgfs.Handle) error {
		if has = h.Has(file); has || !h.V2() || !h.IsRoot() {
			return nil
		}
		seen := false
		err := h.EachChild(func(child *cgfs.Handle) error {
			if !has && child.Require(c) == nil {
				seen, has = true, child.Has(file)
			}
			return nil
		})
		if err == nil && !seen {
			return errors.New("it cannot be told until a cgroup beneath the root has the controller")
		}
		return err
	})
	return has, err
}

func (h *Host) writable() error {
	places, err := h.places("", claimConfig{})
	for _, place := range places {
		if _, err = planClaim(place, callerLeaf, false); err == nil {
			break
		}
	}
	return err
}
