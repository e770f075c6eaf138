package cpuset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// Partition divides a parent cgroup's CPUs between tasks that reserve some for
// themselves and a pool that all other tasks share. No operation on one task
// writes to the cgroup of another, so their number does not matter.
//
// The hierarchy is its only state. It holds no descriptor, needs no Close, and
// may be used by many goroutines and processes at once. Tasks have names as for
// Group.Create, and one name is either sharing or reserving.
//
// On v2 a task is in corral-share/NAME or corral-reserve/NAME beneath the parent.
// On v1 it is in NAME, except that its cpuset is corral-share, which all sharing
// tasks are in together, or corral-reserve/NAME. Find a task again with
// [Partition.Group], not through the parent, whose Reconcile leaves tasks alone.
type Partition struct {
	parent *cgfs.Group
	rest   *cgfs.Group // the parent outside the cpuset hierarchy; no nodes on v2
	// The parent and its two pools in the cpuset hierarchy.
	top, share, reserve cgfs.Node

	layout layout
	kind   string        // see config.kind
	mutex  chan struct{} // held while it has a value; a context can end the wait
}

var errNoPartition = errs.Mark(errs.Invalidf("the Partition is nil or zero"), cgfs.ErrUnavailable)

// do runs an operation and names it in the error.
func (p *Partition) do(op string, f func() error) error {
	if p == nil || p.parent == nil {
		return fmt.Errorf("cpuset: %s: %w", op, errNoPartition)
	}
	return p.parent.Wrap("cpuset: "+op+" in", f())
}

// doTask is do for an operation on the task whose directories are named dir.
func (p *Partition) doTask(op, name string, f func(dir string) error) error {
	return p.do(fmt.Sprintf("%s %.255q", op, name), func() error {
		if err := cgfs.CheckName(name); err != nil {
			return err
		}
		dir := name + p.layout.suffix
		if dir == p.layout.share || dir == p.layout.reserve {
			return errs.Invalidf("the name is that of a pool")
		}
		if err := cgfs.CheckName(dir); err != nil {
			return err
		}
		return f(dir)
	})
}

// Share makes a group for a task that runs on the shared pool, whatever that
// comes to hold. The error matches fs.ErrExist if the name is taken.
func (p *Partition) Share(ctx context.Context, name string, limits cgroupslib.Limits) (g *cgroupslib.Group, err error) {
	err = p.withNewTask(ctx, "share CPUs with", name, limits, func(s *state, dir string) error {
		if s.shared().IsEmpty() {
			return ErrLastShared
		}
		if err := s.sync(); err != nil {
			return err
		}
		g, err = s.add(dir, func() (*cgfs.Group, error) { return p.create(ctx, p.rest.With(p.share), dir, limits) })
		return err
	})
	return g, err
}

// Reserve makes a group for a task that has cpus to itself. They have left the
// shared pool when it returns.
//
// It changes nothing if it fails. The error matches fs.ErrExist if the name is
// taken, [ErrReserved] if another task holds one of cpus, [ErrNotAllowed] if one
// is offline, outside the parent or kept for the system, and [ErrLastShared] if
// none would be left to share, even when no task is sharing. With [WithExclusive] it
// matches cgroupslib.ErrUnavailable if they cannot be taken from the machine.
func (p *Partition) Reserve(ctx context.Context, name string, cpus Set, limits cgroupslib.Limits) (*cgroupslib.Group, error) {
	g, _, err := p.ReserveFunc(ctx, name, func(Set) (Set, error) { return cpus, nil }, limits)
	return g, err
}

// ReserveFunc is [Partition.Reserve] for the CPUs that pick chooses from the
// shared pool, such as with [Topology.Pick], and returns them too. Nobody else
// can take them meanwhile: pick runs once, under the partition's lock, so it must
// be quick and must not use the partition.
func (p *Partition) ReserveFunc(ctx context.Context, name string, pick func(free Set) (Set, error), limits cgroupslib.Limits) (g *cgroupslib.Group, cpus Set, err error) {
	err = p.withNewTask(ctx, "reserve CPUs for", name, limits, func(s *state, dir string) error {
		if pick == nil {
			return errs.Invalidf("the function that picks is nil")
		}
		free, err := s.candidates()
		if err != nil {
			return err
		}
		picked, err := pick(free)
		if err != nil {
			return err
		}
		if err := s.canReserve(picked); err != nil {
			return err
		}
		g, err = s.add(dir, func() (*cgfs.Group, error) { return s.addReservation(ctx, dir, picked, limits) })
		if err == nil {
			cpus = picked
		}
		return err
	})
	return g, cpus, err
}

// withNewTask calls f under the lock if a new task can have this name and these limits.
func (p *Partition) withNewTask(ctx context.Context, op, name string, limits cgroupslib.Limits, f func(s *state, dir string) error) error {
	return p.doTask(op, name, func(dir string) error {
		if err := errs.Join(limits.Validate(), errs.CheckContext(ctx)); err != nil {
			return err
		}
		return p.locked(ctx, func(s *state) error {
			if err := errs.Join(s.removeUnfinished(), s.unreadable); err != nil {
				return err
			}
			if err := s.releaseExclusive(); err != nil {
				return err
			}
			if taken, err := s.taken(dir); err != nil {
				return err
			} else if taken {
				return fs.ErrExist
			}
			return f(s, dir)
		})
	})
}

func (p *Partition) create(ctx context.Context, in *cgfs.Group, dir string, limits cgroupslib.Limits) (*cgfs.Group, error) {
	child, err := (*cgroupslib.Group)(in).Create(ctx, dir, limits)
	g := (*cgfs.Group)(child)
	if err != nil || len(p.rest.Nodes()) == 0 {
		return g, err
	}
	if err := g.SetAttr(cgfs.AttrStructural, cgfs.MarkTask); err != nil {
		return nil, errs.Join(err, g.Discard())
	}
	return g, nil
}

// addReservation orders its steps so that a crash after any of them can be
// understood. The directory in the reserve pool comes first, so the task is never
// taken for a sharing one. Its CPUs come last, so if it has any, it has its limits
// and the shared pool, or the whole machine, has lost them.
func (s *state) addReservation(ctx context.Context, dir string, cpus Set, limits cgroupslib.Limits) (g *cgfs.Group, err error) {
	p := s.p
	defer func() {
		if err != nil {
			delete(s.reserved, dir)
			err = errs.Join(err, s.undoReservation(g, dir))
		}
	}()
	in := p.rest
	if s.top.V2() {
		in = in.With(p.reserve)
	} else if err := s.reserve.Raw.Mkdir(dir); err != nil { // Create would fill it
		return nil, s.reserve.Explain("mkdir", dir, err)
	}
	if g, err = p.create(ctx, in, dir, limits); err != nil {
		return nil, err
	}
	s.reserved[dir] = cpus
	if err := s.sync(); err != nil {
		return g, err
	}
	h, err := s.reserve.Child(dir)
	if err != nil {
		return g, err
	}
	defer h.Close()
	if err := errs.Join(h.MakeReadable(), copyMems(h, s.reserve)); err != nil {
		return g, err
	}
	if p.kind != "" {
		if err := s.makeExclusive(h, cpus, p.kind); err != nil {
			return g, err
		}
	}
	if err := h.Write(cpusFile, cpus.String()); err != nil || h.V2() {
		return g, err
	}
	return g.With(h.Node), h.SetAttr(cgfs.AttrCPUs, cpus.String())
}

// undoReservation takes back a failed addReservation, which may have made g.
func (s *state) undoReservation(g *cgfs.Group, dir string) error {
	if g != nil {
		if err := remove(g); err != nil {
			return err
		}
	}
	return errs.Join(s.reserve.Explain("rmdir", dir, ignore(s.reserve.Raw.Rmdir(dir), fs.ErrNotExist)), s.sync())
}

// Release kills and removes a task's group, sharing or reserving, and returns its
// CPUs to the shared pool. It returns nil if there is no such task. If the group
// was removed by other means, its CPUs return with the next change to the partition.
// With too few descriptors free, it waits for more until ctx ends.
func (p *Partition) Release(ctx context.Context, name string) error {
	return p.doTask("release", name, func(dir string) error {
		if err := errs.NeedContext(ctx); err != nil {
			return err
		}
		var g *cgfs.Group
		err := sys.AwaitDescriptors(ctx, func() (err error) {
			g, err = p.find(dir)
			return err
		})
		if err != nil {
			return ignore(err, cgfs.ErrGone)
		}
		// Usually the task has ended and the lock is free, so first try without waiting.
		now, cancel := context.WithCancel(ctx)
		cancel()
		if p.lockAndRemove(now, dir, g) == nil {
			return nil
		}
		return ignore(p.killAndRemove(ctx, dir, g), cgfs.ErrGone)
	})
}

func (p *Partition) lockAndRemove(ctx context.Context, dir string, seen *cgfs.Group) error {
	return p.locked(ctx, func(s *state) error { return s.removeTask(dir, seen) })
}

// killAndRemove does all its waiting without the lock, so that a task that is slow to
// die holds up no other, and a held lock does not delay the kill.
func (p *Partition) killAndRemove(ctx context.Context, dir string, g *cgfs.Group) error {
	var last error
	err := sys.Poll(ctx, func() (bool, error) {
		if g != nil {
			if err := ignore(g.Kill(ctx), cgfs.ErrGone); err != nil {
				return false, err
			}
		}
		last = p.lockAndRemove(ctx, dir, g)
		// A process that is still exiting, or that has joined since, makes it busy.
		busy := errors.Is(last, syscall.EBUSY) && g != nil && g.Exists() == nil
		return !busy && !sys.OutOfDescriptors(last), nil
	})
	return errs.Join(last, err)
}

// remove takes away an empty task's cgroups. Its cpuset goes last, so that after a crash a
// reserving task is not taken for a sharing one.
func remove(g *cgfs.Group) error {
	if rest := g.Without(cgfs.Cpuset); len(rest.Nodes()) > 0 {
		if err := rest.RemoveIfEmpty(); err != nil {
			return err
		}
	}
	if n, err := g.Node(cgfs.Cpuset); err == nil && !n.Shared {
		return cgfs.NewGroup(g.Host(), n).RemoveIfEmpty()
	}
	return nil
}
