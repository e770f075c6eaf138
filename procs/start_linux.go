package procs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/helper"
	"github.com/corral/corral/procs/internal/taskstate"
)

// A starter holds what one start has acquired so far.
type starter struct {
	spec    Spec
	beside  *Task // set for Exec
	record  *taskstate.Task
	program *helper.Program
	files   helper.Files

	fds     descriptors
	streams streams
	state   *taskstate.Dir // locked
	cleared bool           // whatever is in state is this start's
	seat    *seat
	child   *helper.Child // the main process, or its supervisor
}

func start(ctx context.Context, spec Spec) (*Task, error) {
	s := &starter{spec: spec}
	if err := errs.Join(errs.NeedContext(ctx), s.spec.check()); err != nil {
		return nil, s.fail(helper.Fail(helper.StepSpec, err), nil)
	}
	setting, err := s.spec.setting()
	if err != nil {
		return nil, s.fail(err, nil)
	}
	return s.run(ctx, setting)
}

func (s *starter) fail(err, rollbackErr error) error {
	e := &StartError{Step: helper.StepSpec, Err: err}
	if step, ok := errors.AsType[*helper.StepError](err); ok {
		e.Step, e.Err = step.Step, step.Err
	}
	if rollbackErr != nil {
		e.Err = errs.Join(e.Err, fmt.Errorf("roll back: %w", rollbackErr))
	}
	if len(s.spec.Argv) > 0 {
		e.Program = s.spec.Argv[0]
	}
	return e
}

func (s *starter) run(ctx context.Context, setting *taskstate.Setting) (*Task, error) {
	defer s.release()
	s.record = &taskstate.Task{Version: taskstate.Version, ID: newID(), Setting: setting}
	err := s.prepare(ctx)
	if err == nil {
		err = s.launch(ctx)
		if step, ok := errors.AsType[*helper.StepError](err); ok && step.Step == helper.StepNetNS {
			if errors.Is(step.Err, unix.EINVAL) {
				step.Err = errs.Mark(invalid("not a network namespace"), step.Err)
			}
			step.Err = fmt.Errorf("%s: %w", setting.NetNS, step.Err) // the child had only a descriptor
		}
	}
	var t *Task
	if err == nil {
		t, err = s.commit(ctx)
	}
	if err != nil {
		return nil, s.fail(err, s.rollBack(ctx))
	}
	return t, nil
}

// newID has to be unique, not secret. The runtime's generator is seeded by the
// kernel, and crypto/rand would add much to every binary.
func newID() string {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	var id [16]byte
	for i := range id {
		id[i] = alphabet[rand.IntN(len(alphabet))]
	}
	return string(id[:])
}

// prepare does what can be refused first, and what evicts last.
func (s *starter) prepare(ctx context.Context) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	if _, err := proc.BootID(); err != nil {
		return err
	}
	setting := s.record.Setting
	if s.program, err = newProgram(&s.spec, setting); err != nil {
		return err
	}
	if setting.NetNS != "" && s.files.NetNS == 0 {
		if s.files.NetNS, err = s.fds.open(setting.NetNS, unix.O_RDONLY|unix.O_NONBLOCK); err != nil {
			return helper.Fail(helper.StepNetNS, err)
		}
	}
	if s.files.Stdio, err = s.streams.open(&s.fds, &s.spec, setting.User); err != nil {
		return helper.Fail(helper.StepStdio, err)
	}
	if s.spec.StateDir != "" {
		if err := s.takeStateDir(ctx); err != nil {
			return helper.Fail(helper.StepState, err)
		}
	}
	if s.spec.Cgroup != nil {
		s.seat = &seat{group: (*cgfs.Group)(s.spec.Cgroup)}
		if s.record.Cgroup, err = s.seat.take(ctx, s.record.ID, s.spec.IfOccupied, s.beside); err != nil {
			return helper.Fail(helper.StepCgroup, err)
		}
	}
	if s.state != nil {
		s.cleared = true
		return helper.Fail(helper.StepState, s.state.Clear())
	}
	return nil
}

// takeStateDir locks the directory, and sees that no earlier task needs it.
func (s *starter) takeStateDir(ctx context.Context) (err error) {
	if s.state, err = taskstate.Lock(ctx, s.spec.StateDir, true); err != nil {
		return err
	}
	if s.files.StateDir, err = s.fds.dup(s.state.FD()); err != nil { // which may be 0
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

func (s *starter) launch(ctx context.Context) (err error) {
	s.record.Started = time.Now().UTC()
	// Beside others, a direct child would share the caller's memory in a cgroup
	// whose OOM killer they can set off.
	direct := s.state == nil && s.program.Direct() && (s.seat == nil || s.seat.exclusive)
	if cgroupFD, ok := s.seat.cloneFD(); ok && direct {
		s.child, err = helper.Clone(ctx, s.program, s.files, cgroupFD, nil)
		if !errors.Is(err, helper.ErrNeedsHelper) {
			return helper.Fail(helper.StepClone, err)
		}
	}
	if s.seat != nil {
		if s.files.Join, err = joinFiles(s.seat.entry, &s.fds); err != nil {
			return helper.Fail(helper.StepCgroup, err)
		}
		if direct && s.seat.entry.JoinsDirectly() {
			s.child, err = helper.Clone(ctx, s.program, s.files, -1, s.seat.entry.Rescue)
			if !errors.Is(err, helper.ErrNeedsHelper) {
				return helper.Fail(helper.StepClone, err)
			}
		}
	}
	if s.state != nil {
		return helper.Fail(helper.StepSupervisor, s.launchSupervisor(ctx))
	}
	s.child, err = helper.Spawn(helper.Options{Binary: s.spec.Helper, DieWithParent: s.spec.DieWithCaller})
	if err == nil {
		err = s.child.Exec(ctx, s.program, s.files)
	}
	return helper.Fail(helper.StepHelper, err)
}

func (s *starter) launchSupervisor(ctx context.Context) (err error) {
	var join []int
	if s.spec.SupervisorCgroup != nil {
		entry, err := (*cgfs.Group)(s.spec.SupervisorCgroup).OpenEntry()
		if err != nil {
			return err
		}
		defer entry.Close()
		if join, err = joinFiles(entry, &s.fds); err != nil {
			return err
		}
	}
	if s.child, err = helper.Spawn(helper.Options{Binary: s.spec.Helper, Supervisor: true}); err != nil {
		return err
	}
	if len(join) > 0 {
		if err := s.child.Move(ctx, join); err != nil {
			return err
		}
	}
	s.record.Supervisor = &taskstate.Supervisor{Process: s.child.ID(), StateDir: s.spec.StateDir}
	record, err := s.child.Supervise(ctx, s.program, s.files, s.record)
	if err == nil {
		s.record = record
	}
	return err
}

// commit hands the processes over to a Task, unless it fails.
func (s *starter) commit(ctx context.Context) (*Task, error) {
	if err := ctx.Err(); err != nil { // which may have killed a direct child
		return nil, helper.Fail(helper.StepClone, err)
	}
	if s.state == nil {
		s.record.Process = s.child.ID()
	}
	if s.seat != nil {
		if err := s.seat.entry.Enroll(s.record.Process.PID); err != nil && !errors.Is(err, unix.ESRCH) {
			return nil, helper.Fail(helper.StepCgroup, s.seat.group.Wrap("enter", err))
		}
	}
	if s.beside != nil {
		// In this order, either the task's Stop sees the command or this sees the Stop.
		if s.beside.family.Add(s.record.Process); s.beside.swept.Load() {
			return nil, helper.Fail(stepJoin, ErrGone)
		}
	}
	main, supervisor := s.child.FD, (*proc.FD)(nil)
	if s.state != nil {
		var err error
		if main, err = openIfThere(s.record.Process); err != nil {
			return nil, helper.Fail(helper.StepSupervisor, err)
		}
		supervisor = s.child.FD
	}
	t := newTask(s.record, (*cgfs.Group)(s.spec.Cgroup), main, supervisor)
	t.child, t.helper, t.env, t.beside, t.streams = s.child, s.spec.Helper, s.program.Env, s.beside, &s.streams
	s.fds.close() // the task's ends of the pipes, so that they can reach their end
	s.streams.start()
	go t.watch()
	return t, nil
}

// rollBack undoes everything but an eviction, and returns every error.
func (s *starter) rollBack(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), overtime)
	defer cancel()
	s.streams.abandon()
	var failures []error
	if s.child != nil {
		failures = append(failures, s.killChild(ctx))
	}
	// If a process survived, its records are how to find it.
	if s.child == nil || failures[0] == nil {
		failures = append(failures, s.seat.giveBack())
		if s.state != nil && s.state.Created {
			failures = append(failures, s.state.Remove())
		} else if s.cleared {
			failures = append(failures, s.state.Clear())
		}
	}
	return errs.Join(failures...)
}

// killChild ends the child and all that it may have started.
func (s *starter) killChild(ctx context.Context) error {
	var failures []error
	var family proc.Family
	if ordered := s.child.Hangup(); ordered && s.state != nil {
		family.SetKeeper(s.child.ID())
		failures = append(failures, s.drainSupervisor(ctx, &family))
	}
	family.Add(s.child.ID())
	family.SetKeeper(proc.ID{})
	failures = append(failures, s.seat.kill(ctx), family.Kill(ctx))
	if s.state != nil {
		// A supervisor that died first may have left the program behind.
		if record, err := s.state.Task(); err == nil {
			family.Add(record.Process)
			failures = append(failures, family.Kill(ctx))
		}
	}
	// The helper may have joined since the cgroup was last emptied, and forked.
	failures = append(failures, s.seat.kill(ctx))
	if s.child.Wait(ctx) != nil {
		go s.child.Reap() //nolint:errcheck // it is stuck in the kernel, and failures says so
	} else {
		_, _ = s.child.Reap() // its status does not matter
	}
	return errs.Join(failures...)
}

// drainSupervisor kills beneath the supervisor until it exits of its own accord,
// so that it reaps them and not init. One that does not soon is left to be killed.
func (s *starter) drainSupervisor(ctx context.Context, family *proc.Family) error {
	for deadline := time.Now().Add(supervisorPatience); !s.child.Exited() && time.Now().Before(deadline); {
		if err := errs.Join(s.seat.kill(ctx), family.Kill(ctx)); err != nil {
			return err
		}
		brief, cancel := context.WithTimeout(ctx, 5*time.Millisecond)
		_ = s.child.Wait(brief) // the loop asks again
		cancel()
	}
	return nil
}

func (s *starter) release() {
	s.fds.close()
	s.seat.release()
	if s.state != nil {
		s.state.Close()
	}
}
