package procs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/taskstate"
)

// overtime is how long killing may go on after the caller's context has ended.
const overtime = 10 * time.Second

// flushTimeout is how long Stop waits for a writer once the task has ended.
const flushTimeout = 3 * time.Second

// withOvertime returns a context that ends some time after ctx does, and for the same cause.
// That time is not for waiting out a lack of descriptors.
func withOvertime(ctx context.Context, extra time.Duration) (context.Context, context.CancelFunc) {
	if ctx.Done() == nil {
		return ctx, func() {}
	}
	longer, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-longer.Done():
		case <-time.After(extra):
			cancel(ctx.Err())
		}
	})
	return sys.WithDescriptorLimit(longer, ctx), func() { stop(); cancel(nil) }
}

func (t *kernelTask) Signal(sig syscall.Signal) (err error) {
	if err := t.checkRunning(); err != nil {
		return err
	}
	if sig == syscall.SIGKILL {
		t.noteKill()
	}
	if err = t.main.Signal(sig); errors.Is(err, fs.ErrClosed) && t.check() == nil {
		return ErrGone // it has just been reaped
	}
	return err
}

// noteKill keeps the coming SIGKILL from being blamed on memory, here and in
// any other process that sees the exit, unless another came first.
func (t *kernelTask) noteKill() {
	if t.cgroup == nil || t.record.Cgroup.OOMKills == taskstate.Unknown || !alive(t.main) {
		return
	}
	// The kernel counts an OOM kill before it sends the signal.
	kills := t.record.OOMKills(t.cgroup)
	if kills != 0 {
		if doomed, _ := proc.Doomed(t.PID()); doomed {
			return
		}
	}
	if t.killed.Store(true); kills > 0 {
		_ = taskstate.MarkKilled(t.cgroup, t.record.ID) // a failure must not keep the signal from being sent
	}
}

// inCgroup runs f, and reports true, if the cgroup is still this task's. No
// successor can start meanwhile.
func (t *kernelTask) inCgroup(ctx context.Context, f func(*cgfs.Group) error) (bool, error) {
	if t.cgroup == nil || !t.record.Cgroup.Exclusive {
		return false, nil
	}
	// A start marks the cgroup as soon as it has the lock. So if the lock stays
	// taken for long and the mark is still this task's, no start is what holds it.
	hold, err := t.cgroup.Hold(ctx, cgfs.LockTimeout)
	if err != nil {
		return false, ignoreGone(err)
	}
	defer hold.Release()
	if err := ctx.Err(); err != nil && !hold.Locked {
		return false, err // the wait was too short to rule out a start that holds the lock
	}
	if owns, err := t.hasMark(hold.Group); !owns {
		return false, err
	}
	return true, ignoreGone(f(hold.Group))
}

func (t *kernelTask) Stop(ctx context.Context, sig syscall.Signal, grace time.Duration, signalAll bool) (Exit, error) {
	t.noteStop()
	var askErr error
	if sig != syscall.SIGKILL && ctx.Err() == nil {
		graceCtx, cancel := context.WithTimeout(ctx, grace)
		askErr = t.ask(graceCtx, sig, signalAll)
		cancel()
	}
	if err := t.check(); err != nil {
		return unknownExit, err // it was closed meanwhile, and is to keep running
	}
	killCtx, cancel := withOvertime(ctx, overtime)
	defer cancel()
	if err := t.kill(killCtx); err != nil {
		if !errors.Is(err, ctx.Err()) {
			err = errs.Join(err, askErr, ctx.Err())
		}
		return unknownExit, err
	}
	t.monitor.Lift()
	if t.await(ctx, t.judged) != nil {
		if err := t.awaitJudgedInOvertime(killCtx); err != nil {
			return unknownExit, fmt.Errorf("wait for the exit to be read: %w", err)
		}
	}

	if isClosed(t.done) && isClosed(t.watched) {
		return t.exit, nil
	}
	// A writer that blocks must not hang Stop, least of all once time is up.
	flushCtx, cancel := withOvertime(ctx, writerTimeout)
	defer cancel()
	flushCtx, cancel = context.WithTimeout(flushCtx, flushTimeout)
	defer cancel()
	t.streams.flush(flushCtx)
	if t.await(flushCtx, t.done) == nil && t.child != nil {
		_ = t.await(flushCtx, t.watched) // the supervisor has exited, and is being reaped
	}
	return t.exit, nil
}

// awaitJudgedInOvertime gives up early if descriptors stay short, since watch is then
// waiting for them.
func (t *kernelTask) awaitJudgedInOvertime(ctx context.Context) error {
	for {
		brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		err := t.await(brief, t.judged)
		if cancel(); err == nil || t.check() != nil {
			return err
		} else if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := sys.AwaitDescriptors(ctx, checkTwoDescriptors); err != nil && !isClosed(t.judged) {
			return err
		}
	}
}

func checkTwoDescriptors() (err error) {
	inTurn(func() {
		var ends [2]int
		if err = syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err == nil {
			syscall.Close(ends[0])
			syscall.Close(ends[1])
		}
	})
	return err
}

// await waits for a stage of watch.
func (t *kernelTask) await(ctx context.Context, stage <-chan struct{}) error {
	select {
	case <-stage:
	case <-t.open.Done():
	case <-ctx.Done():
	}
	if isClosed(stage) {
		return nil
	}
	return errs.Join(t.check(), ctx.Err())
}

// kill returns once the task's processes and its supervisor have exited.
func (t *kernelTask) kill(ctx context.Context) error {
	inTurn(t.noteKill)
	t.swept.Store(true)
	t.killInit()
	defer t.awaitInit(ctx)
	var owns bool
	err := t.family.AwaitToKill(ctx, func() (err error) {
		owns, err = t.inCgroup(ctx, func(g *cgfs.Group) error { return t.killCgroup(ctx, g) })
		return err
	})
	if sys.OutOfDescriptors(err) || owns && err == nil && t.supervisor == nil && t.heldByKernel() && (isClosed(t.exited) || !alive(t.main)) {
		return err
	}
	if err := errs.Join(err, t.family.Kill(ctx)); err != nil {
		return err
	}
	if !owns {
		err = t.killCommands(ctx)
	}
	return errs.Join(err, t.endSupervisor(ctx))
}

// killCgroup empties the task's own cgroup.
func (t *kernelTask) killCgroup(ctx context.Context, g *cgfs.Group) error {
	// Most tasks are one process, and killing that spares listing each hierarchy. One that has
	// left the cgroup must live until its tree has been seen.
	inside := t.main != nil && !isClosed(t.exited) && t.heldByKernel() && g.HoldsAtTop(t.PID())
	if inside && (t.child != nil || g.Guard() == nil) && t.main.Signal(syscall.SIGKILL) == nil {
		t.exitsWithin(2 * time.Millisecond)
	}
	exited := isClosed(t.exited)
	// The cgroup is empty a moment before the main process is seen to end. Until then a
	// command may still be admitted.
	if err := emptyCgroup(ctx, g); err != nil || exited || !t.exitsWithin(20*time.Millisecond) {
		return err
	}
	return emptyCgroup(ctx, g)
}

func (t *kernelTask) exitsWithin(timeout time.Duration) bool {
	select {
	case <-t.exited:
		return true
	case <-time.After(timeout):
		return !alive(t.main) // watch may be waiting for a CPU
	}
}

func (t *kernelTask) endSupervisor(ctx context.Context) error {
	for alive(t.supervisor) {
		_ = t.supervisor.Signal(syscall.SIGCONT) // if this matters, the wait fails
		brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		err := t.supervisor.Wait(brief)
		cancel()
		if err == nil || errors.Is(err, fs.ErrClosed) {
			break
		}
		// It lives on while it has a child, so a scan must have missed one.
		if err := errs.Join(ctx.Err(), t.family.Kill(ctx)); err != nil {
			return fmt.Errorf("wait for supervisor %d: %w", t.supervisor.ID().PID, err)
		}
	}
	return nil
}

// listOrphans lists the session of a main process that has ended, before that is reaped: the
// session ID cannot be reused while its leader is a zombie. There is no second chance, so it
// waits for descriptors, unless the task is closed.
func (t *kernelTask) listOrphans() []proc.Stat {
	if t.record.Init != nil {
		return nil // the init adopts every orphan
	}
	left, _ := t.family.AwaitScan(t.open) // Stop scans again, and reports what fails
	if len(left) > 0 && t.beside != nil {
		_, _ = t.beside.family.AwaitScan(t.beside.open) // they are the task's too
	}
	return left
}
