package procs

import (
	"cmp"
	"context"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/job"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/taskstate"
)

// supervisorTimeout is how long a supervisor that has nothing left to reap gets
// to exit by itself.
const supervisorTimeout = 2 * time.Second

// A kernelTask is the inside of a Task on Linux.
type kernelTask struct {
	record *taskstate.Task
	cgroup *cgfs.Group // nil if there is none, or it is gone

	open    context.Context // ends with Close
	done    chan struct{}   // closed when the next two are set and output is copied
	exit    Exit
	exitErr error

	// These are nil if the process was gone from the first. They belong to
	// watch, which closes them once they have nothing more to say.
	main, supervisor *proc.FD
	child            *launch.Child // whichever of the two the caller must reap

	family  proc.Family
	monitor job.Monitor
	streams *streams // nil after Attach
	env     []string // likewise
	helper  string
	beside  *kernelTask // the task that this one was run in by Exec

	killed  atomic.Bool // SIGKILL was sent through this value
	swept   atomic.Bool // Stop has begun to kill what is left, commands included
	letGo   context.CancelFunc
	exited  chan struct{} // closed when the main process has ended,
	judged  chan struct{} // when exit is set,
	watched chan struct{} // and when watch has returned
}

func newKernelTask(record *taskstate.Task, cgroup *cgfs.Group, main, supervisor *proc.FD) *kernelTask {
	t := &kernelTask{record: record, cgroup: cgroup, done: make(chan struct{})}
	t.main, t.supervisor = main, supervisor
	t.exited, t.judged, t.watched = make(chan struct{}), make(chan struct{}), make(chan struct{})
	t.open, t.letGo = context.WithCancel(context.Background())
	if main != nil {
		t.family.AddOpen(main)
	}
	if supervisor != nil {
		t.family.SetSubreaper(record.Supervisor.Process)
	}
	if record.Init != nil {
		t.family.SetInit(*record.Init)
	}
	t.monitor = job.Monitor{Task: record, Cgroup: cgroup, Main: main, Family: &t.family}
	t.monitor.Start(supervisor == nil || !cgroup.Reachable())
	return t
}

func (t *kernelTask) Record() *taskstate.Task { return t.record }
func (t *kernelTask) Cgroup() *cgfs.Group     { return t.cgroup }
func (t *kernelTask) Closed() <-chan struct{} { return t.open.Done() }
func (t *kernelTask) Done() <-chan struct{}   { return t.done }
func (t *kernelTask) Logged() <-chan struct{} { return t.judged }
func (t *kernelTask) Result() (Exit, error)   { return t.exit, t.exitErr }

// PID is 0 for a nil task.
func (t *kernelTask) PID() int {
	if t == nil {
		return 0
	}
	return t.record.Process.PID
}

// check fails once the task has been closed.
func (t *kernelTask) check() error {
	if t.open.Err() != nil {
		return fs.ErrClosed
	}
	return nil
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
func (t *kernelTask) watch() {
	defer close(t.watched)
	defer t.reapInit()
	defer t.closeProcesses()
	closeMonitor := sync.OnceFunc(t.monitor.Close)
	defer closeMonitor()
	ctx := t.open
	if t.child != nil {
		ctx = context.Background()
	}
	exit, unwritten, err := t.awaitExit(ctx)
	closeMonitor()
	if ctx.Err() != nil {
		return
	}
	t.monitor.LiftIfOver()
	exit.LogDropped += t.streams.flushLogs()
	t.exit = publicExit(t.record, exit)
	if t.beside != nil {
		t.beside.forgetCommand(t.record.Process)
	}
	// A task that leaves nothing behind holds nothing once Wait has returned.
	if !unwritten && t.supervisorEnds(ctx) {
		t.closeProcesses()
	}
	close(t.judged)
	t.exitErr = errs.Join(err, t.streams.finish())
	close(t.done)
}

// supervisorEnds waits for a supervisor that has no process left to look after.
func (t *kernelTask) supervisorEnds(ctx context.Context) bool {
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
func (t *kernelTask) closeProcesses() {
	if t.main != nil {
		t.main.Close()
	}
	if t.child != nil {
		_, _ = t.child.Reap() // only the main process's status matters, and it has been read
	} else if t.supervisor != nil {
		t.supervisor.Close()
	}
}

func (t *kernelTask) Close() {
	t.letGo()
	t.family.Release()
	t.streams.detach()
	if t.child == nil {
		<-t.watched
	}
}

// checkRunning returns ErrGone if the main process has ended.
func (t *kernelTask) checkRunning() error {
	if !alive(t.main) {
		return ErrGone
	}
	return nil
}

// heldByKernel reports whether the task was started alone in a cgroup.
func (t *kernelTask) heldByKernel() bool {
	return t.cgroup != nil && t.record.Cgroup.Exclusive
}

// ownsCgroup reports whether all that is in the cgroup is this task's.
func (t *kernelTask) ownsCgroup() (bool, error) {
	if t.cgroup == nil || !t.record.Cgroup.Exclusive {
		return false, nil
	}
	return t.hasMark(t.cgroup)
}

func (t *kernelTask) hasMark(g *cgfs.Group) (bool, error) {
	owner, err := g.Attr(cgfs.AttrTask)
	return owner == t.record.ID, ignoreGone(err)
}

func (t *kernelTask) Containment() string { return string(t.containment()) }

func (t *kernelTask) containment() Containment {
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

func (t *kernelTask) Processes() ([]ProcessInfo, error) {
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

func (t *kernelTask) members() ([]proc.Stat, error) {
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
