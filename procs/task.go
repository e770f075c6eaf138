package procs

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/errs"
)

// A Task is a main process and all that it starts. Its methods are safe for
// concurrent use. After Close, those that act on it fail with [fs.ErrClosed].
type Task struct{ inner machineTask }

func newTask(inner machineTask, err error) (*Task, error) {
	if err != nil {
		return nil, err
	}
	return &Task{inner}, nil
}

func (t *Task) isZero() bool { return t == nil || t.inner == nil }

// Containment says how surely Stop finds all of a task's processes.
type Containment string

const (
	// ByCgroup loses nothing: the task has a cgroup to itself.
	ByCgroup Containment = "cgroup"

	// ByNamespace loses nothing either: the task has a PID namespace.
	ByNamespace Containment = "namespace"

	// BySupervisor loses no orphan for as long as the supervisor lives.
	BySupervisor Containment = "supervisor"

	// ByTree finds descendants, and orphans that stay in the task's session.
	// It loses a daemon that has left both, and an orphan that it has not met by
	// the time that all the processes it knew in the session have been reaped.
	ByTree Containment = "tree"
)

// check returns why the task cannot be acted on.
func (t *Task) check() error {
	switch {
	case t.isZero():
		return errNoTask
	case isClosed(t.inner.Closed()):
		return fs.ErrClosed
	}
	return nil
}

// do runs an operation on an open task, and names both in its error.
func (t *Task) do(op string, f func() error) error {
	err := t.check()
	if err == nil {
		err = f()
	}
	return t.wrap(op, err)
}

func (t *Task) wrap(op string, err error) error { return t.Handle().wrap(op, err) }

// PID returns the PID that the main process has, or had. Use it for display:
// once the process has ended, it may be another's.
func (t *Task) PID() int { return t.Handle().Process().PID }

// Started returns when the program began.
func (t *Task) Started() time.Time {
	if t.isZero() {
		return time.Time{}
	}
	return t.inner.Record().Started
}

// Handle returns what [Attach] needs to get the task back.
func (t *Task) Handle() Handle {
	if t.isZero() {
		return Handle{}
	}
	return Handle{record: t.inner.Record()}
}

// Cgroup returns the task's cgroup, owned or borrowed as it was at the start.
// It is nil if there was none, or if it had been removed before Attach.
func (t *Task) Cgroup() *cgroupslib.Group {
	if t.isZero() {
		return nil
	}
	return (*cgroupslib.Group)(t.inner.Cgroup())
}

// Containment returns the guarantee that holds now. It weakens when another
// task enters the cgroup, or the supervisor dies.
func (t *Task) Containment() Containment {
	if t.check() != nil {
		return ByTree
	}
	return Containment(t.inner.Containment())
}

// Signal sends sig to the main process. If that has ended, the error is [ErrGone].
func (t *Task) Signal(sig os.Signal) error {
	return t.do("signal", func() error {
		n, err := checkSignal(sig)
		if err != nil {
			return err
		}
		return t.inner.Signal(n)
	})
}

// Wait returns when the main process has ended, although others may live on.
// The result is kept, also after Close. With an error the code is -1, unless
// all that failed was reading the task's input or writing its output.
//
// The status of a process that neither the caller nor a living supervisor is
// the parent of can be known only from Linux 6.15, if its parent reaps it at
// once.
func (t *Task) Wait(ctx context.Context) (Exit, error) {
	if t.isZero() {
		return unknownExit, t.wrap("wait for", errNoTask)
	}
	if err := errs.NeedContext(ctx); err != nil {
		return unknownExit, t.wrap("wait for", err)
	}
	select {
	case <-t.inner.Done():
	case <-t.inner.Closed():
	case <-ctx.Done():
	}
	err := cmp.Or(t.check(), ctx.Err())
	if !isClosed(t.inner.Done()) {
		return unknownExit, t.wrap("wait for", err)
	}
	exit, err := t.inner.Result()
	return exit, t.wrap("wait for", err)
}

// Exit returns the result of Wait, and true, if Wait would return it at once.
func (t *Task) Exit() (Exit, bool) {
	if t.isZero() || !isClosed(t.inner.Done()) {
		return unknownExit, false
	}
	exit, _ := t.inner.Result()
	return exit, true
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// A StopOption changes what [Task.Stop] does.
type StopOption func(*stopOptions)

type stopOptions struct{ all bool }

// SignalAll sends the signal to all the task's processes at once.
func SignalAll() StopOption { return func(o *stopOptions) { o.all = true } }

// Stop ends all the task's processes, and returns as soon as none is left.
//
// It sends sig (SIGTERM if nil) to the main process, and continues whatever is
// stopped or frozen. When the main process has ended, the rest get the signal
// too. What is left after grace, or when ctx ends, is killed; that may take ten
// seconds beyond ctx, and is no error if it succeeds. A writer then gets three
// seconds to take the last output, and Wait waits for one that needs longer.
//
// Stop may be called again, and on a task that has ended. It never touches a
// later task in the same cgroup.
func (t *Task) Stop(ctx context.Context, sig os.Signal, grace time.Duration, opts ...StopOption) (Exit, error) {
	var o stopOptions
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	if sig == nil {
		sig = syscall.SIGTERM
	}
	exit := unknownExit
	err := t.do("stop", func() error {
		n, err := checkSignal(sig)
		if err = errs.Join(errs.NeedContext(ctx), err); err == nil {
			exit, err = t.inner.Stop(ctx, n, grace, o.all)
		}
		return err
	})
	return exit, err
}

// ProcessInfo describes one process of a task.
type ProcessInfo struct {
	Process
	Parent     int           `json:"parent"` // a PID
	Name       string        `json:"name"`
	UserTime   time.Duration `json:"user_time"` // in steps of 10 ms
	SystemTime time.Duration `json:"system_time"`
	RSS        int64         `json:"rss"` // bytes
}

// Processes lists the living processes that Stop would end, by PID. If /proc
// hides one of them, the error matches [fs.ErrPermission].
func (t *Task) Processes() (list []ProcessInfo, err error) {
	err = t.do("list the processes of", func() (err error) {
		list, err = t.inner.Processes()
		return err
	})
	return list, err
}

// Resize sets the size of the task's terminal, which sends it SIGWINCH.
func (t *Task) Resize(size TerminalSize) error {
	return t.do("resize the terminal of", func() error { return t.inner.Resize(size.Rows, size.Columns) })
}

// Close lets go of the task. It runs on, and is reaped when it ends. From now
// on, output that the caller was copying is discarded; a Write that is under
// way gets a second to return. Closing again does nothing.
func (t *Task) Close() error {
	if t.check() == nil {
		t.inner.Close()
	}
	return nil
}
