package procs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/taskstate"
)

// A cgroupLock is a start's hold on its cgroup. The lock keeps out other starts, and
// the Stop of an earlier task, until the new process is inside.
//
// A nil cgroupLock stands for no cgroup.
type cgroupLock struct {
	group     *cgfs.Group
	entry     *cgfs.Entry
	hold      cgfs.Hold
	oomKills  int64 // before the start
	exclusive bool
	marked    bool   // the cgroup has a new owner
	previous  string // and this was the old one
}

// take readies the cgroup for the task id, or for a command beside a task.
func (l *cgroupLock) take(ctx context.Context, id string, mode Occupancy, beside *kernelTask) (*taskstate.Cgroup, error) {
	err := l.lock(ctx, id, mode)
	if err == nil && beside != nil {
		err = beside.checkRunning() // the lock keeps its Stop, and the next task, out until the command is inside
	}
	if err == nil && mode != Share {
		err = l.vacate(ctx, id, mode)
	}
	if err == nil {
		l.entry, err = l.group.OpenEntryBeside(beside.PID())
	}
	if err == nil && beside == nil && !l.marked {
		err = l.mark(id, mode)
	}
	if err != nil {
		return nil, launch.FailToEnter(l.group, err)
	}
	l.oomKills = taskstate.CountOOMKills(l.group)
	return &taskstate.Cgroup{Ref: l.group.Ref(), Exclusive: l.exclusive, OOMKills: l.oomKills}, nil
}

func (l *cgroupLock) lock(ctx context.Context, id string, mode Occupancy) error {
	for {
		hold, err := l.group.Hold(ctx, cgfs.LockTimeout)
		if err != nil {
			return err
		}
		if hold.Locked {
			l.hold, l.group = hold, hold.Group
			return nil
		}
		hold.Release()
		if err = ctx.Err(); err == nil && mode != Share {
			err = l.vacate(ctx, id, mode) // a process in the cgroup may be holding the lock
		}
		if err != nil {
			return err
		}
	}
}

// vacate sees that the cgroup is empty. It kills what is there, or with Refuse fails.
func (l *cgroupLock) vacate(ctx context.Context, id string, mode Occupancy) error {
	if occupied, err := l.group.Occupied(ctx); !occupied && (mode != Evict || !errors.Is(err, fs.ErrPermission)) {
		return err
	}
	if mode == Refuse {
		return fmt.Errorf("it is %w", ErrOccupied)
	}
	if err := l.group.Guard(); err != nil {
		return err
	}
	if owner, _ := l.group.Attr(cgfs.AttrTask); owner != "" {
		// If these fail, the worst is that its end is given a wrong reason.
		_ = taskstate.MarkEnding(l.group, owner, taskstate.Stopped)
		if taskstate.CountOOMKills(l.group) > 0 {
			_ = taskstate.MarkKilled(l.group, owner)
		}
	}
	// Killing can outlast the cgfs.LockTimeout of the old task's Stop, which would then
	// go on without the lock, and kill the new task too.
	if l.hold.Locked {
		if err := l.mark(id, mode); err != nil {
			return err
		}
	}
	return l.group.Kill(ctx)
}

// mark records the new task as the cgroup's owner, so that no earlier task's Stop kills it.
func (l *cgroupLock) mark(id string, mode Occupancy) (err error) {
	if mode == Share {
		id = cgfs.SharedTask
	}
	if l.previous, err = l.group.Attr(cgfs.AttrTask); err == nil && l.previous != id {
		err = l.group.SetAttr(cgfs.AttrTask, id)
		l.marked = err == nil
	}
	l.exclusive = l.marked && mode != Share
	// If the attribute cannot be set, no task owns the cgroup. Each is then stopped
	// through its process tree, as Containment reports.
	if l.previous == "" && (cgfs.Denied(err) || errors.Is(err, errors.ErrUnsupported)) {
		return nil
	}
	return err
}

// removalTimeout is how long a start whose process was killed waits to see whether that
// was the beginning of the cgroup's removal.
const removalTimeout = time.Second

// explain blames a failed launch on the cgroup, if that is the true cause. It releases
// the lock.
func (l *cgroupLock) explain(ctx context.Context, err error) error {
	step, ok := errors.AsType[*launch.StepError](err)
	if l == nil || l.entry == nil || !ok || ctx.Err() != nil {
		return err
	}
	died := errors.Is(err, launch.ErrDied)
	if errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.ENFILE) || died && taskstate.CountOOMKills(l.group) > l.oomKills {
		if file, limit := l.group.MemoryLimit(); file != "" {
			step.Err = errs.Mark(fmt.Errorf("the memory limit of %d bytes in %s, which counts whole pages, leaves too little to start: %w", limit, file, step.Err), unix.ENOMEM)
			return err
		}
	}
	l.release()
	timeout := time.Duration(0)
	if died {
		timeout = removalTimeout
	}
	if gone, _ := sys.PollFor(ctx, timeout, func() (bool, error) { return l.group.Damaged(), nil }); gone {
		return launch.FailToEnter(l.group, cgfs.ErrGone)
	}
	return err
}

// kill empties the cgroup if all that is in it is this start's.
func (l *cgroupLock) kill(ctx context.Context) error {
	if l == nil || !l.exclusive {
		return nil
	}
	return emptyCgroup(ctx, l.group)
}

// emptyCgroup leaves an empty cgroup alone: after a kill, some kernels no
// longer let a process be cloned into it.
func emptyCgroup(ctx context.Context, g *cgfs.Group) error {
	populated, err := g.Populated()
	if populated || ignoreGone(err) != nil && !sys.OutOfDescriptors(err) { // Kill gets past what cannot be read
		err = g.Kill(ctx)
	}
	return ignoreGone(err)
}

// restoreOwner undoes mark.
func (l *cgroupLock) restoreOwner() error {
	if l == nil || !l.marked {
		return nil
	}
	return ignoreGone(l.group.SetAttr(cgfs.AttrTask, l.previous))
}

func (l *cgroupLock) release() {
	if l == nil {
		return
	}
	if l.entry != nil {
		l.entry.Close()
	}
	l.hold.Release()
	l.hold = cgfs.Hold{}
}

func ignoreGone(err error) error {
	if errors.Is(err, cgfs.ErrGone) || errors.Is(err, ErrGone) {
		return nil
	}
	return err
}
