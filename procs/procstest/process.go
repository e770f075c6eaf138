package procstest

import (
	"context"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/taskstate"
)

// A Process is the main process of a task or command on a [Host]. Both its script and
// the test may call its methods. One that ends it returns once the exit is recorded, and
// once it has ended they change nothing.
type Process struct {
	host    *Host
	spec    procs.Spec
	record  *taskstate.Task
	cgroup  *cgfs.Group // nil if there is none
	before  cgroupslib.Stats
	streams streams

	main, daemon *member
	beside       *Process   // the task that this command runs in
	commands     []*Process // those that run in this task
	tasks        []*task    // those that are to learn of its exit
	terminal     procs.TerminalSize
	nextSignal   int // of main.signals

	ending
}

// PID returns the ID that the Task has too.
func (p *Process) PID() int { return p.main.id.PID }

// Spec returns what Start was given, with the paths of StateDir, Helper and the logs made
// absolute, and the logs' defaults filled in. A command has its task's, with the fields
// that it sets and without the StateDir, time limits, logs and extra files.
func (p *Process) Spec() procs.Spec { return p.spec }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool { return p.main.alive() }

// Stdin returns its input, which ends with the process.
func (p *Process) Stdin() io.Reader { return p.streams.stdin }

// Stdout returns its output. A write has arrived when it returns, and fails with
// procs.ErrGone once the process has ended.
func (p *Process) Stdout() io.Writer { return stream{p, 1} }

// Stderr is like Stdout.
func (p *Process) Stderr() io.Writer { return stream{p, 2} }

// TerminalSize returns the size after the last Resize, or zero without a terminal.
func (p *Process) TerminalSize() procs.TerminalSize {
	defer p.host.lock()()
	return p.terminal
}

// Signals returns the signals that it has been sent, oldest first, but for SIGCONT.
func (p *Process) Signals() []os.Signal {
	defer p.host.lock()()
	return slices.Clone(p.main.signals)
}

// NextSignal waits for the next of those that it has not yet returned. It returns nil if
// the context ends first.
func (p *Process) NextSignal(ctx context.Context) os.Signal {
	for {
		unlock := p.host.lock()
		if p.nextSignal < len(p.main.signals) {
			defer unlock()
			p.nextSignal++
			return p.main.signals[p.nextSignal-1]
		}
		signalled := p.main.signalled
		unlock()
		select {
		case <-signalled:
		case <-ctx.Done():
			return nil
		}
	}
}

// Exit ends it with the low eight bits of code.
func (p *Process) Exit(code int) {
	p.act(func() { p.main.end(code&0xff, 0) })
}

// Die ends it by a signal that the driver did not send, even one that it ignores: a crash,
// or a kill by an operator.
func (p *Process) Die(sig syscall.Signal) {
	p.act(func() { p.main.end(signalCode(sig), sig) })
}

// OOMKill has the kernel kill it for lack of memory. As on Linux, the exit can say so only
// if the task has a cgroup with the memory controller.
func (p *Process) OOMKill() {
	if p.main.inCgroup == nil {
		p.Die(syscall.SIGKILL)
		return
	}
	p.main.inCgroup.OOMKill()
	p.awaitIfEnded()
}

// SetMemory sets how many bytes it uses. Above a limit of its cgroup it is OOM-killed.
func (p *Process) SetMemory(bytes uint64) {
	p.act(func() { p.main.memory = bytes })
	if p.main.inCgroup != nil && p.main.inCgroup.SetMemory(bytes) {
		p.OOMKill()
	}
}

// UseCPU adds to the CPU time that it has used, at once. That may reach Spec.CPUTime.
func (p *Process) UseCPU(d time.Duration) {
	limited, reached := p, false
	if p.beside != nil {
		limited = p.beside
	}
	p.act(func() {
		if p.main.cpu += d; p.main.inCgroup != nil {
			p.main.inCgroup.AddCPUTime(d, 0)
		}
		reached = limited.spec.CPUTime > 0 && limited.cpuTime() >= limited.spec.CPUTime
	})
	if reached {
		limited.reach(procs.OutOfCPUTime)
		p.awaitIfEnded()
	}
}

// KillSupervisor ends the task's supervisor, if it has one. The task runs on, but its
// time limits lapse, its exit will be unknown, and it gets SIGPIPE if it writes to a Log.
func (p *Process) KillSupervisor() {
	if p.spec.StateDir != "" {
		p.act(p.loseParent)
	}
}

// act calls f under the lock if the process lives.
func (p *Process) act(f func()) {
	unlock := p.host.lock()
	if p.main.alive() {
		f()
	}
	unlock()
	p.awaitIfEnded()
}
