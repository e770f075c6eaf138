package cpuset

import (
	"slices"
	"strconv"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// followHotplug repairs the partition for the CPUs that are online now. On v2
// the kernel keeps every request for CPUs, but not that they be exclusive.
func (s *state) followHotplug() error {
	var err error
	if s.top.V2() {
		err = errs.Join(s.repair(), s.restoreExclusive())
	} else {
		err = s.restoreV1()
	}
	if err == nil && s.shared().IsEmpty() {
		return ErrLastShared
	}
	return err
}

// restoreV1 works from the top down, since a v1 cpuset must fit in its parent.
func (s *state) restoreV1() error {
	if err := s.restoreParent(); err != nil {
		return err
	}
	failures := []error{copyMems(s.share, s.top), copyMems(s.reserve, s.top), s.repair()}
	for dir, cpus := range s.reserved {
		online := cpus.Intersection(s.allowed)
		failures = append(failures, s.inReservation(dir, func(h *cgfs.Handle) error { return update(h, cpusFile, online) }))
	}
	return errs.Join(append(failures, s.moveBackDisplaced())...)
}

func (s *state) restoreParent() error {
	record, err := s.reserve.Attr(cgfs.AttrParentCPUs)
	if err != nil || !s.top.Owned {
		return err
	}
	want, err := effectiveAbove(s.top.Node)
	if err != nil {
		return err
	}
	if record != cgfs.AllCPUs {
		had, err := attrSet(s.reserve, cgfs.AttrParentCPUs)
		if err != nil {
			return err
		}
		want = want.Intersection(had)
	}
	if want.IsSubsetOf(s.allowed) {
		return nil
	}
	if err := update(s.top, cpusFile, want.Union(s.allowed)); err != nil {
		return err
	}
	return s.load()
}

// moveBackDisplaced brings back the processes that the kernel moved up the hierarchy
// when the last CPU of their cpuset went offline.
func (s *state) moveBackDisplaced() error {
	inTop, _, topErr := s.top.OwnProcs()
	inReserve, _, reserveErr := s.reserve.OwnProcs()
	displaced := slices.Sorted(slices.Values(append(inTop, inReserve...)))
	if err := errs.Join(topErr, reserveErr); err != nil || len(displaced) == 0 {
		return err
	}
	tasks, err := s.p.tasks()
	failures := []error{err}
	for _, t := range tasks {
		if t.err == nil {
			t.err = moveBack(t.group, displaced)
		}
		failures = append(failures, ignore(t.err, cgfs.ErrGone))
	}
	return errs.Join(failures...)
}

// moveBack moves those of displaced that are members of g into its cpuset.
func moveBack(g *cgfs.Group, displaced []int) error {
	members, err := g.Procs()
	if err != nil {
		return err
	}
	h, err := g.Open(cgfs.Cpuset)
	if err != nil {
		return err
	}
	defer h.Close()
	if cpus, err := effective(h); err != nil || cpus.IsEmpty() {
		return err
	}
	for _, pid := range members {
		if _, isDisplaced := slices.BinarySearch(displaced, pid); !isDisplaced {
			continue
		}
		if err := ignore(h.Write("cgroup.procs", strconv.Itoa(pid)), syscall.ESRCH); err != nil {
			return err
		}
	}
	return nil
}
