package cgroupslib

import (
	"cmp"
	"errors"
	"os"

	"github.com/corral/corral/internal/cgfs"
)

// Feature is something that a host's cgroups may or may not be able to do.
type Feature struct {
	Name      string `json:"name"`
	Available bool   `json:"available"`
	// Reason says why not.
	Reason string `json:"reason,omitempty"`
	// Unknown means that the probe failed, as for lack of descriptors, so that a later
	// one may find the feature.
	Unknown bool `json:"unknown,omitempty"`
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
// memory-high, memory-peak, swap, oom-group, kill and pressure; then these, and more
// may be added:
//
//   - writable: the caller may make cgroups beneath its own.
//   - delegated: on v1, systemd will not undo them.
//   - memory-protection: the caller's cgroup and its ancestors let MemoryMin and MemoryLow hold.
//   - io-hierarchy: IOMax limits a subtree as a whole, and buffered writes too.
//   - hugetlb-reservations: HugeTLB makes mmap fail, and sends no SIGBUS.
//
// A v2 root shows little of what its children can do, so call it after
// [Host.Claim]. [Group.Enforceable] answers for one parent and this user.
func (h *Host) Features() []Feature {
	var features []Feature
	report := func(name string, err error) {
		f := Feature{Name: name, Available: err == nil, Unknown: err != nil && !unavailable(err)}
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
		report(f.name, h.probe(f.controller, f.needs, func(h *cgfs.Handle) (bool, error) {
			file := f.v1
			if h.V2() {
				file = f.v2
			}
			if file == "" {
				return false, nil
			}
			return h.Exists(file)
		}))
	}
	report("writable", h.writable())
	report("delegated", h.delegated())
	report("memory-protection", h.protectable())
	report("io-hierarchy", h.probe(cgfs.IO, "cgroup v2", func(h *cgfs.Handle) (bool, error) { return h.V2(), nil }))
	report("hugetlb-reservations", h.probe(cgfs.HugeTLB, "Linux 5.7", hasReservationLimits))
	return features
}

// probe returns an ErrUnavailable unless a test holds for cgroups that have a controller.
func (h *Host) probe(c cgfs.Controller, needs string, test func(*cgfs.Handle) (bool, error)) error {
	hier, err := h.seam().Hierarchy(c)
	if err != nil {
		return err
	}
	top, err := hier.Lookup("/")
	if err != nil {
		return err
	}
	var holds bool
	err = top.Do(func(h *cgfs.Handle) (err error) {
		if holds, err = test(h); holds || err != nil || !h.V2() || !h.IsRoot() {
			return err
		}
		seen := false
		err = h.EachChild(func(child *cgfs.Handle) error {
			if seen {
				return nil
			}
			err := child.Require(c)
			if unavailable(err) {
				return nil
			} else if err == nil {
				holds, err = test(child)
			}
			seen = err == nil
			return err
		})
		if seen {
			return nil
		}
		return cmp.Or(err, errors.New("it cannot be told until a cgroup beneath the root has the controller"))
	})
	if err == nil && !holds {
		return cgfs.Unavailablef("it needs %s", needs)
	}
	return err
}

func (h *Host) writable() error {
	places, err := h.places("", claimConfig{})
	for _, place := range places {
		if _, err = planClaim(place, callerLeaf, false); !unavailable(err) {
			break
		}
	}
	return err
}

func (h *Host) delegated() error {
	unit, err := h.callerUnit()
	return cmp.Or(h.seam().Check(), err, unit.check())
}

// protectable checks the cgroups above the parent that Claim would make.
func (h *Host) protectable() error {
	hier, err := h.seam().Hierarchy(cgfs.Memory)
	if err != nil {
		return err
	} else if !hier.V2 {
		return cgfs.Unavailablef("it needs cgroup v2")
	}
	places, err := h.places("", claimConfig{})
	if err != nil {
		return err
	}
	place, err := cgfs.NewGroup(h.seam(), places...).Node(cgfs.Memory)
	if err != nil {
		return err
	}
	some := Max(int64(os.Getpagesize()))
	return cmp.Or(checkChildProtection(place, cgfs.MemoryMin, some), checkChildProtection(place, cgfs.MemoryLow, some))
}
