package procs

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/helper"
	"github.com/corral/corral/procs/internal/taskstate"
)

const stepJoin = "join task"

func (t *Task) exec(ctx context.Context, cmd Command) (*Task, error) {
	s := &starter{beside: t, spec: Spec{
		Argv: cmd.Argv, Env: cmd.Env, Dir: cmd.Dir, Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr,
		Terminal: cmd.Terminal, DieWithCaller: cmd.DieWithCaller, Cgroup: t.Cgroup(), IfOccupied: Share,
	}}
	setting, err := s.follow(ctx, t)
	if err != nil {
		s.release()
		return nil, s.fail(err, nil)
	}
	return s.run(ctx, setting)
}

// follow takes from the task what the command has in common with it.
func (s *starter) follow(ctx context.Context, t *Task) (*taskstate.Setting, error) {
	if err := t.check(); err != nil {
		return nil, helper.Fail(stepJoin, err)
	}
	if err := errs.Join(errs.NeedContext(ctx), s.spec.check()); err != nil {
		return nil, err
	}
	if t.record.Setting == nil {
		return nil, helper.Fail(stepJoin, fmt.Errorf("the user and sandbox of an adopted task are not known: %w", errors.ErrUnsupported))
	}
	if err := errs.Join(t.record.Setting.Understood(), t.checkRunning()); err != nil {
		return nil, helper.Fail(stepJoin, err)
	}
	if t.record.Cgroup != nil && t.cgroup == nil {
		return nil, helper.Fail(helper.StepCgroup, cgfs.ErrGone)
	}
	setting := *t.record.Setting
	if s.spec.Dir != "" {
		setting.Dir = s.spec.Dir
	}
	s.spec.Helper = t.helper
	err := makeAbsolute(&setting.Dir)
	if err == nil && s.spec.Env == nil {
		s.spec.Env, err = t.environ(ctx)
	}
	if err == nil && setting.NetNS != "" {
		s.files.NetNS, err = t.openNetNS(&s.fds)
	}
	// Whatever came from /proc is the task's only if it still has its PID.
	if gone := t.checkRunning(); gone != nil {
		err = gone
	}
	return &setting, helper.Fail(stepJoin, err)
}

// openNetNS goes by the process, since the namespace's name may be another's now.
func (t *Task) openNetNS(fds *descriptors) (fd int, err error) {
	threads, err := proc.Threads(t.PID())
	for _, tid := range threads { // the leader may have ended
		if fd, err = fds.open(fmt.Sprintf("/proc/%d/task/%d/ns/net", t.PID(), tid), unix.O_RDONLY); err == nil {
			return fd, nil
		}
	}
	if err == nil {
		err = ErrGone
	}
	return 0, err
}

func (t *Task) environ(ctx context.Context) (env []string, err error) {
	if t.env != nil {
		return t.env, nil
	}
	if s := t.record.Supervisor; alive(t.supervisor) {
		data, err := proc.ReadFile(fmt.Sprintf("/proc/%d/fd/%d", s.Process.PID, s.EnvFD), nil)
		if !errors.Is(err, ErrGone) && alive(t.supervisor) {
			return helper.Unpack(data), err
		}
	}
	// In the middle of an execve, the arguments and the environment read as empty.
	err = sys.Poll(ctx, func() (bool, error) {
		dir := fmt.Sprintf("/proc/%d/", t.PID())
		argv, err := proc.ReadFile(dir+"cmdline", nil)
		if err != nil || len(argv) == 0 {
			if s, _ := t.record.Process.Stat(); s.Exiting() {
				err = errors.New("the main thread has ended, and its environment cannot be read: set Env")
			}
			return false, err
		}
		data, err := proc.ReadFile(dir+"environ", nil)
		env = helper.Unpack(data)
		return true, err
	})
	return env, err
}
