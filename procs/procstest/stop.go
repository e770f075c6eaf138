package procstest

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/taskstate"
)

// A family is all the processes that Stop would end, for a task with this record.
// Unless they say otherwise, its methods take the host's lock themselves.
type family struct {
	p      *Process
	record *taskstate.Task
	cgroup *cgfs.Group // nil if there is none, or it is gone
}

func (p *Process) whole() family { return family{p, p.record, p.cgroup} }

// owns reports whether all that is in g is the task's.
func owns(record *taskstate.Task, g *cgfs.Group) bool {
	if g == nil || !record.Cgroup.Exclusive {
		return false
	}
	owner, _ := g.Attr(cgfs.AttrTask) // a cgroup that is gone has none
	return owner == record.ID
}

// inCgroup calls act, and reports true, if the cgroup is still the task's. No successor can
// start meanwhile.
func (f family) inCgroup(act func() error) (bool, error) {
	f.p.host.marking <- struct{}{}
	defer func() { <-f.p.host.marking }()
	if !owns(f.record, f.cgroup) {
		return false, nil
	}
	return true, cgfs.IgnoreGone(act())
}

// containment needs the host's lock.
func (f family) containment() procs.Containment {
	switch left := f.p.main.alive() || f.p.daemon.alive(); {
	case owns(f.record, f.cgroup):
		return procs.ByCgroup
	case left && f.record.Init != nil:
		return procs.ByNamespace
	case left && f.record.Supervisor != nil && !f.p.orphan:
		return procs.BySupervisor
	}
	return procs.ByTree
}

// members returns those that live, by PID.
func (f family) members() (list []*member) {
	defer f.p.host.lock()()
	containment := f.containment()
	var add func(*Process)
	add = func(p *Process) {
		if list = append(list, p.main); containment != procs.ByTree {
			list = append(list, p.daemon)
		}
		for _, command := range p.commands {
			add(command)
		}
	}
	add(f.p)
	list = slices.DeleteFunc(list, func(m *member) bool { return !m.alive() })
	slices.SortFunc(list, func(a, b *member) int { return a.id.PID - b.id.PID })
	return list
}

// signalAll also thaws the task's own cgroup.
func (f family) signalAll(sig syscall.Signal) {
	// What these miss is killed after the grace period.
	if owned, _ := f.inCgroup(func() error { return errors.Join(f.cgroup.Signal(sig), f.cgroup.ThawTree()) }); owned {
		return
	}
	members := f.members()
	defer f.p.host.lock()()
	for _, m := range members {
		m.signal(sig)
	}
}

// kill returns once all have ended, and the exits are recorded.
func (f family) kill(ctx context.Context) error {
	members := f.members()
	unlock := f.p.host.lock()
	for _, m := range members {
		m.kill()
	}
	unlock()
	for _, m := range members {
		m.of.awaitIfEnded()
	}
	f.p.awaitIfEnded()
	_, err := f.inCgroup(func() error { return f.cgroup.Kill(context.WithoutCancel(ctx)) }) // strangers that came later
	f.p.liftIfOver()
	return err
}

// kill is a SIGKILL from the driver. It needs the host's lock.
func (m *member) kill() {
	if m == m.of.main && m.alive() {
		m.of.killed = true
	}
	m.signal(syscall.SIGKILL)
}

// destroy kills a task with no Task at hand.
func (p *Process) destroy(ctx context.Context) error {
	unlock := p.host.lock()
	p.note(procs.Stopped)
	unlock()
	return p.whole().kill(ctx)
}

// flushTimeout is how long Stop waits for a writer once the task has ended.
const flushTimeout = 3 * time.Second

func (t *task) Stop(ctx context.Context, sig syscall.Signal, grace time.Duration, signalAll bool) (procs.Exit, error) {
	unlock := t.p.host.lock()
	t.p.note(procs.Stopped)
	unlock()
	if sig != syscall.SIGKILL && ctx.Err() == nil {
		graceCtx, cancel := context.WithTimeout(ctx, grace)
		defer cancel()
		t.ask(graceCtx, sig, signalAll)
	}
	if isClosed(t.closed) {
		return unknownExit, fs.ErrClosed // it was let go meanwhile, and is to run on
	}
	if err := t.kill(ctx); err != nil {
		return unknownExit, err
	}
	select {
	case <-t.done:
		return t.exit, nil
	case <-t.closed:
	case <-time.After(flushTimeout):
	}
	return t.p.exit, nil
}

// ask is the graceful part of Stop.
func (t *task) ask(ctx context.Context, sig syscall.Signal, signalAll bool) {
	ends := func(m *member) bool {
		select {
		case <-m.dead:
		case <-t.closed:
		case <-ctx.Done():
		}
		return !m.alive()
	}
	if signalAll {
		t.signalAll(sig)
	} else {
		_ = t.Signal(sig) // it may have ended
		t.signalAll(signalNamed("SIGCONT"))
	}
	if !ends(t.p.main) {
		return
	}
	if !signalAll {
		t.signalAll(sig)
	}
	for _, m := range t.members() {
		ends(m)
	}
}
