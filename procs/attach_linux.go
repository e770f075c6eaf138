package procs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/taskstate"
)

// reopen returns a Task for whatever is left of a record, if only nothing.
func reopen(record *taskstate.Task) (t *Task, err error) {
	var cgroup *cgfs.Group
	if record.Cgroup != nil {
		if cgroup, err = cgfs.Resolve(record.Cgroup.Ref); ignoreGone(err) != nil {
			return nil, err
		}
	}
	main, err := openOther(record.Process)
	if err != nil {
		return nil, err
	}
	var supervisor *proc.FD
	if record.Supervisor != nil {
		if supervisor, err = openOther(record.Supervisor.Process); err != nil {
			if main != nil {
				main.Close()
			}
			return nil, err
		}
	}
	t = newTask(record, cgroup, main, supervisor)
	go t.watch()
	return t, nil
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
	case err != nil:
		return err
	case s.PID == os.Getpid():
		return invalid("PID %d is the caller", s.PID)
	case s.Kernel():
		return invalid("PID %d is a kernel thread", s.PID)
	}
	return nil
}

func attach(ctx context.Context, record *taskstate.Task, o attachOptions) (*Task, error) {
	if err := errs.CheckContext(ctx); err != nil {
		return nil, err
	}
	if record.Supervisor != nil {
		// Refuse now what Wait could not trust or read later.
		if _, err := readExit(record); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	t, err := reopen(record)
	if err != nil {
		return nil, err
	}
	t.helper = o.helper
	if alive(t.main) {
		return t, nil
	}
	exit, err := t.Wait(ctx)
	if err == nil && exit.Code == taskstate.Unknown {
		var left []proc.Stat
		if left, err = t.members(); err == nil && len(left) == 0 {
			err = ErrGone
		}
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// readRecord makes the record point to where it was found, which may have moved.
func readRecord(dir *taskstate.Dir, path string) (*taskstate.Task, error) {
	record, err := dir.Task()
	if err != nil {
		return nil, err
	}
	path, err = launch.Absolute(path)
	record.Supervisor.StateDir = taskstate.Text(path)
	return record, err
}

// lockStateDir waits for a start that is under way.
func lockStateDir(ctx context.Context, path string) (*taskstate.Dir, error) {
	if path == "" {
		return nil, invalid("no state directory")
	}
	if err := errs.NeedContext(ctx); err != nil {
		return nil, err
	}
	return taskstate.Lock(ctx, path, false)
}

func loadRecord(ctx context.Context, path string) (*taskstate.Task, error) {
	dir, err := lockStateDir(ctx, path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return readRecord(dir, path)
}

func recoverTask(ctx context.Context, path string, o attachOptions) (*Task, error) {
	record, err := loadRecord(ctx, path)
	if err != nil {
		return nil, err
	}
	return attach(ctx, record, o)
}

func list(ctx context.Context, parent string) ([]State, error) {
	if parent == "" {
		return nil, invalid("no directory")
	}
	if err := errs.NeedContext(ctx); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(parent)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var states []State
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		state := State{Dir: filepath.Join(parent, entry.Name())}
		if state.Err = state.read(ctx); ctx.Err() != nil {
			return nil, ctx.Err()
		}
		states = append(states, state)
	}
	return states, nil
}

func (s *State) read(ctx context.Context) error {
	record, err := loadRecord(ctx, s.Dir)
	if err != nil {
		return err
	}
	s.Handle = Handle{record: record}
	main, err := openIfThere(record.Process)
	if err != nil {
		return err
	}
	if main != nil {
		defer main.Close()
		if s.Running = main.Running(); s.Running {
			return nil
		}
	}
	// The supervisor may be writing the record just now.
	t, err := attach(ctx, record, attachOptions{})
	if err != nil {
		return ignoreGone(err)
	}
	defer t.close()
	if exit, _ := t.Exit(); exit.Code != taskstate.Unknown {
		s.Exit = &exit
	}
	return nil
}

func destroy(ctx context.Context, path string) error {
	dir, err := lockStateDir(ctx, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	record, err := readRecord(dir, path)
	if err == nil {
		err = killRecorded(ctx, record)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err != nil {
		return err
	}
	return dir.Remove()
}

func killRecorded(ctx context.Context, record *taskstate.Task) error {
	t, err := reopen(record)
	if err != nil {
		return err
	}
	defer t.close()
	_, err = t.stop(ctx, syscall.SIGKILL, 0, stopOptions{})
	return err
}

// hasProcesses reports whether a task, or its supervisor, has yet to end.
func hasProcesses(ctx context.Context, record *taskstate.Task) (bool, error) {
	t, err := reopen(record)
	if err != nil {
		return false, err
	}
	defer t.close()
	if left, err := t.members(); err != nil || len(left) > 0 {
		return true, err
	}
	err = t.await(ctx, t.judged)
	return alive(t.supervisor), err
}

func (p Process) id() proc.ID {
	return proc.ID{Boot: p.BootID, PID: p.PID, Start: p.StartTicks, Inode: p.Inode}
}

func killTree(ctx context.Context, p Process) error {
	if err := errs.NeedContext(ctx); err != nil {
		return err
	}
	fd, err := openOther(p.id()) // which, unlike a stat, tells a thread from a process
	if fd == nil {
		return err
	}
	fd.Close()
	var family proc.Family
	family.Add(p.id())
	return family.Kill(ctx)
}

func adopt(ctx context.Context, p Process, g *cgroupslib.Group, o attachOptions) (*Task, error) {
	if err := errs.CheckContext(ctx); err != nil {
		return nil, err
	}
	record := &taskstate.Task{Version: taskstate.Version, ID: rand.Text(), Process: p.id()}
	var err error
	if g != nil {
		err = adoptCgroup(ctx, record, (*cgfs.Group)(g))
	} else if err = checkKillable(record.Process); err == nil {
		var family proc.Family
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
	return attach(ctx, record, o)
}

func adoptCgroup(ctx context.Context, record *taskstate.Task, g *cgfs.Group) error {
	if err := g.Guard(); err != nil {
		return err
	}
	hold, err := g.Hold(ctx, lockTimeout)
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
