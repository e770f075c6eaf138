package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/children"
	"github.com/corral/corral/procs/internal/vfork"
)

// SelfExe names the caller's own binary, even if it was replaced on disk.
const SelfExe = "/proc/self/exe"

// Start runs the program as a child of the caller.
//
// Along with an error there may be a child, which the caller must kill and reap. It
// may even have run the program, if the context ended.
func (p *Program) Start(ctx context.Context) (child *Child, began time.Time, err error) {
	child, err = p.start(ctx, p.Helper, nil)
	return child, p.began.UTC(), err
}

// start is Start for the caller or, if up is not nil, for a supervisor. Up leads to the
// supervisor's caller, which must record the child before that runs the program.
func (p *Program) start(ctx context.Context, helper string, up *conn) (child *Child, err error) {
	err = errNoClone
	if helper == "" && !p.needsHelper() {
		child, err = p.startDirectly(ctx, up)
	}
	if errors.Is(err, errNoClone) {
		child, err = p.startThrough(ctx, cmp.Or(helper, SelfExe), up)
	}
	if err == nil {
		child.held = append(p.Files.release(), p.holdOwnPaths(child.ID().PID)...)
	}
	return child, err
}

// needsHelper reports whether it is unsafe for the child to share this process's
// memory until execve. All the reasons are here.
func (p *Program) needsHelper() bool {
	switch {
	case !vfork.Supported:
		return true

	// A user namespace gives the child privileges that the caller's memory must not be
	// under, and a caller that waits for its child cannot do its part of the work.
	case p.hasUserNS(), p.needsCaller(), p.Sealed != 0:
		return true

	// A filter kills with a core dump, which before Linux 5.16 ends all who share the memory.
	case p.policy().Seccomp != nil:
		return true

	// The OOM killer kills all who share the memory of a victim, and under
	// memory.oom.group others can make the child one. A running task could also trace
	// it, and a v1 cpuset may move the memory to other nodes.
	case p.task != 0, p.Cgroup != nil && !p.Cgroup.MayShareMemory:
		return true

	// Once the program runs, its identity may no longer be readable. A helper's child
	// waits until that has been read.
	case proc.MayHide():
		return true

	// Only the dumpable flag keeps others from tracing a child that has lost its
	// privileges. Clearing it would take a plain user's files in /proc from it, and
	// some hosts set it again at each change of user.
	case p.losesPrivilege():
		return os.Geteuid() != 0 || !staysUndumpable()

	// The child's files in /proc belong to root if the flag has been cleared.
	case p.setsOOMScore() && os.Geteuid() != 0:
		dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
		return dumpable != 1
	}
	return false
}

// staysUndumpable reports whether it is known that a child which changes its user
// can neither be traced nor, by dumping core, kill all who share its memory.
func staysUndumpable() bool {
	mode, _ := proc.ReadFile("/proc/sys/fs/suid_dumpable", nil)
	if string(mode) != "2\n" {
		return string(mode) == "0\n"
	}
	var host unix.Utsname
	var major, minor int
	_ = unix.Uname(&host) // cannot fail
	_, _ = fmt.Sscanf(unix.ByteSliceToString(host.Release[:]), "%d.%d", &major, &minor)
	return major > 5 || major == 5 && minor >= 16
}

// StartDirectly is Start with no helper to fall back on, to find out what the host allows.
func (p *Program) StartDirectly(ctx context.Context) (*Child, error) {
	return p.startDirectly(ctx, nil)
}

func (p *Program) startDirectly(ctx context.Context, up *conn) (*Child, error) {
	socket := 0
	if up != nil {
		socket = int(up.Fd())
	}
	c, err := newClone(p, socket, true, nil)
	if err != nil {
		return nil, err
	}
	resume := children.Pause()
	p.began = time.Now()
	err = c.run(ctx, p.rescue)
	for _, born := range []*process{&c.task, &c.init, &c.intermediate} {
		if born.PID() != 0 {
			children.Claim(born.PID())
		}
	}
	resume()
	c.intermediate.discard()
	if c.task.PID() == 0 || c.failed || errors.Is(err, errNoClone) { // it has ended, and ran nothing
		c.task.discard()
		c.init.discard()
		return nil, err
	}
	var init proc.Stat
	if c.init.PID() != 0 {
		var initErr error
		if init, initErr = proc.ReadStat(c.init.PID()); initErr != nil {
			c.init.kill() // and with it whatever the task has forked
			c.task.discard()
			c.init.discard()
			return nil, cmp.Or(err, Fail(stepInit, initErr))
		}
	}
	child, stat, childErr := newChild(c.task.PID(), int(c.task.pidfd.Load()))
	if childErr != nil {
		c.init.discard()
		return nil, cmp.Or(err, Fail(StepClone, childErr))
	}
	if init.PID != 0 {
		child.Init = &Child{FD: proc.NewFD(int(c.init.pidfd.Load()), init.ID())}
	}
	if err == nil {
		err = child.awaitExec(ctx, stat)
	}
	if err != nil {
		child.memory = c
	}
	return child, child.explainDeath(ctx, err)
}

// discard kills and reaps a process, if it was born.
func (p *process) discard() {
	if p.kill(); p.PID() != 0 {
		discard(p.PID(), int(p.pidfd.Load()))
	}
}

// startThrough has a helper start the program, or become it.
func (p *Program) startThrough(ctx context.Context, binary string, up *conn) (child *Child, err error) {
	if p.Sealed != 0 {
		binary = p.sealedPath()
	}
	h, err := spawn(binary, helperName, &p.Files)
	if err != nil {
		return nil, Fail(StepHelper, err)
	}
	err = h.exchange(ctx, &order{Program: p}, func(msg header) (err error) {
		if msg.PID != 0 {
			child, err = h.claim(msg)
		}
		switch {
		case err != nil || child == nil:
		case up != nil: // a supervisor relays the handshake to its caller
			if err = up.send(msg, nil); err == nil && msg.Ready {
				_, err = up.Read(make([]byte, 1))
			}
		case msg.Ready:
			err = unlessDead(child.FD, p.finishFromOutside(child.ID().PID))
			p.began = time.Now()
		}
		return err
	})
	switch {
	case child == h.Child && errors.Is(err, errHungUp): // execve closed the socket
		err = nil
	case errors.Is(err, errHungUp):
		err = h.explainDeath(ctx, Fail(StepHelper, ErrDied))
	case errors.Is(err, ErrDied):
		err = child.explainDeath(ctx, err)
	case err == nil && child == nil:
		err = errors.New("the helper started nothing")
	}
	if err == nil {
		stat, _ := child.ID().Stat()
		err = child.explainDeath(ctx, child.awaitExec(ctx, stat))
	}
	if child != h.Child {
		h.dismiss(err != nil, child == nil)
	}
	return child, Fail(StepHelper, err)
}
