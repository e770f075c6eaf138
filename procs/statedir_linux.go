package procs

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/taskstate"
)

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
	return getFromDisk(ctx, path, func() (*taskstate.Dir, error) { return taskstate.Lock(ctx, path, false) }, (*taskstate.Dir).Close)
}

func loadRecord(ctx context.Context, path string) (*taskstate.Task, error) {
	return getFromDisk(ctx, path, func() (*taskstate.Task, error) {
		dir, err := taskstate.Lock(ctx, path, false)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		return readRecord(dir, path)
	}, nil)
}

func (k kernel) Recover(ctx context.Context, path, helper string) (machineTask, error) {
	record, err := loadRecord(ctx, path)
	if err != nil {
		return nil, err
	}
	return k.Attach(ctx, record, helper)
}

// listTimeout is how long List waits for one directory.
const listTimeout = 3 * time.Second

func (kernel) List(ctx context.Context, parent string) ([]State, error) {
	entries, err := getFromDisk(ctx, parent, func() ([]fs.DirEntry, error) { return os.ReadDir(parent) }, nil)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var states []State
	for _, entry := range entries {
		if entry.IsDir() {
			states = append(states, State{Dir: filepath.Join(parent, entry.Name())})
		}
	}
	var reading sync.WaitGroup
	turns := sys.NewTurns(4)
	for i := 0; i < len(states) && ctx.Err() == nil; i++ {
		end := turns.Take()
		reading.Go(func() {
			defer end()
			timeout := listTimeout
			if deadline, ok := ctx.Deadline(); ok {
				timeout = min(timeout, time.Until(deadline)/2)
			}
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			states[i].Err = sys.AwaitDescriptors(ctx, func() error { return states[i].read(ctx) })
		})
	}
	if reading.Wait(); len(states) > 0 && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return states, nil
}

func (s *State) read(ctx context.Context) error {
	record, err := loadRecord(ctx, s.Dir)
	if err != nil {
		return err
	}
	s.Handle = Handle{record: record}
	if record.Process.PID == os.Getpid() { // a task may list its own directory, but not attach to it
		if _, err := record.Process.Stat(); err == nil {
			s.Running = true
			return nil
		}
	}
	main, err := openMain(ctx, record)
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
	t, err := kernel{}.Attach(ctx, record, "")
	if err != nil {
		return cmp.Or(ignoreGone(err), errLost)
	}
	defer t.Close()
	exit, _ := t.Result()
	if exit.Code == taskstate.Unknown {
		return errLost
	}
	s.Exit = &exit
	return nil
}

// destroyDiskTimeout is how long a disk may hold up Destroy after its context has ended.
const destroyDiskTimeout = time.Second

// Each Destroy holds descriptors while it waits for more, so only some run at once.
var destroyTurns = sys.NewTurns(16)

func (kernel) Destroy(ctx context.Context, path string) error {
	defer destroyTurns.Take()()
	return sys.AwaitDescriptors(ctx, func() error { return destroyOnce(ctx, path) })
}

// destroyOnce kills on the calling goroutine: one that was left behind on a hung disk could
// wake when another task has the directory.
func destroyOnce(ctx context.Context, path string) error {
	type locked struct {
		dir    *taskstate.Dir
		record *taskstate.Task // nil if there is none
	}
	readCtx, cancel := withOvertime(ctx, destroyDiskTimeout)
	defer cancel()
	l, err := getFromDisk(readCtx, path, func() (l locked, err error) {
		if l.dir, err = taskstate.Lock(ctx, path, false); err != nil {
			return l, err
		}
		if l.record, err = readRecord(l.dir, path); errors.Is(err, fs.ErrNotExist) {
			return l, nil
		} else if err != nil {
			l.dir.Close()
		}
		return l, err
	}, func(l locked) { l.dir.Close() })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if l.record != nil {
		if err := killRecorded(ctx, l.record); err != nil {
			l.dir.Close()
			return err
		}
	}
	removeCtx, cancel := withOvertime(ctx, destroyDiskTimeout)
	defer cancel()
	err = doOnDisk(removeCtx, path, func() error {
		defer l.dir.Close()
		return l.dir.Remove()
	})
	return err
}

func killRecorded(ctx context.Context, record *taskstate.Task) error {
	t, err := reopen(ctx, record)
	if err != nil {
		return err
	}
	defer t.Close()
	_, err = t.Stop(ctx, syscall.SIGKILL, 0, false)
	return err
}

// hasProcesses reports whether a task, or its supervisor, has yet to end.
func hasProcesses(ctx context.Context, record *taskstate.Task) (bool, error) {
	t, err := reopen(ctx, record)
	if err != nil {
		return false, err
	}
	defer t.Close()
	if left, err := t.members(); err != nil || len(left) > 0 {
		return true, err
	}
	err = t.await(ctx, t.judged)
	return alive(t.supervisor), err
}
