package procs

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/launch"
)

func (t *kernelTask) Exec(ctx context.Context, cmd Command) (machineTask, error) {
	s := &starter{beside: t, spec: Spec{
		Argv: cmd.Argv, Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr,
		Terminal: cmd.Terminal, Cgroup: (*cgroupslib.Group)(t.cgroup), IfOccupied: Share,
	}}
	return s.run(ctx, func() error {
		p := &s.program
		if err := p.SetCommand(cmd.Argv, cmd.Env); err != nil {
			return err
		}
		s.spec.Helper = t.helper
		if err := t.join(ctx, p, cmd.Env == nil); err != nil {
			return launch.Fail(launch.StepJoin, err)
		}
		return cmp.Or(p.SetDir(cmd.Dir), p.SetDieWithCaller(cmd.DieWithCaller))
	})
}

// join gives a command what it has in common with the task.
func (t *kernelTask) join(ctx context.Context, p *launch.Program, withEnv bool) error {
	if t.record.Adopted() {
		return fmt.Errorf("the user and sandbox of an adopted task are not known: %w", errors.ErrUnsupported)
	}
	if err := cmp.Or(p.Join(t.PID(), t.record.Setting, t.checkRunning), t.checkRunning()); err != nil {
		return err
	}
	if t.record.Cgroup != nil && t.cgroup == nil {
		return launch.Fail(launch.StepCgroup, cgfs.ErrGone)
	}
	if !withEnv {
		return nil
	}
	env, err := t.environ(ctx)
	return cmp.Or(t.checkRunning(), err, p.SetCommand(p.Argv, env))
}

// admit counts a command that has begun to run among the task's processes. It fails
// if the task was stopped meanwhile, by whomever, and so may have missed the command.
func (t *kernelTask) admit(ctx context.Context, command *proc.FD) (err error) {
	defer func() {
		if err != nil {
			t.forgetCommand(command.ID())
		}
	}()
	// In this order, either a Stop sees the command or this sees the Stop.
	listErr := t.listCommand(ctx, command)
	doomed, err := proc.Doomed(t.PID())
	if doomed || t.swept.Load() {
		err = ErrGone
	}
	return cmp.Or(t.checkRunning(), err, listErr)
}

func (t *kernelTask) environ(ctx context.Context) (env []string, err error) {
	if t.env != nil {
		return t.env, nil
	}
	if s := t.record.Supervisor; alive(t.supervisor) {
		data, err := proc.ReadFile(fmt.Sprintf("/proc/%d/fd/%d", s.Process.PID, s.EnvFD), nil)
		if !errors.Is(err, ErrGone) && alive(t.supervisor) {
			return launch.Unpack(data), err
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
		env = launch.Unpack(data)
		return true, err
	})
	return env, err
}
