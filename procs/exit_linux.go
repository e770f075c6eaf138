package procs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/children"
	"github.com/corral/corral/procs/internal/job"
	"github.com/corral/corral/procs/internal/taskstate"
)

var errLost = fmt.Errorf("the task was lost, as it ended with no supervisor to record how: %w", ErrGone)

func publicExit(record *taskstate.Task, e taskstate.Exit) Exit {
	exit := Exit{
		Code: e.Code, Signal: syscall.Signal(e.Signal), OOMKilled: e.OOMKilled(), OOMKills: e.OOMKills,
		Started: record.Started, Ended: e.Ended, Reason: Reason(e.Reason), Usage: Usage(e.Usage), LogDropped: e.LogDropped,
	}
	if record.Adopted() && record.Cgroup != nil && record.Cgroup.OOMKills > 0 {
		exit.OOMKills = taskstate.Unknown // those before the adoption may be its own, or not
	}
	return exit
}

// noteStop tells whoever will see the exit that Stop is the reason.
func (t *kernelTask) noteStop() {
	switch {
	case !alive(t.main):
	case t.beside != nil, alive(t.supervisor) && t.supervisor.Signal(job.StopSignal) == nil:
		t.monitor.Note(taskstate.Stopped)
	default:
		t.monitor.Announce(taskstate.Stopped)
	}
}

// awaitExit waits for the main process. Unwritten says that the supervisor has yet to get
// the exit onto the disk.
func (t *kernelTask) awaitExit(ctx context.Context) (exit taskstate.Exit, unwritten bool, err error) {
	if t.main != nil {
		// Should its parent die, a caller that runs a reaper inherits it.
		children.Claim(t.PID())
		defer children.Release(t.PID())
		err = t.main.Wait(ctx)
	}
	if exit = t.record.UnknownExit(); err != nil {
		return exit, false, err
	}
	var left []proc.Stat
	if t.main == nil {
		exit.Ended = time.Time{}
	} else if !alive(t.supervisor) && !t.heldByKernel() {
		left = t.listOrphans()
	}
	close(t.exited)

	if t.record.Supervisor != nil {
		recorded, unwritten, readErr := t.awaitRecord(ctx)
		if readErr == nil {
			t.monitor.Complete(t.open, &recorded)
			return recorded, unwritten, nil
		}
		if !errors.Is(readErr, fs.ErrNotExist) {
			err = readErr
		}
	}
	// The cgroup's counters say nothing about a task that ended at some unknown time.
	if t.main != nil {
		if t.judge(ctx, &exit, left); exit.Code != taskstate.Unknown {
			err = nil
		}
	}
	return exit, false, err
}

// judge does what a supervisor would have done. Left are the processes that live on.
func (t *kernelTask) judge(ctx context.Context, exit *taskstate.Exit, left []proc.Stat) {
	var cpu cgroupslib.Metric[time.Duration]
	if t.child != nil && t.supervisor == nil {
		if used, known := job.ChildCPUTime(t.PID()); known {
			cpu.Value, cpu.Valid = used+job.CPUTimeOf(left), true
		}
	}
	if status, known := t.status(ctx); known {
		exit.SetStatus(status)
	}
	exit.Killed = t.killed.Load()
	if t.beside != nil {
		exit.Killed = exit.Killed || t.beside.swept.Load()
		t.monitor.Note(t.beside.monitor.Noted())
	}
	if t.monitor.Judge(t.open, exit); !exit.Usage.CPUTime.Valid {
		exit.Usage.CPUTime = cpu
	}
}

// awaitRecord waits for as long as the supervisor may yet record the exit, which
// it does before it reaps the main process.
func (t *kernelTask) awaitRecord(ctx context.Context) (exit taskstate.Exit, unwritten bool, err error) {
	if err := sys.Poll(ctx, func() (bool, error) {
		return !alive(t.supervisor) || t.main == nil || errors.Is(t.main.Signal(0), ErrGone), nil
	}); err != nil {
		return exit, false, err
	}
	read := func() (err error) {
		if exit, err = awaitExitRecord(ctx, t.record); err == nil || !alive(t.supervisor) {
			return err
		}
		s := t.record.Supervisor
		data, memoryErr := proc.ReadFile(fmt.Sprintf("/proc/%d/fd/%d", s.Process.PID, s.EnvFD), nil)
		if held, err := taskstate.ParseExit(data); err == nil && held.ID == t.record.ID {
			exit, unwritten = held, true
			return nil
		}
		return cmp.Or(cgfs.OnlyShortage(memoryErr), err)
	}
	retrying := alive(t.supervisor)
	if err = sys.AwaitDescriptors(t.open, read); retrying && errors.Is(err, fs.ErrNotExist) {
		err = sys.AwaitDescriptors(t.open, read) // it may have written it and left meanwhile
	}
	return exit, unwritten, err
}

func readExit(record *taskstate.Task) (taskstate.Exit, error) {
	dir, err := taskstate.Open(string(record.Supervisor.StateDir))
	if err != nil {
		return taskstate.Exit{}, err
	}
	defer dir.Close()
	return dir.Exit(record.ID)
}

// status asks the kernel how the main process ended.
func (t *kernelTask) status(ctx context.Context) (status syscall.WaitStatus, known bool) {
	if t.child != nil && t.supervisor == nil {
		var err error
		inTurn(func() { status, err = t.child.Reap() })
		return status, err == nil
	}
	// It may be the caller's child all the same: adopted, or inherited from its
	// supervisor. The PID was its own if it is still there.
	if pid, status, _ := proc.Waitid(unix.P_PID, t.PID(), unix.WEXITED|unix.WNOWAIT|unix.WNOHANG); pid != 0 && !errors.Is(t.main.Signal(0), ErrGone) {
		return status, true
	}
	const parentTimeout = 100 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, parentTimeout)
	defer cancel()
	_ = sys.Poll(ctx, func() (_ bool, err error) { // any failure leaves it unknown
		status, known, err = t.main.Status()
		return known, err
	})
	return status, known
}
