package procs

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/helper"
	"github.com/corral/corral/procs/internal/taskstate"
	"github.com/corral/corral/procs/sandbox"
)

func probe(ctx context.Context) (s Support, err error) {
	if err := errs.CheckContext(ctx); err != nil {
		return s, err
	}
	if _, err := proc.Identify(os.Getpid()); err != nil {
		return s, err
	}
	if s.Sandbox, err = sandbox.Probe(); err != nil {
		return s, err
	}
	var fds descriptors
	defer fds.close()
	null, err := fds.open(os.DevNull, unix.O_RDWR)
	if err != nil {
		return s, err
	}
	plain := helper.Files{Stdio: [3]int{null, null, null}}

	// A program with no path gets as far as execve if all before it works.
	reachedExec := func(err error) bool {
		var step *helper.StepError
		return errors.As(err, &step) && step.Step == StepExec
	}
	try := func(p helper.Program, files helper.Files) bool {
		child, err := helper.Spawn(helper.Options{})
		if err != nil {
			return false
		}
		err = child.Exec(ctx, &p, files)
		_ = child.Signal(unix.SIGKILL) // in case ctx ended
		s.ForeignExit = reapAndAsk(child)
		return reachedExec(err)
	}
	if p := new(helper.Program); p.Direct() {
		child, err := helper.Clone(ctx, p, plain, -1, nil)
		if child != nil { // killed on its way, as ctx ended
			_, _ = child.Reap()
		}
		s.Direct = reachedExec(err)
	}
	if s.Helper = try(helper.Program{}, plain); !s.Helper {
		return s, ctx.Err()
	}

	other := uint32(1)
	if os.Geteuid() == 1 {
		other = 2
	}
	s.User = try(helper.Program{User: &taskstate.User{UID: other, GID: other}}, plain)
	s.LowerOOMScore = try(helper.Program{OOMScoreAdj: new(-1000)}, plain)
	s.RaiseRlimits = try(helper.Program{Rlimits: []taskstate.Rlimit{{Resource: "msgqueue", Hard: RlimitInfinity}}}, plain)
	if ns, err := fds.open("/proc/thread-self/ns/net", unix.O_RDONLY); err == nil {
		s.NetNS = try(helper.Program{}, helper.Files{Stdio: plain.Stdio, NetNS: ns})
	}
	var streams streams
	defer streams.abandon()
	if tty, err := streams.openTerminal(&fds, &Spec{Terminal: new(TerminalSize)}, nil); err == nil {
		s.Terminal = try(helper.Program{Terminal: true}, helper.Files{Stdio: tty})
	}
	return s, ctx.Err()
}

// reapAndAsk reports whether a second pidfd tells the status of a reaped child.
func reapAndAsk(child *helper.Child) bool {
	second, err := proc.Open(child.ID())
	_, _ = child.Reap() // its status does not matter
	if err != nil {
		return false
	}
	defer second.Close()
	_, known, _ := second.Status()
	return known
}
