package procstest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/taskstate"
)

// State directories are real, and hold the real formats, so that a driver can list,
// remove or damage them as it could on Linux.

func writeRecord(dir, name string, record any) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name), data, 0o600)
}

func writeExit(record *taskstate.Task, e procs.Exit) error {
	return writeRecord(string(record.Supervisor.StateDir), taskstate.ExitFile, taskstate.Exit{
		Version: taskstate.Version, ID: record.ID, Code: e.Code, Signal: int(e.Signal), Ended: e.Ended, OOMKills: e.OOMKills,
		Reason: taskstate.Reason(e.Reason), Usage: taskstate.Usage(e.Usage), LogDropped: e.LogDropped,
	})
}

// readExit returns an unknown exit and fs.ErrNotExist if none is recorded. It takes the
// lock under which exits are written.
func (h *Host) readExit(record *taskstate.Task) (procs.Exit, error) {
	defer h.lock()()
	unknown := unknownExit
	if unknown.Started = record.Started; record.Supervisor == nil {
		return unknown, fs.ErrNotExist
	}
	data, err := os.ReadFile(filepath.Join(string(record.Supervisor.StateDir), taskstate.ExitFile))
	if err != nil {
		return unknown, err
	}
	e, err := taskstate.ParseExit(data)
	if err != nil {
		return unknown, err
	} else if e.ID != record.ID {
		return unknown, fs.ErrNotExist
	}
	return procs.Exit{
		Code: e.Code, Signal: syscall.Signal(e.Signal), OOMKilled: e.OOMKilled(), OOMKills: e.OOMKills, Started: record.Started,
		Ended: e.Ended, Reason: procs.Reason(e.Reason), Usage: procs.Usage(e.Usage), LogDropped: e.LogDropped,
	}, nil
}

// readTask makes the record point to where it was found, which may have moved.
func readTask(dir string) (*taskstate.Task, error) {
	dir, err := launch.Absolute(dir)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(filepath.Join(dir, taskstate.TaskFile))
	if err != nil {
		return nil, err
	}
	record, err := taskstate.ParseTask(data)
	if err != nil {
		return nil, err
	} else if record.Supervisor == nil {
		return nil, fmt.Errorf("%w: it names no supervisor", procs.ErrBadHandle)
	}
	record.Supervisor.StateDir = taskstate.Text(dir)
	return record, nil
}

// removeRecords removes the directory too, if asked and if nothing else is in it.
func removeRecords(dir string, andDir bool) error {
	for _, name := range []string{taskstate.TaskFile, taskstate.ExitFile} {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if left, err := os.ReadDir(dir); andDir && err == nil && len(left) == 0 {
		return os.Remove(dir)
	}
	return nil
}

// occupant returns the task that is recorded in dir, or nil.
func (h *Host) occupant(dir string) (*Process, error) {
	record, err := readTask(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return h.find(record.Process), nil
}

// takeStateDir sees that no earlier task needs the directory, and makes it if need be.
func (p *Process) takeStateDir(ctx context.Context, undo *rollback) error {
	dir := p.spec.StateDir
	if dir == "" {
		return nil
	}
	switch old, err := p.host.occupant(dir); {
	case err != nil:
		return err
	case old == nil:
	case p.spec.IfOccupied == procs.Evict:
		if err := old.destroy(ctx); err != nil {
			return err
		}
	case len(old.whole().members()) > 0:
		return fmt.Errorf("%s is %w by task %d", dir, procs.ErrOccupied, old.PID())
	default:
		old.awaitIfEnded()
	}
	if _, err := os.Stat(dir); err != nil {
		undo.add(func() { _ = removeRecords(dir, true) }) // the start's own error matters more
	}
	return os.MkdirAll(dir, 0o700)
}

func (m machine) load(ctx context.Context, dir string) (*taskstate.Task, error) {
	endTurn, err := m.h.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	return readTask(dir)
}

func (m machine) Recover(ctx context.Context, dir, helper string) (machineTask, error) {
	record, err := m.load(ctx, dir)
	if err != nil {
		return nil, err
	}
	return m.Attach(ctx, record, helper)
}

func (m machine) List(ctx context.Context, parent string) (states []procs.State, err error) {
	entries, err := os.ReadDir(parent)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			s := procs.State{Dir: filepath.Join(parent, entry.Name())}
			s.Err = m.describe(ctx, &s)
			states = append(states, s)
		}
	}
	if len(states) > 0 && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return states, nil
}

func (m machine) describe(ctx context.Context, s *procs.State) error {
	record, err := m.load(ctx, s.Dir)
	if err != nil {
		return err
	}
	data, err := json.Marshal(record)
	if err != nil {
		return err
	} else if err := s.Handle.UnmarshalJSON(data); err != nil {
		return err
	}
	if p := m.h.find(record.Process); p != nil {
		if s.Running = p.Running(); s.Running {
			return nil
		}
		<-p.judged
	}
	exit, err := m.h.readExit(record)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the task ended with no supervisor to record how: %w", procs.ErrGone)
	} else if err == nil {
		s.Exit = &exit
	}
	return err
}

func (m machine) Destroy(ctx context.Context, dir string) error {
	endTurn, err := m.h.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer endTurn()
	p, err := m.h.occupant(dir)
	if p != nil {
		err = p.destroy(ctx)
	}
	if err != nil {
		return err
	}
	return removeRecords(dir, true)
}
