package procstest

import (
	"os"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/testing/cgfake"
	"github.com/corral/corral/internal/testing/nsfake"
	"github.com/corral/corral/procs/internal/launch"
)

// A member is one made-up process: a main one or a daemon. Its methods need the host's
// lock, except for alive.
type member struct {
	of      *Process
	id      proc.ID
	name    string
	ignores bool

	inCgroup   *cgfake.Member // nil without a cgroup
	leaveNetNS func()

	cpu    time.Duration
	memory uint64

	signals   []os.Signal
	signalled chan struct{} // closed and replaced at each signal

	dead     chan struct{} // closed once the next three are set
	code     int
	diedOf   syscall.Signal
	diedWhen time.Time
}

func (h *Host) newID() proc.ID {
	const tick = 10 * time.Millisecond
	h.lastPID++
	return proc.ID{Boot: h.bootID, PID: h.lastPID, Start: uint64(time.Since(h.bootTime)/tick) + 1}
}

// fork makes a process, in p's cgroup and network namespace.
func (p *Process) fork(s Script) (m *member, err error) {
	h := p.host
	m = &member{
		of: p, id: h.newID(), name: path.Base(p.spec.Argv[0]), ignores: s.IgnoreSignals,
		signalled: make(chan struct{}), dead: make(chan struct{}),
	}
	fromOutside := func(sig syscall.Signal) {
		defer h.lock()()
		m.signal(sig)
	}
	if m.leaveNetNS, err = nsfake.Enter(p.spec.NetNS, func() { fromOutside(syscall.SIGKILL) }); err != nil {
		// A command follows the task into a namespace that has lost its name.
		if m.leaveNetNS = func() {}; p.beside == nil {
			return nil, launch.Fail(launch.StepNetNS, err)
		}
	}
	if p.cgroup != nil {
		if m.inCgroup, err = cgfake.Of(p.cgroup).Join(p.cgroup, m.id.PID, fromOutside); err != nil {
			m.leaveNetNS()
			return nil, launch.FailToEnter(p.cgroup, err)
		}
	}
	h.members[m.id.PID] = m
	return m, nil
}

// alive is false for nil.
func (m *member) alive() bool { return m != nil && !isClosed(m.dead) }

// harmless are the signals that do not end a process. Those that would stop one do nothing.
var harmless = []string{"SIGCHLD", "SIGURG", "SIGWINCH", "SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU"}

func (m *member) signal(sig syscall.Signal) {
	if !m.alive() || sig == 0 || sig == signalNamed("SIGCONT") {
		return
	}
	m.signals = append(m.signals, sig)
	close(m.signalled)
	m.signalled = make(chan struct{})
	survives := m.ignores || slices.ContainsFunc(harmless, func(name string) bool { return signalNamed(name) == sig })
	if sig == syscall.SIGKILL || !survives {
		m.end(signalCode(sig), sig)
	}
}

// signalCode is the exit code on Linux, also under js, which numbers its signals otherwise.
func signalCode(sig syscall.Signal) int {
	linux := map[syscall.Signal]int{syscall.SIGQUIT: 3, syscall.SIGKILL: 9, syscall.SIGTERM: 15}
	if n, ok := linux[sig]; ok {
		return 128 + n
	}
	return 128 + int(sig)
}

func (m *member) end(code int, sig syscall.Signal) {
	if !m.alive() {
		return
	}
	m.code, m.diedOf, m.diedWhen = code, sig, time.Now().UTC()
	if m.leaveNetNS(); m.inCgroup != nil {
		m.inCgroup.Exit()
	}
	delete(m.of.host.members, m.id.PID)
	close(m.dead)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
