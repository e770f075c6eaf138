package procs

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/children"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/taskstate"
)

// supervisorTimeout is how long a supervisor that has nothing left to reap gets
// to exit by itself.
const supervisorTimeout = 2 * time.Second

type system struct {
	// These are nil if the process was gone from the first. They belong to
	// watch, which closes them once they have nothing more to say.
	main, supervisor *proc.FD
	child            *launch.Child // whichever of the two the caller must reap

	family  proc.Family
	streams *streams // nil after Attach
	env     []string // likewise
	helper  string
	beside  *Task // the task that this one was run in by Exec

	killed  atomic.Bool // SIGKILL was sent through this value
	swept   atomic.Bool // Stop has begun to kill what is left, commands included
	letGo   context.CancelFunc
	exited  chan struct{} // closed when the main process has ended,
	judged  chan struct{} // when exit is set,
	watched chan struct{} // and when watch has returned
}

func newTask(record *taskstate.Task, cgroup *cgfs.Group, main, supervisor *proc.FD) *Task {
	t := &Task{record: record, cgroup: cgroup, done: make(chan struct{})}
	t.main, t.supervisor = main, supervisor
	t.exited, t.judged, t.watched = make(chan struct{}), make(chan struct{}), make(chan struct{})
	t.open, t.letGo = context.WithCancel(context.Background())
	if main != nil {
		t.family.AddOpen(main)
	}
	if supervisor != nil {
		t.family.SetKeeper(record.Supervisor.Process)
	}
	if record.Init != nil {
		t.family.SetInit(*record.Init)
	}
	return t
}

// openIfThere returns nil for a process that is gone.
func openIfThere(id proc.ID) (*proc.FD, error) {
	fd, err := proc.Open(id)
	return fd, ignoreGone(err)
}

// alive is false for a nil or closed fd.
func alive(fd *proc.FD) bool { return fd != nil && fd.Running() }

// watch follows the task to its end. If the caller is not the parent, and so
// has nothing to reap, Close ends it sooner.
func (t *Task) watch() {
	defer close(t.watched)
	defer t.reapInit()
	defer t.closeProcesses()
	ctx := t.open
	if t.child != nil {
		ctx = context.Background()
	}
	exit, err := t.awaitExit(ctx)
	if ctx.Err() != nil {
		return
	}
	t.exit = publicExit(t.record, exit, t.killed.Load() || t.beside != nil && t.beside.swept.Load())
	if t.beside != nil {
		t.beside.forgetCommand(t.record.Process)
	}
	// A task that leaves nothing behind holds nothing once Wait has returned.
	if t.supervisorEnds(ctx) {
		t.closeProcesses()
	}
	close(t.judged)
	t.exitErr = errs.Join(err, t.streams.finish())
	close(t.done)
}

func publicExit(record *taskstate.Task, e taskstate.Exit, killed bool) Exit {
	sig := syscall.Signal(e.Signal)
	return Exit{
		Code: e.Code, Signal: sig, OOMKills: e.OOMKills, Started: record.Started, Ended: e.Ended,
		OOMKilled: sig == syscall.SIGKILL && !e.Killed && !killed && e.OOMKills > 0,
	}
}

// supervisorEnds waits for a supervisor that has no process left to look after.
func (t *Task) supervisorEnds(ctx context.Context) bool {
	if !alive(t.supervisor) {
		return true
	}
	if below, err := proc.Descendants(t.supervisor.ID().PID); ignoreGone(err) != nil || slices.ContainsFunc(slices.DeleteFunc(below, t.isInit), proc.Stat.Alive) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, supervisorTimeout)
	defer cancel()
	return t.supervisor.Wait(ctx) == nil
}

// closeProcesses waits for a supervisor that is the caller's child, and reaps it.
func (t *Task) closeProcesses() {
	if t.main != nil {
		t.main.Close()
	}
	if t.child != nil {
		_, _ = t.child.Reap() // only the main process's status matters, and it has been read
	} else if t.supervisor != nil {
		t.supervisor.Close()
	}
}

func (t *Task) awaitExit(ctx context.Context) (taskstate.Exit, error) {
	var err error
	if t.main != nil {
		// Should its parent die, a caller that runs a reaper inherits it.
		children.Claim(t.PID())
		defer children.Release(t.PID())
		err = t.main.Wait(ctx)
	}
	exit := t.record.UnknownExit()
	if err != nil {
		return exit, err
	}
	if t.main == nil {
		exit.Ended = time.Time{}
	} else if !alive(t.supervisor) && !t.heldByKernel() {
		t.meetOrphans()
	}
	close(t.exited)

	if t.record.Supervisor != nil {
		recorded, readErr := t.awaitRecord(ctx)
		if readErr == nil {
			if t.cgroup != nil && t.cgroup.Fake() { // which the supervisor could not see
				t.record.Judge(t.cgroup, &recorded)
			}
			return recorded, nil
		}
		if !errors.Is(readErr, fs.ErrNotExist) {
			err = readErr
		}
	}
	// The counter says nothing about a task that ended at some unknown time.
	if t.main != nil {
		inTurn(func() { t.record.Judge(t.cgroup, &exit) })
		if status, known := t.status(ctx); known {
			exit.SetStatus(status)
			return exit, nil
		}
	}
	return exit, err
}

// awaitRecord waits for as long as the supervisor may yet record the exit, which
// it does before it reaps the main process.
func (t *Task) awaitRecord(ctx context.Context) (exit taskstate.Exit, err error) {
	if pollErr := sys.Poll(ctx, func() (bool, error) {
		if alive(t.supervisor) && t.main != nil && !errors.Is(t.main.Signal(0), ErrGone) {
			return false, nil
		}
		exit, err = awaitExitRecord(ctx, t.record)
		return true, nil
	}); pollErr != nil {
		return exit, pollErr
	}
	return exit, err
}

func readExit(record *taskstate.Task) (taskstate.Exit, error) {
	dir, err := taskstate.Open(string(record.Supervisor.StateDir))
	if err != nil {
		return taskstate.Exit{}, err
	}
	defer dir.Close()
	return dir.Exit(record.ID)
}

// status asks the kernel how the main process ended.
func (t *Task) status(ctx context.Context) (status syscall.WaitStatus, known bool) {
	if t.child != nil && t.supervisor == nil {
		var err error
		inTurn(func() { status, err = t.child.Reap() })
		return status, err == nil
	}
	// It may be the caller's child all the same: adopted, or inherited from its
	// supervisor. The PID was its own if it is still there.
	if pid, status, _ := proc.Waitid(unix.P_PID, t.PID(), unix.WEXITED|unix.WNOWAIT|unix.WNOHANG); pid != 0 && !errors.Is(t.main.Signal(0), ErrGone) {
		return status, true
	}
	const parentTimeout = 100 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, parentTimeout)
	defer cancel()
	_ = sys.Poll(ctx, func() (_ bool, err error) { // any failure leaves it unknown
		status, known, err = t.main.Status()
		return known, err
	})
	return status, known
}

func (t *Task) close() {
	t.letGo()
	t.family.Release()
	t.streams.detach()
	if t.child == nil {
		<-t.watched
	}
}

// checkRunning returns ErrGone if the main process has ended.
func (t *Task) checkRunning() error {
	if !alive(t.main) {
		return ErrGone
	}
	return nil
}

// heldByKernel reports whether the task was started alone in a real cgroup. A
// fake one can lose an orphan, and so needs the help of the process tree.
func (t *Task) heldByKernel() bool {
	return t.cgroup != nil && t.record.Cgroup.Exclusive && !t.cgroup.Fake()
}

// ownsCgroup reports whether all that is in the cgroup is this task's.
func (t *Task) ownsCgroup() (bool, error) {
	if t.cgroup == nil || !t.record.Cgroup.Exclusive {
		return false, nil
	}
	return t.hasMark(t.cgroup)
}

func (t *Task) hasMark(g *cgfs.Group) (bool, error) {
	owner, err := g.Attr(cgfs.AttrTask)
	return owner == t.record.ID, ignoreGone(err)
}

func (t *Task) containment() Containment {
	if owns, _ := t.ownsCgroup(); owns { // in doubt, promise less
		return ByCgroup
	}
	if t.initLives() {
		return ByNamespace
	}
	if alive(t.supervisor) {
		return BySupervisor
	}
	return ByTree
}

func (t *Task) processes() ([]ProcessInfo, error) {
	stats, err := t.members()
	if err = cmp.Or(err, proc.Visible(stats)); err != nil {
		return nil, err
	}
	list := make([]ProcessInfo, len(stats))
	for i, s := range stats {
		list[i] = ProcessInfo{publicID(s.ID()), s.Parent, s.Name, s.User, s.System, s.RSS}
		if main := t.record.Process; s.PID == main.PID && s.Start == main.Start {
			list[i].Process = publicID(main)
		}
	}
	slices.SortFunc(list, func(a, b ProcessInfo) int { return a.PID - b.PID })
	return list, nil
}

func (t *Task) members() ([]proc.Stat, error) {
	owns, err := t.ownsCgroup()
	if err != nil {
		return nil, err
	}
	if !owns {
		return t.family.Scan()
	}
	stats, err := cgroupMembers(t.cgroup)
	return stats, ignoreGone(err)
}

func cgroupMembers(g *cgfs.Group) ([]proc.Stat, error) {
	pids, err := g.Procs()
	if err != nil {
		return nil, err
	}
	stats := make([]proc.Stat, 0, len(pids))
	for _, pid := range pids {
		s, err := proc.Describe(pid)
		if ignoreGone(err) != nil {
			return nil, err
		}
		if err == nil && s.Alive() {
			stats = append(stats, s)
		}
	}
	return stats, nil
}
