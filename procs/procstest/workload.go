package procstest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"testing"
)

// ErrExited means that a workload's main process ended before it was ready, as
// it does when it is killed for eating memory.
var ErrExited = errors.New("exited before it was ready")

const (
	maxChildren     = 64
	maxReplacements = 1000
	maxMemory       = 1 << 30
)

// Behavior says what a workload does; the fields combine. The zero Behavior is
// one process that waits, and that SIGTERM ends.
type Behavior struct {
	// IgnoreSignals makes every process ignore SIGTERM, SIGINT and SIGHUP.
	IgnoreSignals bool

	// Daemon leaves an orphan in a session of its own, by a double fork. It
	// keeps standard output and error open, and outlives the main process.
	Daemon bool

	// Children is how many children the main process forks, at most 64. It
	// replaces those that die, 1,000 times in all. They too outlive it.
	Children int

	// Memory is how many bytes the main process then fills and keeps, at most
	// 1 GiB.
	Memory int64

	// Exit ends the main process as soon as it is ready. Otherwise it waits for
	// [Workload.Finish].
	Exit bool

	// Code is the main process's exit code in either case, from 0 to 255.
	// A workload that cannot do as it is told says why on standard error and
	// exits with 125.
	Code int
}

func (b Behavior) validate() error {
	switch {
	case b.Children < 0 || b.Children > maxChildren:
		return fmt.Errorf("%d children are outside 0..%d", b.Children, maxChildren)
	case b.Memory < 0 || b.Memory > maxMemory:
		return fmt.Errorf("%d bytes of memory are outside 0..%d", b.Memory, maxMemory)
	case b.Code < 0 || b.Code > 255:
		return fmt.Errorf("exit code %d is outside 0..255", b.Code)
	}
	return nil
}

// A Workload is a command line, and the test's view of the processes that run
// it. It may be started any number of times, and is safe for concurrent use.
type Workload struct {
	argv    []string
	monitor *monitor
}

// New prepares a workload without starting it, or fails the test. When the test
// ends, the workload's processes are killed; reaping the main process remains
// the job of whoever started it.
func New(tb testing.TB, b Behavior) *Workload {
	tb.Helper()
	if err := b.validate(); err != nil {
		tb.Fatalf("procstest: %v", err)
	}
	return newWorkload(tb, b)
}

// Argv returns the command line, which begins with an absolute path.
func (w *Workload) Argv() []string {
	if w == nil {
		return nil
	}
	return slices.Clone(w.argv)
}

// Ready waits until the workload has done all that its Behavior says, short of
// exiting, and returns the PID of its main process. Call it once for each start.
//
// The error matches [ErrExited] if the main process ended first. One that ends
// before it can reach the test at all leaves Ready waiting for ctx.
func (w *Workload) Ready(ctx context.Context) (pid int, err error) {
	if w == nil || w.monitor == nil || ctx == nil {
		return 0, fmt.Errorf("procstest: Ready needs a context and a Workload from New: %w", fs.ErrInvalid)
	}
	if pid, err = w.monitor.ready(ctx); err != nil {
		return 0, fmt.Errorf("procstest: wait for workload: %w", err)
	}
	return pid, nil
}

// Finish tells the main processes that are ready to exit with Behavior.Code. It
// does not wait for them.
func (w *Workload) Finish() {
	if w != nil && w.monitor != nil {
		w.monitor.finish()
	}
}

// Running returns the sorted PIDs of the workload's processes that have reached
// the test and not exited. After [Workload.Ready] that is all of them, except for
// a replacement that is still starting. Zombies do not count.
func (w *Workload) Running() []int {
	if w == nil || w.monitor == nil {
		return nil
	}
	return w.monitor.running()
}

// CheckLeaks fails the test if it ends with a child process, zombie, descriptor
// or goroutine that was not there at the call, or with a process of a [Workload]
// still running. Each gets five seconds to go away.
//
// Call it first, so that it runs after every other cleanup, and register the
// cleanup that stops a workload after the workload's [New]. It sees the whole
// process, so it does not suit parallel tests.
func CheckLeaks(tb testing.TB) {
	tb.Helper()
	checkLeaks(tb)
}
