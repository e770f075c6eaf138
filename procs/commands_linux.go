package procs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/taskstate"
)

// A command from Exec is the child of whoever ran it, so no walk from its task leads to it.
// Where no cgroup holds both, Stop finds it in one of two lists: this process's, which is
// for all its Task values, and the state directory's, which is for other processes.
var commands = struct {
	sync.Mutex
	byTask map[taskKey][]proc.ID
}{byTask: map[taskKey][]proc.ID{}}

// taskKey is the same for every Task of one main process, even an adopted one.
type taskKey struct {
	pid   int
	start uint64
}

func (t *kernelTask) key() taskKey { return taskKey{t.record.Process.PID, t.record.Process.Start} }

// listCommand makes a command known to every later Stop of the task.
func (t *kernelTask) listCommand(ctx context.Context, command *proc.FD) error {
	t.family.AddOpen(command)
	commands.Lock()
	commands.byTask[t.key()] = append(commands.byTask[t.key()], command.ID())
	commands.Unlock()
	if t.record.Supervisor == nil {
		return nil
	}
	if owns, err := t.ownsCgroup(); owns || err != nil {
		return err
	}
	path := string(t.record.Supervisor.StateDir)
	dir, err := lockStateDir(ctx, path) // or Destroy could find the directory not empty
	if errors.Is(err, fs.ErrNotExist) {
		return nil // so no other process looks there
	} else if err != nil {
		return err
	}
	return doOnDisk(ctx, path, func() error {
		defer dir.Close()
		return dir.AddCommand(t.record.Process, command.ID())
	})
}

// forgetCommand undoes listCommand.
func (t *kernelTask) forgetCommand(command proc.ID) {
	t.family.Forget(command)
	commands.Lock()
	left := slices.DeleteFunc(commands.byTask[t.key()], func(id proc.ID) bool { return id == command })
	if commands.byTask[t.key()] = left; len(left) == 0 {
		delete(commands.byTask, t.key())
	}
	commands.Unlock()
	if s := t.record.Supervisor; s != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		// An entry that stays names a process that is gone, and goes with the records.
		_ = doOnDisk(ctx, string(s.StateDir), func() error {
			return taskstate.RemoveCommand(string(s.StateDir), t.record.Process, command)
		})
	}
}

// killCommands kills the commands that were run through other Task values. Call it once the
// main process has ended: a command that is listed later sees that, and fails to start.
func (t *kernelTask) killCommands(ctx context.Context) error {
	commands.Lock()
	list := slices.Clone(commands.byTask[t.key()])
	commands.Unlock()
	var listErr error
	if s := t.record.Supervisor; s != nil {
		listErr = t.family.AwaitToKill(ctx, func() error {
			stored, err := getFromDisk(ctx, string(s.StateDir), func() ([]proc.ID, error) {
				return taskstate.Commands(string(s.StateDir), t.record.Process)
			}, nil)
			list = append(list, stored...)
			return err
		})
	}
	found := false
	for _, id := range list {
		found = t.family.Add(id) || found
	}
	if found {
		if err := t.family.Kill(ctx); err != nil {
			return err
		}
	}
	if listErr == nil || errors.Is(listErr, fs.ErrNotExist) || errors.Is(listErr, fs.ErrPermission) {
		return nil // no command is listed in a directory that is missing or refused
	}
	return fmt.Errorf("look for its commands: %w", listErr)
}
