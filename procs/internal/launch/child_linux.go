package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/children"
)

// A Child is a process that the caller must [Child.Reap].
type Child struct {
	*proc.FD
	Init *Child // of its PID namespace, if it has one; it ends only after this is reaped

	held   []int // descriptors that stay open until then
	memory any   // keeps the script alive for a child that may still be running it
	reaped bool
}

// newChild takes over a child that has been claimed, and its pidfd, and ends it if
// that fails. Its PID is safe to use, since nobody else reaps it.
func newChild(pid, pidfd int) (*Child, proc.Stat, error) {
	var stat proc.Stat
	var err error
	// Under hidepid, recent kernels hide every process for a moment of its execve.
	_, _ = sys.PollFor(context.Background(), time.Second, func() (bool, error) {
		stat, err = proc.ReadStat(pid)
		return !errors.Is(err, proc.ErrHidden), nil
	})
	if errors.Is(err, proc.ErrGone) && pidfd >= 0 && errors.Is(unix.PidfdSendSignal(pidfd, 0, nil, 0), unix.ESRCH) {
		stat, err = proc.Stat{PID: pid}, nil // it was quick, and the caller ignores SIGCHLD
	}
	if pidfd < 0 {
		err = fmt.Errorf("pidfds need Linux 5.4: %w", errors.ErrUnsupported)
	}
	if err == nil {
		return &Child{FD: proc.NewFD(pidfd, stat.ID())}, stat, nil
	}
	_ = unix.Kill(-pid, unix.SIGKILL) // it may lead a process group by now
	_ = unix.Kill(pid, unix.SIGKILL)
	discard(pid, pidfd)
	return nil, stat, err
}

// discard reaps a child that has ended or been killed.
func discard(pid, pidfd int) {
	_, _, _ = proc.Waitid(unix.P_PID, pid, unix.WEXITED) // only fails if it needs no reaping
	children.Release(pid)
	if pidfd >= 0 {
		unix.Close(pidfd)
	}
}

// Reap waits for the child to exit, collects it and releases all it held. It
// fails if something else in the program took the status, or if called again.
func (c *Child) Reap() (syscall.WaitStatus, error) {
	if c.reaped {
		return 0, os.ErrClosed
	}
	c.reaped = true
	defer closeAll(c.held)
	defer children.Release(c.ID().PID)
	defer c.Close()
	if err := c.Wait(context.Background()); err != nil {
		return 0, err
	}
	status, err := c.FD.Reap()
	if err != nil {
		if status, known, _ := c.Status(); known {
			return status, nil
		}
	}
	return status, err
}

// Discard kills and reaps the child and its init. One that is stuck in the kernel until
// ctx ends is reaped when it comes out.
func (c *Child) Discard(ctx context.Context) {
	if c.Init != nil {
		_ = c.Init.Signal(unix.SIGKILL) // fails if it has been reaped
		defer c.Init.Discard(ctx)
	}
	if _ = c.Signal(unix.SIGKILL); c.Wait(ctx) != nil {
		go c.Reap() //nolint:errcheck // nobody is left to tell
	} else {
		_, _ = c.Reap() // its status does not matter
	}
}

// awaitExec returns once the child has finished its execve, or ErrDied if it died first.
// Both wake a vfork parent and close the socket. The kernel also wakes the parent a moment
// before the child has left the shared memory, whose environment /proc shows until then.
//
// S is the child's latest stat. A stat that cannot be read counts as an execve.
func (c *Child) awaitExec(ctx context.Context, s proc.Stat) error {
	return Fail(StepExec, sys.Poll(ctx, func() (bool, error) {
		if s.Exiting() && (s.NeverExeced() || s.Name == helperComm) {
			return false, ErrDied
		}
		done := !s.NeverExeced()
		if !done {
			s, _ = c.ID().Stat()
		}
		return done, nil
	}))
}

// explainDeath adds to ErrDied how the child ended.
func (c *Child) explainDeath(ctx context.Context, err error) error {
	step, ok := errors.AsType[*StepError](err)
	if c == nil || !ok || !errors.Is(err, ErrDied) {
		return err
	}
	if c.Init != nil {
		if s, _ := c.Init.ID().Stat(); s.Exiting() { // which kills all in its namespace
			return Fail(stepInit, errInitEnded)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if c.Wait(ctx) != nil {
		return err
	}
	switch pid, status, _ := proc.Waitid(unix.P_PID, c.ID().PID, unix.WEXITED|unix.WNOWAIT|unix.WNOHANG); {
	case pid == 0:
	case status.Signal() == unix.SIGSYS:
		step.Err = because(step.Err, "a seccomp filter, such as SystemCallFilter= in a service, forbids the call")
	case status.Signaled():
		step.Err = fmt.Errorf("%w: %v", step.Err, status.Signal())
	case status.ExitStatus() == 2:
		step.Err = fmt.Errorf("%w: exit status 2, as when a pids limit or RLIMIT_NPROC leaves a Go program too few threads", step.Err)
	default:
		step.Err = fmt.Errorf("%w: exit status %d", step.Err, status.ExitStatus())
	}
	return err
}
