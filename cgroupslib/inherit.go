package cgroupslib

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// A new v1 cgroup copies some of its parent's settings, once, and lacks others that would
// bind it on v2. This file makes up for both.

// inherit finishes a group that Create has just made. Beneath an owned parent that costs
// one look at an attribute on v1, and nothing on v2.
func (c *change) inherit() error {
	for _, parent := range c.parent.Nodes() {
		controllers := parent.Hierarchy.Controllers
		rates := !parent.V2() && controllers&cgfs.IO != 0
		top := !parent.Owned && (parent.V2() || controllers&(cgfs.Memory|cgfs.IO) != 0)
		if parent.Shared || !rates && !top {
			continue
		}
		n, err := c.group.Node(controllers)
		if unavailable(err) { // Create may not write in that hierarchy
			continue
		}
		if rates && err == nil {
			err = parent.Do(func(h *cgfs.Handle) (err error) {
				rates, err = hasMark(h, cgfs.AttrIOMax)
				return err
			})
		}
		if rates && err == nil {
			err = n.Do(func(h *cgfs.Handle) error { return updateRatesV1(c, h, nil) })
		}
		if top && err == nil {
			err = n.Do(func(h *cgfs.Handle) error {
				return errs.Join(h.SetOptionalAttr(cgfs.AttrTop, "1"), resetMemoryV1(h))
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// resetInheritedV1 mends what a claimed parent has copied from its place, and would hand
// on to every group.
func resetInheritedV1(parent *cgfs.Handle) error {
	if parent.V2() {
		return nil
	}
	// With this flag, the host's release agent would remove a group as soon as it is empty.
	r := reader{h: parent}
	if r.text("notify_on_release") == "1" {
		r.err = ignoreDenied(parent.Write("notify_on_release", "0"))
	}
	return errs.Join(r.err, resetMemoryV1(parent))
}

func resetMemoryV1(h *cgfs.Handle) error {
	if h.V2() || h.Hierarchy.Controllers&cgfs.Memory == 0 {
		return nil
	}
	// With the OOM killer off, a task would hang at its limit.
	r := reader{h: h}
	if strings.HasPrefix(r.text("memory.oom_control"), "oom_kill_disable 1") {
		r.err = ignoreDenied(h.Write("memory.oom_control", "0"))
	}
	return errs.Join(r.err, coverChildrenV1(h))
}

// ignoreDenied passes over a file that an administrator has kept, in a cgroup that was handed over.
func ignoreDenied(err error) error {
	if cgfs.Denied(err) {
		return nil
	}
	return err
}

// narrowed stands in cgfs.AttrGiven for a list that Claim leaves alone.
const narrowed = "-"

// followCpusetV1 gives a claimed parent the CPUs and memory nodes that its place has now. The
// kernel erases an offline CPU from every v1 cpuset but the root, and never puts it back.
//
// A parent that someone has narrowed is left alone. To tell the two apart, an attribute keeps
// the lists that Claim last gave, and the latest onlineStamp of those CPUs.
func followCpusetV1(place, parent *cgfs.Handle) error {
	if parent.V2() || parent.Hierarchy.Controllers&cgfs.Cpuset == 0 {
		return nil
	}
	record, err := parent.OptionalAttr(cgfs.AttrGiven)
	if err != nil {
		return err
	}
	givenMems, givenCPUs, since := narrowed, narrowed, uint64(0)
	_, _ = fmt.Sscan(record, &givenMems, &givenCPUs, &since) // there may be no record

	mems, err1 := followList(place, parent, "cpuset.mems", givenMems, func(int) bool { return false })
	cpus, err2 := followList(place, parent, "cpuset.cpus", givenCPUs, func(cpu int) bool { return onlineStamp(cpu) > since })
	if err := errs.Join(err1, err2); err != nil {
		return err
	}
	for _, cpu := range cpus {
		since = max(since, onlineStamp(cpu))
	}
	if now := fmt.Sprintf("%s %s %d", cmp.Or(mems.String(), narrowed), cmp.Or(cpus.String(), narrowed), since); now != record {
		return parent.SetOptionalAttr(cgfs.AttrGiven, now)
	}
	return nil
}

// followList widens one of the parent's lists to all that is free in its place, and returns
// that. It returns nil if the parent was narrowed: it lacks something that was given to it,
// and that has not been offline since.
func followList(place, parent *cgfs.Handle, file, given string, wasOffline func(id int) bool) (cgfs.IDs, error) {
	has, err1 := parent.ReadIDs(file)
	free, err2 := place.FreeIDs(file, path.Base(parent.Path))
	had, err3 := cgfs.ParseIDs(strings.TrimPrefix(given, narrowed))
	missing := free.Without(has)
	if err := errs.Join(err1, err2, err3); err != nil || len(missing) == 0 {
		return free, err
	}
	if given == narrowed || slices.ContainsFunc(missing, func(id int) bool { return slices.Contains(had, id) && !wasOffline(id) }) {
		return nil, nil
	}
	err := parent.Write(file, free.String())
	if cgfs.Denied(err) || errors.Is(err, syscall.EINVAL) { // EINVAL: someone has made it exclusive
		return nil, nil
	}
	return free, err
}
