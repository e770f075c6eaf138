package procs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/procs/internal/taskstate"
)

// lockPatience bounds the wait for a cgroup's lock where the next step is to
// kill: a task can take the lock itself, and must not stay alive by doing so.
const lockPatience = time.Second

// A seat is a start's hold on its cgroup. The lock keeps out other starts, and
// the Stop of an earlier task, until the new process is inside.
//
// A nil seat stands for no cgroup.
type seat struct {
	group     *cgfs.Group
	entry     *cgfs.Entry
	hold      cgfs.Hold
	exclusive bool
	marked    bool   // the cgroup has a new owner
	previous  string // and this was the old one
}

// take readies the cgroup for the task id, or for a command beside a task.
func (s *seat) take(ctx context.Context, id string, mode Occupancy, beside *Task) (*taskstate.Cgroup, error) {
	err := s.lock(ctx, id, mode)
	if err == nil && beside != nil {
		err = beside.checkRunning() // under the lock, so not after its Stop or its successor
	}
	if err == nil && mode != Share {
		err = s.vacate(ctx, id, mode)
	}
	if err == nil {
		s.entry, err = s.group.OpenEntry()
	}
	if err == nil && beside == nil && !s.marked {
		err = s.mark(id, mode)
	}
	if err != nil {
		return nil, s.group.Wrap("enter", err)
	}
	return &taskstate.Cgroup{Ref: s.group.Ref(), Exclusive: s.exclusive, OOMKills: taskstate.CountOOMKills(s.group)}, nil
}

func (s *seat) lock(ctx context.Context, id string, mode Occupancy) error {
	for {
		hold, err := s.group.Hold(ctx, lockPatience)
		if err != nil {
			return err
		}
		if hold.Locked {
			s.hold, s.group = hold, hold.Group
			return nil
		}
		hold.Release()
		if err = ctx.Err(); err == nil && mode != Share {
			err = s.vacate(ctx, id, mode) // an occupant may be what holds it
		}
		if err != nil {
			return err
		}
	}
}

func (s *seat) vacate(ctx context.Context, id string, mode Occupancy) error {
	if populated, err := s.group.Populated(); err != nil || !populated {
		return err
	}
	if mode == Refuse {
		return fmt.Errorf("it is %w", ErrOccupied)
	}
	if err := s.group.Guard(); err != nil {
		return err
	}
	if owner, _ := s.group.Attr(cgfs.AttrTask); owner != "" && taskstate.CountOOMKills(s.group) > 0 {
		_ = taskstate.MarkKilled(s.group, owner) // at worst its end is blamed on memory
	}
	// Killing can outlast the patience of the old task's Stop, which would then
	// go on without the lock, and kill the new task too.
	if s.hold.Locked {
		if err := s.mark(id, mode); err != nil {
			return err
		}
	}
	return s.group.Kill(ctx)
}

// mark tells earlier tasks that the cgroup is no longer theirs.
func (s *seat) mark(id string, mode Occupancy) (err error) {
	if mode == Share {
		id = cgfs.SharedTask
	}
	if s.previous, err = s.group.Attr(cgfs.AttrTask); err == nil && s.previous != id {
		err = s.group.SetAttr(cgfs.AttrTask, id)
		s.marked = err == nil
	}
	s.exclusive = s.marked && mode != Share
	// Where a cgroup takes no marks no task counts on one, and each is stopped
	// by its tree, as Containment says.
	if s.previous == "" && (cgfs.Denied(err) || errors.Is(err, errors.ErrUnsupported)) {
		return nil
	}
	return err
}

// cloneFD returns how a clone gets into the cgroup: -1 if there is none to enter.
func (s *seat) cloneFD() (fd int, ok bool) {
	if s == nil || s.group.Fake() {
		return -1, true
	}
	return s.entry.CloneFD()
}

// joinFiles returns the descriptors through which a helper joins.
func joinFiles(entry *cgfs.Entry, fds *descriptors) ([]int, error) {
	files, err := entry.Files()
	join := make([]int, len(files))
	for i := 0; i < len(files) && err == nil; i++ {
		join[i], err = fds.copy(files[i])
	}
	return join, err
}

// kill empties the cgroup if all that is in it is this start's.
func (s *seat) kill(ctx context.Context) error {
	if s == nil || !s.exclusive {
		return nil
	}
	return emptyCgroup(ctx, s.group)
}

// emptyCgroup leaves an empty cgroup alone: after a kill, some kernels no
// longer let a process be cloned into it.
func emptyCgroup(ctx context.Context, g *cgfs.Group) error {
	populated, err := g.Populated()
	if populated {
		err = g.Kill(ctx)
	}
	return ignoreGone(err)
}

// giveBack restores the owner.
func (s *seat) giveBack() error {
	if s == nil || !s.marked {
		return nil
	}
	return ignoreGone(s.group.SetAttr(cgfs.AttrTask, s.previous))
}

func (s *seat) release() {
	if s == nil {
		return
	}
	if s.entry != nil {
		s.entry.Close()
	}
	s.hold.Release()
}

func ignoreGone(err error) error {
	if errors.Is(err, cgfs.ErrGone) || errors.Is(err, ErrGone) {
		return nil
	}
	return err
}
