package cpuset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// An exclusive reservation is what the kernel calls a remote partition. It gets those of its
// CPUs that are in the exclusive list (cpuset.cpus.exclusive) of every cgroup above it.
// This package writes the lists of the reserve pool and of an owned parent, and reads the rest.
// The pool's list gains a CPU first and loses it last, so it is also the record of
// what has to be given back after a crash.

const (
	exclusiveFile = "cpuset.cpus.exclusive"
	grantedFile   = "cpuset.cpus.exclusive.effective"
	partitionFile = "cpuset.cpus.partition"

	// These are the values of partitionFile.
	kindMember, kindRoot, kindIsolated = "member", "root", "isolated"

	// releaseTimeout bounds the wait for the CPUs of a removed partition. It runs out
	// only if they are offline.
	releaseTimeout = 500 * time.Millisecond
)

// WithExclusive takes the CPUs that this Partition value reserves from the whole
// machine, by making each reservation one of the kernel's cpuset partitions. No other
// process runs on them, until the task is released or its cgroup is removed. The
// option is not stored: other values of the same partition can release and repair such
// a reservation, but make ordinary ones.
//
// It needs cgroup v2, Linux 6.11 and CAP_SYS_ADMIN. On v1 and on kernels with no
// cpuset.cpus.exclusive, [OpenPartition] gives cgroupslib.ErrUnavailable.
//
// Each cgroup between the root and the parent, and the parent too if it is borrowed,
// must have the CPUs in its cpuset.cpus.exclusive. Those are never written:
// [Partition.Reserve] gives cgroupslib.ErrUnavailable and names the files, and
// [Partition.ReserveFunc] offers only the CPUs that they have, while one is free.
//
// The kernel can end a partition later, as when all its CPUs go offline. That shows
// in [Status], and [Partition.Reconcile] restores it once it can.
func WithExclusive() Option { return func(c *config) { c.exclusive = true } }

// WithIsolated is [WithExclusive], and also turns off load balancing on the reserved
// CPUs. A thread then stays on the CPU that it started on, so a task with several has
// to place its threads itself.
func WithIsolated() Option { return func(c *config) { c.isolated = true } }

// kind returns what new reservations get in partitionFile, or "" for ordinary ones.
func (c config) kind() string {
	switch {
	case c.isolated:
		return kindIsolated
	case c.exclusive:
		return kindRoot
	}
	return ""
}

// checkExclusiveSupport finds out whether the kernel has remote partitions.
func checkExclusiveSupport(top *cgfs.Handle) error {
	if !top.V2() {
		return cgfs.Unavailablef("exclusive CPUs need cgroup v2")
	}
	file := exclusiveFile
	if top.IsRoot() {
		file = "cpuset.cpus.isolated" // the root has no exclusive list
	}
	_, err := top.Read(file)
	if errors.Is(err, fs.ErrNotExist) {
		return cgfs.Unavailablef("exclusive CPUs need Linux 6.11: this kernel has no %s", file)
	}
	return err
}

// exclusiveState is what the kernel says of an exclusive reservation.
type exclusiveState struct {
	kind    string
	held    Set    // the online CPUs that it has taken from the machine
	problem string // why it does not have all of its CPUs to itself, if so
}

// readExclusiveState returns false for an ordinary reservation.
func readExclusiveState(h *cgfs.Handle) (e exclusiveState, ok bool, err error) {
	asked, err := readSet(h, exclusiveFile)
	if err != nil || asked.IsEmpty() {
		return e, false, err
	}
	text, err := h.Read(partitionFile) // such as "root", or "root invalid (reason)"
	if err != nil {
		return e, false, err
	}
	if e.kind, _, _ = strings.Cut(text, " "); text != kindRoot && text != kindIsolated {
		e.problem = fmt.Sprintf("%s is %q", partitionFile, text)
		return e, true, nil
	}
	granted, err := readSet(h, grantedFile)
	if err != nil {
		return e, false, err
	}
	if lost := asked.Difference(granted); !lost.IsEmpty() {
		e.problem = fmt.Sprintf("CPUs %s are not in %s of every cgroup above it", lost, exclusiveFile)
	}
	e.held, err = effective(h)
	return e, err == nil, err
}

// eachAbove calls f for the parent and its ancestors, but not for the root.
func (s *state) eachAbove(f func(*cgfs.Handle) error) (err error) {
	for n := s.top.Node; ; {
		err = n.Do(func(h *cgfs.Handle) error {
			if h.IsRoot() {
				return nil
			}
			return f(h)
		})
		if err != nil || n.Path == "/" {
			return err
		}
		if n, err = n.Parent(); err != nil {
			return err
		}
	}
}

// exclusiveAllowed returns those of cpus that the cgroups above let a reservation take. If
// that is not all, the error matches ErrUnavailable and says what has to be set.
func (s *state) exclusiveAllowed(cpus Set) (Set, error) {
	granted := cpus
	var files []string
	require := func(h *cgfs.Handle, file, where string) error {
		list, err := readSet(h, file)
		if !cpus.IsSubsetOf(list) {
			granted, files = granted.Intersection(list), append(files, where)
		}
		return err
	}
	err := s.eachAbove(func(h *cgfs.Handle) error {
		if kind, err := h.Read(partitionFile); err != nil {
			return err
		} else if kind == kindRoot || kind == kindIsolated {
			return cgfs.Unavailablef("exclusive CPUs cannot be had beneath a cpuset partition: set %s/%s to %s", h.Dir(), partitionFile, kindMember)
		}
		switch file := h.Dir() + "/" + exclusiveFile; {
		case h.Owned && h.Path != "/":
			return nil
		case h.Path == "/":
			return require(h, grantedFile, file+" and that of each cgroup above this mount")
		default:
			return require(h, exclusiveFile, file)
		}
	})
	if err != nil {
		return Set{}, err
	} else if len(files) > 0 {
		return granted, cgfs.Unavailablef("CPUs %s cannot be made exclusive until they are added to %s", cpus.Difference(granted), strings.Join(files, " and "))
	}
	return granted, nil
}

// candidates returns the CPUs from which a reservation should be picked.
func (s *state) candidates() (Set, error) {
	if s.p.kind == "" {
		return s.shared(), nil
	}
	granted, err := s.exclusiveAllowed(s.shared())
	if granted.IsEmpty() {
		granted = s.shared() // so that the error can name the CPUs that were picked, and the files that lack them
	}
	return granted, ignore(err, cgfs.ErrUnavailable)
}

// makeExclusive makes a reservation a partition, and checks that the kernel agrees.
func (s *state) makeExclusive(h *cgfs.Handle, cpus Set, kind string) error {
	s.poolExclusive = s.poolExclusive.Union(cpus)
	for _, each := range []*cgfs.Handle{s.reserve, s.top, h} {
		if !each.Owned {
			continue
		}
		err := editExclusive(each, cpus.Union)
		if errors.Is(err, syscall.EINVAL) {
			return cgfs.Unavailablef("a cgroup beside %s has one of CPUs %s in its %s, or would be left with no CPU: %w", each.Dir(), cpus, exclusiveFile, err)
		} else if err != nil {
			return err
		}
	}
	if err := h.Write(partitionFile, kind); err != nil {
		return err
	}
	e, _, err := readExclusiveState(h)
	if err == nil && e.problem != "" {
		return cgfs.Unavailablef("the kernel does not make CPUs %s exclusive: %s", cpus, e.problem)
	}
	return err
}

func editExclusive(h *cgfs.Handle, edit func(Set) Set) error {
	old, err := readSet(h, exclusiveFile)
	if err != nil || edit(old) == old {
		return err
	}
	return h.Write(exclusiveFile, edit(old).String())
}

// releaseExclusive takes the CPUs that no exclusive reservation has out of the lists, where
// they would keep other cgroups from having them to themselves.
func (s *state) releaseExclusive() error {
	freed := s.poolExclusive
	for dir := range s.exclusive {
		freed = freed.Difference(s.reserved[dir])
	}
	if freed.IsEmpty() {
		return nil
	}
	// Some kernels end a partition a moment after its cgroup is removed.
	_, err := sys.PollFor(context.Background(), releaseTimeout, func() (bool, error) {
		now, err := effective(s.top)
		s.allowed = s.allowed.Union(now)
		return freed.IsSubsetOf(now), err
	})
	for _, h := range []*cgfs.Handle{s.top, s.reserve} {
		if err == nil && h.Owned {
			err = editExclusive(h, func(list Set) Set { return list.Difference(freed) })
		}
	}
	if err == nil {
		s.poolExclusive = s.poolExclusive.Difference(freed)
	}
	return err
}

// restoreExclusive asks again for the partitions that the kernel has ended, which it
// does not restore by itself. One that is refused again stays in the Status.
func (s *state) restoreExclusive() error {
	var failures []error
	for dir, e := range s.exclusive {
		cpus := s.reserved[dir]
		if e.problem == "" || e.kind == kindMember || !cpus.Overlaps(s.allowed) {
			continue
		}
		_, err := s.exclusiveAllowed(cpus)
		if err == nil {
			err = s.inReservation(dir, func(h *cgfs.Handle) error { return s.makeExclusive(h, cpus, e.kind) })
		}
		failures = append(failures, ignore(err, cgfs.ErrUnavailable))
	}
	return errs.Join(failures...)
}
