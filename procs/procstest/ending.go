package procstest

import (
	"context"
	"syscall"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/taskstate"
)

// oomWindow is how long an OOM kill can explain a death: see procs.OutOfMemory.
const oomWindow = time.Second

// An ending is what the parent of a main process, the driver or a supervisor, knows
// of its end.
type ending struct {
	orphan  bool             // the parent has died
	why     taskstate.Reason // it is being ended
	killed  bool             // the driver has sent it SIGKILL
	timer   *time.Timer      // of the Timeout, and then of the TimeLimitGrace
	reached bool             // a time limit

	judged chan struct{} // closed once exit is set and recorded
	exit   procs.Exit
}

var unknownExit = procs.Exit{Code: taskstate.Unknown, OOMKills: taskstate.Unknown}

// loseParent needs the host's lock.
func (p *Process) loseParent() {
	if p.orphan = true; p.timer != nil {
		p.timer.Stop()
	}
}

func (p *Process) awaitIfEnded() {
	if !p.main.alive() {
		<-p.judged
	}
}

// watch follows a process that has just begun. It needs the host's lock.
func (p *Process) watch() {
	if p.spec.Timeout > 0 {
		p.timer = time.AfterFunc(p.spec.Timeout, func() { p.reach(procs.TimedOut) })
	}
	oom, stopOOM := make(chan struct{}, 1), func() {}
	if p.cgroup != nil {
		stopOOM = p.cgroup.Nodes()[0].Hierarchy.FS.OnOOMKill(func() {
			select {
			case oom <- struct{}{}:
			default:
			}
		})
	}
	p.host.goroutines.Go(func() {
		var outlived int // so many OOM kills, the last of them at this time
		var lastOOM time.Time
		for p.main.alive() {
			select {
			case <-p.main.dead:
			case <-oom:
				if kills := p.record.OOMKills(p.cgroup); kills != outlived {
					outlived, lastOOM = kills, time.Now()
				}
			}
		}
		stopOOM()
		kills := p.record.OOMKills(p.cgroup)
		p.judge(kills, kills > 0 && (kills != outlived || p.main.diedWhen.Sub(lastOOM) <= oomWindow))
		p.finish()
	})
}

// judge works out the exit, and records it as a supervisor would.
func (p *Process) judge(oomKills int, recentOOM bool) {
	defer p.host.lock()()
	defer close(p.judged)
	m := p.main
	if p.orphan {
		p.exit = unknownExit
		p.exit.Started, p.exit.Ended, p.exit.OOMKills, p.exit.Reason = p.record.Started, m.diedWhen, oomKills, procs.Reason(p.why)
		return
	}
	p.exit = procs.Exit{
		Code: m.code, Signal: m.diedOf, OOMKills: oomKills, Started: p.record.Started, Ended: m.diedWhen,
		Reason: procs.Exited, Usage: p.usage(), LogDropped: p.streams.dropped,
	}
	switch {
	case m.code == signalCode(syscall.SIGKILL) && !p.killed && recentOOM:
		p.exit.Reason, p.exit.OOMKilled = procs.OutOfMemory, m.diedOf != 0
	case p.why != "":
		p.exit.Reason = procs.Reason(p.why)
	case m.diedOf != 0:
		p.exit.Reason = procs.Signaled
	}
	if p.spec.StateDir != "" {
		_ = writeExit(p.record, p.exit) // if the directory is gone, so is whoever would read it
	}
}

// finish hands the exit to the tasks that wait for it, once the output has arrived.
func (p *Process) finish() {
	p.liftIfOver()
	err := p.streams.flush(p.host.over)
	unlock := p.host.lock()
	for _, t := range p.tasks {
		t.exit, t.exitErr = p.exit, err
		close(t.done)
	}
	p.tasks = nil
	unlock()
	if p.daemon != nil {
		<-p.daemon.dead
	}
	p.streams.close()
}

func (p *Process) usage() procs.Usage {
	used := procs.Usage{CPUTime: cgroupslib.Metric[time.Duration]{Value: p.main.cpu, Valid: true}}
	if !owns(p.record, p.cgroup) {
		return used
	}
	now, _ := p.spec.Cgroup.Stats() // a counter that is missing is not valid
	if now.CPU.Total.Valid {
		used.CPUTime.Value = now.CPU.Total.Value - p.before.CPU.Total.Value
	}
	if earlier := p.before.Memory.Peak.Value; earlier == 0 || now.Memory.Peak.Value > earlier {
		used.PeakMemory = now.Memory.Peak
	}
	return used
}

// cpuTime is that of the task and its commands. It needs the host's lock.
func (p *Process) cpuTime() time.Duration {
	total := p.main.cpu
	for _, command := range p.commands {
		total += command.cpuTime()
	}
	return total
}

// reach ends the task for the first time limit that it reaches.
func (p *Process) reach(why procs.Reason) {
	all := p.whole()
	kill := func() { _ = all.kill(context.Background()) } // only a fault that the test injected can fail it
	unlock := p.host.lock()
	late := p.reached || p.orphan
	if p.reached = true; !late {
		p.note(why)
		if p.timer != nil {
			p.timer.Stop()
		}
		if p.spec.TimeLimitGrace > 0 {
			p.timer = time.AfterFunc(p.spec.TimeLimitGrace, kill)
		}
	}
	unlock()
	sig, named := p.spec.TimeLimitSignal.(syscall.Signal)
	switch {
	case late:
	case p.spec.TimeLimitGrace == 0:
		kill()
	case named:
		all.signalAll(sig)
	default:
		all.signalAll(syscall.SIGTERM)
	}
}

// liftIfOver ends the time limits of a task that has no process left.
func (p *Process) liftIfOver() {
	left := len(p.whole().members()) > 0
	if !left && owns(p.record, p.cgroup) {
		left, _ = p.cgroup.Populated() // one that is gone is empty
	}
	defer p.host.lock()()
	if !left && p.timer != nil {
		p.timer.Stop()
	}
}

// note says why the task and its commands are being ended. It needs the host's lock.
func (p *Process) note(why procs.Reason) {
	if p.main.alive() {
		p.why = p.why.Then(taskstate.Reason(why))
	}
	for _, command := range p.commands {
		command.note(why)
	}
}
