package procs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/taskstate"
)

// reopen returns a Task for whatever is left of a record, if only nothing.
func reopen(ctx context.Context, record *taskstate.Task) (t *kernelTask, err error) {
	var cgroup *cgfs.Group
	if record.Cgroup != nil {
		if cgroup, err = cgfs.Resolve(record.Cgroup.Ref); ignoreGone(err) != nil {
			return nil, err
		}
	}
	main, err := openMain(ctx, record)
	if err != nil {
		return nil, err
	}
	var supervisor *proc.FD
	if record.Supervisor != nil {
		if supervisor, err = openSupervisor(record.Supervisor.Process); err != nil {
			if main != nil {
				main.Close()
			}
			return nil, err
		}
	}
	t = newKernelTask(record, cgroup, main, supervisor)
	go t.watch()
	return t, nil
}

// openMain opens a task's main process, or returns nil if that is gone.
func openMain(ctx context.Context, record *taskstate.Task) (*proc.FD, error) {
	main, err := openOther(record.Process)
	if !errors.Is(err, proc.ErrHidden) || record.Supervisor == nil {
		return main, err
	}
	// Before Linux 6.9 a hidden process has no identity. But a supervisor reaps the main
	// process only once it has recorded the exit, so until then its child of that PID is it.
	main, childErr := proc.OpenHiddenChild(record.Supervisor.Process, record.Process)
	_, exitErr := awaitExitRecord(ctx, record)
	if childErr == nil {
		if errors.Is(exitErr, fs.ErrNotExist) {
			return main, nil
		}
		main.Close()
	}
	if !errors.Is(exitErr, fs.ErrNotExist) {
		return nil, exitErr
	}
	return nil, errs.Join(err, ignoreGone(childErr))
}

// openSupervisor takes another user's hidden process for a stranger, since a supervisor
// never changes its user.
func openSupervisor(id proc.ID) (*proc.FD, error) {
	fd, err := openOther(id)
	if errors.Is(err, proc.ErrHidden) && unix.Kill(id.PID, 0) != nil {
		return nil, nil
	}
	return fd, err
}

// awaitExitRecord is readExit, but gives up on a hung disk when ctx ends.
func awaitExitRecord(ctx context.Context, record *taskstate.Task) (taskstate.Exit, error) {
	return getFromDisk(ctx, string(record.Supervisor.StateDir), func() (taskstate.Exit, error) { return readExit(record) }, nil)
}

// openOther is openIfThere for a process that the caller did not start.
func openOther(id proc.ID) (*proc.FD, error) {
	if err := checkKillable(id); err != nil {
		return nil, ignoreGone(err)
	}
	return openIfThere(id)
}

// checkKillable refuses what must never be taken for a task.
func checkKillable(id proc.ID) error {
	if id.PID <= 1 || id.Boot == "" {
		return invalid("PID %d is init, or its identity is incomplete", id.PID)
	}
	s, err := id.Stat()
	switch {
	case errors.Is(err, proc.ErrHidden):
		return nil // it is not the caller, and opening it checks its identity
	case err != nil:
		return err
	case s.PID == os.Getpid():
		return invalid("PID %d is the caller", s.PID)
	case s.Kernel():
		return invalid("PID %d is a kernel thread", s.PID)
	}
	return nil
}

func (kernel) Attach(ctx context.Context, record *taskstate.Task, helper string) (machineTask, error) {
	if err := errs.CheckContext(ctx); err != nil {
		return nil, err
	}
	if record.Supervisor != nil {
		// Refuse now what Wait could not trust or read later.
		if _, err := awaitExitRecord(ctx, record); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	t, err := reopen(ctx, record)
	if err != nil {
		return nil, err
	}
	t.helper = helper
	if alive(t.main) {
		return t, nil
	}
	if err = t.await(ctx, t.done); err == nil {
		err = t.exitErr
	}
	if err == nil && t.exit.Code == taskstate.Unknown {
		var left []proc.Stat
		if left, err = t.members(); err == nil && len(left) == 0 {
			err = ErrGone
		}
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (kernel) Find(pid int) (proc.ID, error) { return proc.Identify(pid) }

func (kernel) KillTree(ctx context.Context, id proc.ID) error {
	var fd *proc.FD
	err := sys.AwaitDescriptors(ctx, func() (err error) {
		fd, err = openOther(id) // which, unlike a stat, tells a thread from a process
		return err
	})
	if fd == nil {
		return err
	}
	fd.Close()
	var family proc.Family
	defer family.Release()
	family.Add(id)
	return family.Kill(ctx)
}

func (k kernel) Adopt(ctx context.Context, id proc.ID, g *cgfs.Group, helper string) (machineTask, error) {
	if err := errs.CheckContext(ctx); err != nil {
		return nil, err
	}
	record := &taskstate.Task{Version: taskstate.Version, ID: rand.Text(), Process: id}
	var err error
	if g != nil {
		err = adoptCgroup(ctx, record, g)
	} else if err = checkKillable(record.Process); err == nil {
		var family proc.Family
		defer family.Release()
		family.Add(record.Process)
		_, err = family.Scan() // which refuses an ancestor of the caller
	}
	if err != nil {
		return nil, err
	}
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime); err != nil {
		return nil, os.NewSyscallError("clock_gettime", err)
	}
	record.Started = time.Now().Add(record.Process.SinceBoot() - time.Duration(uptime.Nano())).UTC()
	return k.Attach(ctx, record, helper)
}

func adoptCgroup(ctx context.Context, record *taskstate.Task, g *cgfs.Group) error {
	if err := g.Guard(); err != nil {
		return err
	}
	hold, err := g.Hold(ctx, cgfs.LockTimeout)
	if err != nil {
		return err
	}
	defer hold.Release()
	members, err := cgroupMembers(g)
	if err != nil {
		return err
	}
	if record.Process, err = pickMain(record.Process, members); err != nil {
		return err
	}
	// Whoever holds the task that is there keeps its hold.
	owner, err := g.Attr(cgfs.AttrTask)
	if err == nil && owner != "" && owner != cgfs.SharedTask {
		record.ID = owner
	} else if err == nil {
		err = g.SetAttr(cgfs.AttrTask, record.ID)
	}
	record.Cgroup = &taskstate.Cgroup{Ref: g.Ref(), Exclusive: true, OOMKills: taskstate.CountOOMKills(g)}
	return err
}

func pickMain(wanted proc.ID, members []proc.Stat) (proc.ID, error) {
	if wanted != (proc.ID{}) {
		if err := checkKillable(wanted); err != nil {
			return wanted, err
		}
		if !slices.ContainsFunc(members, func(s proc.Stat) bool { return s.PID == wanted.PID }) {
			return wanted, invalid("process %d is not in it", wanted.PID)
		}
		return wanted, nil
	}
	if err := proc.Visible(members); err != nil {
		return wanted, fmt.Errorf("find the oldest: %w", err)
	}
	// A child can have its parent's tick and a lower PID, so leave children out.
	inside := make(map[int]bool, len(members))
	for _, s := range members {
		inside[s.PID] = true
	}
	roots := slices.DeleteFunc(members, func(s proc.Stat) bool { return inside[s.Parent] })
	if len(roots) == 0 {
		return wanted, fmt.Errorf("it is empty: %w", ErrGone)
	}
	return slices.MinFunc(roots, func(a, b proc.Stat) int { return cmp.Compare(a.Start, b.Start) }).ID(), nil
}
