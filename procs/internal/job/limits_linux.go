package job

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/taskstate"
)

const (
	// A try at killing gets killTimeout, and after a failure another follows in killRetry.
	killTimeout, killRetry = 5 * time.Second, 250 * time.Millisecond
)

// Limits are a task's time limits; a zero is none.
type Limits struct {
	Timeout, CPUTime time.Duration

	// If Grace is not zero, the task gets Signal first, and that long to end.
	Signal syscall.Signal
	Grace  time.Duration
}

// Any reports whether there is a limit.
func (l Limits) Any() bool { return l.Timeout > 0 || l.CPUTime > 0 }

// An enforcer runs on timers alone, so it needs no goroutine while it waits.
type enforcer struct {
	Limits
	killing sync.Mutex

	mu      sync.Mutex
	wall    *time.Timer // once a limit is reached, it times the kill
	cpu     cpuWatch
	reached bool
	lifted  bool
}

// schedule replaces the wall timer, unless the limits have been lifted.
func (e *enforcer) schedule(d time.Duration, f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.wall != nil {
		e.wall.Stop()
	}
	if !e.lifted {
		e.wall = time.AfterFunc(d, f)
	}
}

// awaitKill lets a kill finish, so that a task that reached a limit is gone as a whole by
// the time that its exit is known.
func (e *enforcer) awaitKill() {
	e.killing.Lock()
	defer e.killing.Unlock()
}

// Enforce starts the clocks. The limits hold for what outlives the main process too.
func (m *Monitor) Enforce(limits Limits) {
	e := &m.limits
	e.Limits = limits
	if limits.Timeout > 0 {
		e.schedule(limits.Timeout, func() { m.reach(taskstate.TimedOut) })
	}
	if limits.CPUTime > 0 {
		m.watchCPU()
	}
}

// Lift ends the limits of a task that has no process left.
func (m *Monitor) Lift() {
	e := &m.limits
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.lifted = true; e.wall != nil {
		e.wall.Stop()
	}
	e.cpu.stop()
}

// LiftIfOver calls Lift if the task is known to have no process left.
func (m *Monitor) LiftIfOver() {
	if !m.limits.Any() || m.Main.Running() {
		return
	}
	var populated bool
	owns, err := m.ownsCgroup(m.Cgroup)
	if owns {
		populated, err = m.Cgroup.Occupied(context.Background())
	}
	if populated || cgfs.IgnoreGone(err) != nil {
		return
	}
	if left, err := m.Family.Scan(); err == nil && len(left) == 0 {
		m.Lift()
	}
}

// reach ends the task for the first limit that it reaches.
func (m *Monitor) reach(why taskstate.Reason) {
	e := &m.limits
	e.mu.Lock()
	late := e.reached
	e.reached = true
	e.cpu.stop()
	e.mu.Unlock()
	if late {
		return
	}
	if m.mainLives() {
		m.Announce(why)
	}
	if e.Grace == 0 {
		m.kill()
		return
	}
	e.schedule(e.Grace, m.kill)
	ctx, cancel := context.WithTimeout(context.Background(), e.Grace)
	defer cancel()
	// Whatever these signals miss is killed when the grace period is over.
	owns, _ := m.inCgroup(ctx, func(g *cgfs.Group) error {
		return errs.Join(g.Signal(e.Signal), g.Signal(syscall.SIGCONT), g.ThawTree())
	})
	if !owns {
		members, _ := m.Family.AwaitScan(ctx)
		_ = m.Family.Signal(ctx, members, e.Signal, syscall.SIGCONT)
	}
}

// kill tries until all the task's processes are gone.
func (m *Monitor) kill() {
	e := &m.limits
	e.killing.Lock()
	defer e.killing.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	if owns, _ := m.ownsCgroup(m.Cgroup); owns || m.Task.Init != nil {
		// A shell that saw its child die first would exit with a code of its own. In a mere
		// tree the main process has to live on for now, as the way to its children.
		_ = m.Main.Signal(syscall.SIGKILL)
	}
	if m.Task.Init != nil {
		_ = m.Task.Init.Signal(syscall.SIGKILL) // which takes its whole namespace along
	}
	_, err := m.inCgroup(ctx, func(g *cgfs.Group) error {
		populated, err := g.Populated()
		if populated {
			err = g.Kill(ctx)
		}
		return err
	})
	if errs.Join(err, m.Family.Kill(ctx)) == nil {
		m.Lift()
		return
	}
	_ = m.Main.Signal(syscall.SIGKILL) // this needs no new descriptor
	e.schedule(killRetry, m.kill)
}

// inCgroup runs f, and reports true, if the cgroup is still the task's. The lock keeps a
// successor from starting meanwhile.
func (m *Monitor) inCgroup(ctx context.Context, f func(*cgfs.Group) error) (bool, error) {
	if m.Cgroup == nil || !m.Task.Cgroup.Exclusive {
		return false, nil
	}
	hold, err := m.Cgroup.Hold(ctx, cgfs.LockTimeout)
	if err != nil {
		return false, cgfs.IgnoreGone(err)
	}
	defer hold.Release()
	owns, err := m.ownsCgroup(hold.Group)
	if owns {
		err = f(hold.Group)
	}
	return owns, cgfs.IgnoreGone(err)
}
