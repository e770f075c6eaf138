package procs

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/sandbox"
)

func (kernel) Probe(ctx context.Context) (s Support, err error) {
	if err := errs.CheckContext(ctx); err != nil {
		return s, err
	}
	if _, err := proc.Identify(os.Getpid()); err != nil {
		return s, err
	}
	if s.Sandbox, err = sandbox.Probe(); err != nil {
		return s, err
	}
	// The program is a directory, so a start gets as far as execve if all before works.
	try := func(spec Spec, start func(*launch.Program) (*launch.Child, error)) bool {
		var p launch.Program
		var streams streams
		defer p.Files.Close()
		defer streams.abandon()
		spec.Argv = []string{"/"}
		failure := spec.configure(&p)
		if failure == nil {
			failure = errs.Join(p.Prepare(), streams.open(&p, &spec))
		}
		var child *launch.Child
		if failure == nil {
			child, failure = start(&p)
		}
		if child != nil {
			_ = child.Signal(unix.SIGKILL) // in case ctx ended
			s.ForeignExit = reapAndAsk(child)
			if child.Init != nil {
				child.Init.Discard(context.WithoutCancel(ctx))
			}
		}
		if isShortage(failure) {
			err = failure // which says nothing about the host
		}
		step, ok := errors.AsType[*launch.StepError](failure)
		return ok && step.Step == StepExec
	}
	through := func(helper string) func(*launch.Program) (*launch.Child, error) {
		return func(p *launch.Program) (*launch.Child, error) {
			p.Helper = helper
			child, _, err := p.Start(ctx)
			return child, err
		}
	}
	// Through the helper, so that asking does not cost the caller its dumpable flag.
	helper := through(launch.SelfExe)
	s.Direct = try(Spec{}, func(p *launch.Program) (*launch.Child, error) { return p.StartDirectly(ctx) })
	if s.Helper = try(Spec{}, helper); !s.Helper {
		helper = through("")
	}
	other := "1"
	if os.Geteuid() == 1 {
		other = "2"
	}
	s.User = try(Spec{User: other, Group: other, Groups: []string{}}, helper)
	s.LowerOOMScore = try(Spec{OOMScoreAdj: new(-1000)}, helper)
	s.RaiseRlimits = try(Spec{Rlimits: []Rlimit{{Resource: "msgqueue", Hard: RlimitInfinity}}}, helper)
	s.NetNS = try(Spec{NetNS: "/proc/thread-self/ns/net"}, helper)
	s.Isolation = try(Spec{Sandbox: &sandbox.Policy{Isolation: &sandbox.Isolation{PID: true, ReadOnlyRoot: true}}}, helper)
	s.UserNS = try(Spec{Sandbox: &sandbox.Policy{Isolation: &sandbox.Isolation{PID: true, ReadOnlyRoot: true, UserNS: new(sandbox.UserNS)}}}, helper)
	s.Terminal = try(Spec{Terminal: new(TerminalSize)}, helper)
	return s, errs.Join(err, ctx.Err())
}

// isShortage reports whether err is a lack of something that may soon be there again.
func isShortage(err error) bool {
	return sys.OutOfDescriptors(err) || errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.EAGAIN)
}

// reapAndAsk reports whether a second pidfd tells the status of a reaped child.
func reapAndAsk(child *launch.Child) bool {
	second, err := proc.Open(child.ID())
	_, _ = child.Reap() // its status does not matter
	if err != nil {
		return false
	}
	defer second.Close()
	_, known, _ := second.Status()
	return known
}
