package job

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/taskstate"
)

// StopSignal tells a supervisor that its task is being stopped. A signal needs neither a
// descriptor nor a disk, and a supervisor of the first release ignores this one.
const StopSignal = unix.SIGPWR

// A Monitor follows one task. Set its exported fields, and call Start.
type Monitor struct {
	Task   *taskstate.Task
	Cgroup *cgfs.Group // nil if there is none, or it is gone
	Main   *proc.FD    // nil if it is gone
	Family *proc.Family

	ending *ending
	oom    oomWatch
	limits enforcer
}

// An ending says why a task is being ended. All the monitors that one process has of a
// task share it, since the task may have neither a cgroup nor a supervisor to tell.
type ending struct {
	reason   taskstate.Reason
	monitors int
}

var endings = struct {
	sync.Mutex // also guards each ending
	byTask     map[string]*ending
}{byTask: map[string]*ending{}}

// Start begins to follow the task. With watchOOM it takes note of when processes are
// OOM-killed, which is for the one who will call Judge.
func (m *Monitor) Start(watchOOM bool) {
	endings.Lock()
	if m.ending = endings.byTask[m.Task.ID]; m.ending == nil {
		m.ending = new(ending)
		endings.byTask[m.Task.ID] = m.ending
	}
	m.ending.monitors++
	endings.Unlock()
	if watchOOM && m.Main != nil && m.Cgroup != nil && m.Task.Cgroup.OOMKills != taskstate.Unknown {
		m.watchOOM()
	}
}

// Close undoes Start. The limits stay in force.
func (m *Monitor) Close() {
	m.oom.stop()
	endings.Lock()
	defer endings.Unlock()
	if m.ending.monitors--; m.ending.monitors == 0 {
		delete(endings.byTask, m.Task.ID)
	}
}

// Note tells this process why the task is being ended.
func (m *Monitor) Note(why taskstate.Reason) {
	endings.Lock()
	defer endings.Unlock()
	m.ending.reason = m.ending.reason.Then(why)
}

// Announce is Note, and also tells other processes if the task has a cgroup.
func (m *Monitor) Announce(why taskstate.Reason) {
	if m.Note(why); m.Cgroup != nil {
		_ = taskstate.MarkEnding(m.Cgroup, m.Task.ID, why) // no reason to spare the task
	}
}

// Noted returns why the task is being ended, as far as this process knows.
func (m *Monitor) Noted() taskstate.Reason {
	endings.Lock()
	defer endings.Unlock()
	return m.ending.reason
}

// Judge completes an exit that has its status and its time. If descriptors have run out,
// it waits for some until ctx ends. What it cannot read stays unknown.
func (m *Monitor) Judge(ctx context.Context, e *taskstate.Exit) {
	m.oom.stop()
	m.limits.awaitKill()
	why := m.Noted()
	if m.Cgroup != nil {
		_ = sys.AwaitDescriptors(ctx, func() (err error) {
			turns.Do(func() {
				err = m.Cgroup.KeepOpen(func(g *cgfs.Group) error { return m.readCgroup(g, e, &why) })
			})
			return err
		})
	}
	e.Killed = e.OOMKills > 0 && (e.Killed || why.Limit())
	switch {
	case e.Code == 128+int(unix.SIGKILL) && !e.Killed && m.oom.explains(e):
		e.Reason = taskstate.OutOfMemory
	case why != "":
		e.Reason = why
	case e.Signal != 0:
		e.Reason = taskstate.Signaled
	case e.Code != taskstate.Unknown:
		e.Reason = taskstate.Exited
	}
}

// Complete judges again an exit that a supervisor recorded without being able to read the
// task's cgroup. It does so only while the counters are still the task's: just after its end,
// or for as long as it owns the cgroup.
func (m *Monitor) Complete(ctx context.Context, e *taskstate.Exit) {
	if m.Cgroup == nil || e.OOMKills != taskstate.Unknown || m.Task.Cgroup.OOMKills == taskstate.Unknown {
		return
	}
	if owns, _ := m.ownsCgroup(m.Cgroup); !owns && m.Main == nil {
		return
	}
	again := *e
	if e.Reason == taskstate.Stopped || e.Reason.Limit() {
		m.Note(e.Reason)
	}
	if m.Judge(ctx, &again); again.OOMKills != taskstate.Unknown {
		again.Usage.CPUTime = e.Usage.CPUTime // the supervisor has added up its children's
		*e = again
	}
}

// readCgroup fills in what g, the task's cgroup, knows about its end. It fails only for lack
// of descriptors, and may be called again. What else it cannot read is unknown.
func (m *Monitor) readCgroup(g *cgfs.Group, e *taskstate.Exit, why *taskstate.Reason) error {
	var endingErr, oomErr, usageErr error
	if *why == "" {
		*why, endingErr = taskstate.MarkedEnding(g, m.Task.ID)
	}
	if e.OOMKills, oomErr = m.Task.ReadOOMKills(g); e.OOMKills > 0 && !e.Killed {
		e.Killed, oomErr = taskstate.MarkedKilled(g, m.Task.ID)
	}
	e.Usage, usageErr = m.usage(g)
	return cmp.Or(cgfs.OnlyShortage(endingErr), cgfs.OnlyShortage(oomErr), cgfs.OnlyShortage(usageErr))
}

// When many tasks end at once, only a few cgroups are read at a time.
var turns = sys.NewTurns(4)

// mainLives is false once the main process has ended or been sent SIGKILL.
func (m *Monitor) mainLives() bool {
	doomed, _ := proc.Doomed(m.Main.ID().PID) // if it cannot be read, the pidfd decides
	return !doomed && m.Main.Running()
}

// ownsCgroup reports whether all that is in g, the task's cgroup, is the task's.
func (m *Monitor) ownsCgroup(g *cgfs.Group) (bool, error) {
	if g == nil || !m.Task.Cgroup.Exclusive {
		return false, nil
	}
	owner, err := g.Attr(cgfs.AttrTask)
	return owner == m.Task.ID, err
}

// ChildCPUTime returns the CPU time of a child of the caller that has ended but is not yet
// reaped, with that of the children that it waited for.
func ChildCPUTime(pid int) (time.Duration, bool) {
	var info unix.Siginfo
	var used unix.Rusage
	err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT|unix.WNOHANG|unix.WALL, &used)
	return time.Duration(used.Utime.Nano() + used.Stime.Nano()), err == nil && info.Signo != 0
}

// CPUTimeOf adds up what some processes have used themselves.
func CPUTimeOf(list []proc.Stat) (total time.Duration) {
	for _, s := range list {
		total += s.User + s.System
	}
	return total
}
