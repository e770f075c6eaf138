package procs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/taskstate"
)

// busyTimeout is how long a start waits for its program to be closed for writing. A
// file that the caller has closed stays open in each child that was forked meanwhile,
// by any goroutine, until that child calls execve.
const busyTimeout = time.Second

// A starter holds what one start has acquired so far.
type starter struct {
	spec    Spec
	beside  *kernelTask // set for Exec
	record  *taskstate.Task
	program launch.Program

	streams streams
	state   *taskstate.Dir // locked
	cleared bool           // state has been emptied, so a rollback may empty it again
	cgroup  *cgroupLock

	supervisor *launch.Supervisor
	child      *launch.Child // the main process, or its supervisor
}

func (kernel) Start(ctx context.Context, spec Spec) (machineTask, error) {
	s := &starter{spec: spec}
	return s.run(ctx, func() error { return s.spec.configure(&s.program) })
}

func (s *starter) run(ctx context.Context, configure func() error) (machineTask, error) {
	defer s.release()
	s.record = &taskstate.Task{Version: taskstate.Version, ID: rand.Text()}
	if err := errs.CheckContext(ctx); err != nil {
		return nil, s.fail(err, nil)
	}
	err := configure()
	if err == nil {
		err = s.prepare(ctx)
	}
	if err == nil {
		err = s.launchUnlessBusy(ctx)
	}
	if err == nil {
		err = s.confirm(ctx)
	}
	if err != nil {
		if s.beside != nil && s.beside.check() == nil && ctx.Err() == nil && errors.Is(s.beside.checkRunning(), ErrGone) && !errors.Is(err, fs.ErrInvalid) {
			err = launch.Fail(launch.StepJoin, ErrGone) // the task has ended, which is why joining it failed
		}
		rollbackErr := s.rollBack(ctx)
		return nil, s.fail(s.cgroup.explain(ctx, err), rollbackErr)
	}
	return s.commit(), nil
}

func (s *starter) fail(err, rollbackErr error) error {
	e := &launch.StepError{Step: launch.StepSpec, Err: err}
	if step, ok := errors.AsType[*launch.StepError](err); ok {
		*e = *step
	}
	if e.Step == launch.StepUser {
		e.Err = sys.NameUnitSetting(e.Err, sys.CapSetUID|sys.CapSetGID)
	}
	if rollbackErr != nil {
		e.Err = errs.Join(e.Err, fmt.Errorf("roll back: %w", rollbackErr))
	}
	return e
}

// prepare takes all that the launch needs. It evicts an earlier task only after every
// check that could refuse the start without that.
func (s *starter) prepare(ctx context.Context) (err error) {
	p := &s.program
	p.Helper = s.spec.Helper
	if _, err := proc.BootID(); err != nil {
		return err
	}
	if err := p.AwaitFileSystems(ctx, s.spec.StateDir, s.spec.logDirs()); err != nil {
		return err
	}
	if err := p.Prepare(); err != nil {
		return err
	}
	if err := s.streams.open(p, &s.spec); err != nil {
		return launch.Fail(launch.StepStdio, err)
	}
	if s.spec.StateDir != "" {
		if err := s.takeStateDir(ctx); err != nil {
			return launch.Fail(launch.StepState, err)
		}
	}
	if s.spec.Cgroup != nil {
		s.cgroup = &cgroupLock{group: (*cgfs.Group)(s.spec.Cgroup)}
		if s.record.Cgroup, err = s.cgroup.take(ctx, s.record.ID, s.spec.IfOccupied, s.beside); err == nil {
			err = cmp.Or(s.takeBaseline(), p.SetCgroup(s.cgroup.entry, s.cgroup.exclusive))
		}
		if err != nil {
			return launch.Fail(launch.StepCgroup, err)
		}
	}
	if s.state == nil {
		return nil
	}
	s.cleared = true
	s.record.Supervisor = &taskstate.Supervisor{StateDir: taskstate.Text(s.spec.StateDir)}
	s.supervisor = &launch.Supervisor{Binary: s.spec.Helper, Cgroup: (*cgfs.Group)(s.spec.SupervisorCgroup), Dir: s.state, Task: s.record}
	s.supervisor.Limits, s.supervisor.Logs = s.spec.limits(), s.streams.supervised
	if !s.state.Created {
		err = s.state.Clear()
	}
	return launch.Fail(launch.StepState, err)
}

// takeStateDir locks the directory, and sees that no earlier task needs it.
func (s *starter) takeStateDir(ctx context.Context) (err error) {
	if s.state, err = taskstate.Lock(ctx, s.spec.StateDir, true); err != nil {
		return err
	}
	old, err := readRecord(s.state, s.spec.StateDir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case s.spec.IfOccupied == Evict:
		return killRecorded(ctx, old)
	}
	if left, err := hasProcesses(ctx, old); err != nil || !left {
		return err
	}
	return fmt.Errorf("%s is %w by task %d", s.spec.StateDir, ErrOccupied, old.Process.PID)
}

// launchUnlessBusy tries again while the program is open for writing, or another passing
// cause gives launch.ErrBusy.
func (s *starter) launchUnlessBusy(ctx context.Context) error {
	err := s.launch(ctx)
	if !errors.Is(err, launch.ErrBusy) {
		return err
	}
	_, pollErr := sys.PollFor(ctx, busyTimeout, func() (bool, error) {
		if err := s.killChild(ctx); err != nil {
			return false, err
		}
		err = s.launch(ctx)
		return !errors.Is(err, launch.ErrBusy), nil
	})
	if pollErr != nil {
		return launch.Fail(StepExec, errs.Join(errors.Unwrap(err), pollErr))
	}
	return err
}

func (s *starter) launch(ctx context.Context) (err error) {
	if s.supervisor != nil {
		err = s.supervisor.Start(ctx, &s.program)
		s.child = s.supervisor.Child
		return err
	}
	if s.child, s.record.Started, err = s.program.Start(ctx); err == nil {
		if s.record.Process = s.child.ID(); s.child.Init != nil {
			s.record.Init = new(s.child.Init.ID())
		}
		s.record.Setting, err = s.program.Store()
	}
	return err
}

// confirm checks that the program, which has begun to run, may go on.
func (s *starter) confirm(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return launch.Fail(launch.StepClone, err)
	}
	if s.cgroup != nil {
		if err := s.cgroup.entry.Enroll(s.record.Process.PID); err != nil && !errors.Is(err, unix.ESRCH) {
			return launch.FailToEnter(s.cgroup.group, err)
		}
	}
	if s.beside != nil {
		return launch.Fail(launch.StepJoin, s.beside.admit(ctx, s.child.FD))
	}
	return nil
}

// commit hands the processes over to a Task.
func (s *starter) commit() *kernelTask {
	main, supervisor := s.child.FD, (*proc.FD)(nil)
	if s.supervisor != nil {
		main, supervisor = s.supervisor.Main, s.child.FD
	}
	t := newKernelTask(s.record, (*cgfs.Group)(s.spec.Cgroup), main, supervisor)
	t.child, t.helper, t.env, t.beside, t.streams = s.child, s.spec.Helper, s.program.Env, s.beside, &s.streams
	s.program.Files.Close() // the task's ends of the pipes, so that they can reach their end
	s.streams.start()
	if s.supervisor == nil {
		t.monitor.Enforce(s.spec.limits())
	}
	go t.watch()
	return t
}

func (s *starter) release() {
	s.program.Files.Close()
	s.cgroup.release()
	if s.state != nil {
		s.state.Close()
	}
}
