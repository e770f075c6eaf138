package procs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/taskstate"
)

// overtime is how long killing may go on after the caller's context has ended.
const overtime = 10 * time.Second

// flushTimeout is how long Stop waits for a writer once the task has ended.
const flushTimeout = 3 * time.Second

// withOvertime returns a context that ends some time after ctx does.
func withOvertime(ctx context.Context, extra time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-longer.Done():
		case <-time.After(extra):
			cancel()
		}
	})
	return longer, func() { stop(); cancel() }
}

func checkSignal(sig os.Signal) (syscall.Signal, error) {
	n, ok := sig.(syscall.Signal)
	if !ok || n < 0 || n > sigRTMax() {
		return 0, invalid("%v is no signal", sig)
	}
	return n, nil
}

func (t *Task) signal(sig os.Signal) error {
	n, err := checkSignal(sig)
	if err != nil {
		return err
	}
	if err := t.checkRunning(); err != nil {
		return err
	}
	if n == syscall.SIGKILL {
		t.noteKill()
	}
	if err = t.main.Signal(n); errors.Is(err, fs.ErrClosed) && t.check() == nil {
		return ErrGone // it has just been reaped
	}
	return err
}

// noteKill keeps the coming SIGKILL from being blamed on memory, here and in
// any other process that sees the exit, unless another came first.
func (t *Task) noteKill() {
	if t.cgroup == nil || t.record.Cgroup.OOMKills == taskstate.Unknown || !alive(t.main) {
		return
	}
	if doomed, _ := proc.Doomed(t.PID()); doomed {
		return
	}
	t.killed.Store(true)
	if t.record.OOMKills(t.cgroup) > 0 {
		_ = taskstate.MarkKilled(t.cgroup, t.record.ID) // no reason to spare the task
	}
}

// inCgroup runs f, and reports true, if the cgroup is still this task's. No
// successor can start meanwhile.
func (t *Task) inCgroup(ctx context.Context, f func(*cgfs.Group) error) (bool, error) {
	if t.cgroup == nil || !t.record.Cgroup.Exclusive {
		return false, nil
	}
	// A start marks the cgroup as soon as it has the lock. So if the lock stays
	// taken for long and the mark is still this task's, no start is what holds it.
	hold, err := t.cgroup.Hold(ctx, lockTimeout)
	if err != nil {
		return false, ignoreGone(err)
	}
	defer hold.Release()
	if err := ctx.Err(); err != nil && !hold.Locked {
		return false, err // too short a wait to tell
	}
	if owns, err := t.hasMark(hold.Group); !owns {
		return false, err
	}
	return true, ignoreGone(f(hold.Group))
}

func (t *Task) stop(ctx context.Context, sig os.Signal, grace time.Duration, o stopOptions) (Exit, error) {
	n, err := checkSignal(sig)
	if err = errs.Join(errs.NeedContext(ctx), err); err != nil {
		return unknownExit, err
	}
	var askErr error
	if n != syscall.SIGKILL && ctx.Err() == nil {
		graceCtx, cancel := context.WithTimeout(ctx, grace)
		askErr = t.ask(graceCtx, n, o.all)
		cancel()
	}
	if err := t.check(); err != nil {
		return unknownExit, err // it was let go meanwhile, and is to run on
	}
	killCtx, cancel := withOvertime(ctx, overtime)
	defer cancel()
	if err := t.kill(killCtx); err != nil {
		return unknownExit, errs.Join(err, askErr, ctx.Err())
	}
	if err := t.await(killCtx, t.judged); err != nil {
		return unknownExit, errs.Join(err, ctx.Err())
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

// await waits for a stage of watch.
func (t *Task) await(ctx context.Context, stage <-chan struct{}) error {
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

// ask is the graceful part of Stop. Its errors matter only if killing fails too.
// A signal that cannot be sent does not shorten the others' grace.
func (t *Task) ask(ctx context.Context, sig syscall.Signal, all bool) error {
	var failures []error
	if all {
		failures = append(failures, t.signalAll(ctx, sig, syscall.SIGCONT))
	} else {
		if t.containment() == ByTree {
			_, _ = t.family.Scan() // to know the children before they are orphans
		}
		failures = append(failures, ignoreGone(t.signal(sig)), t.signalAll(ctx, syscall.SIGCONT))
	}
	if t.await(ctx, t.exited) != nil {
		return errs.Join(failures...)
	}
	if !all {
		failures = append(failures, t.signalAll(ctx, sig, syscall.SIGCONT))
	}
	if err := t.waitEmpty(ctx); ctx.Err() == nil {
		failures = append(failures, err)
	}
	return errs.Join(failures...)
}

// signalAll also thaws the task's own cgroup.
func (t *Task) signalAll(ctx context.Context, sigs ...syscall.Signal) error {
	owns, err := t.inCgroup(ctx, func(g *cgfs.Group) error {
		if populated, err := g.Populated(); !populated {
			return err
		}
		var failures []error
		for _, sig := range sigs {
			failures = append(failures, g.Signal(sig))
		}
		return errs.Join(append(failures, g.ThawTree())...)
	})
	if owns {
		return err
	}
	return errs.Join(err, t.family.Signal(sigs...))
}

func (t *Task) waitEmpty(ctx context.Context) error {
	for {
		if owns, err := t.ownsCgroup(); !owns {
			return errs.Join(err, t.family.WaitEmpty(ctx))
		}
		// A successor may fill the cgroup before this sees it empty.
		slice, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
		err := t.cgroup.WaitEmpty(slice)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

// kill returns once the task's processes and its supervisor have exited.
func (t *Task) kill(ctx context.Context) error {
	t.noteKill()
	t.swept.Store(true)
	owns, err := t.inCgroup(ctx, func(g *cgfs.Group) error { return emptyCgroup(ctx, g) })
	if owns && err == nil && t.supervisor == nil && t.heldByKernel() {
		// The cgroup is empty a moment before the main process is seen to end.
		// If that takes longer, it has left the cgroup.
		brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		if t.await(brief, t.exited) == nil {
			return nil
		}
	}
	if err := errs.Join(err, t.family.Kill(ctx)); err != nil || t.supervisor == nil {
		return err
	}
	return t.endSupervisor(ctx)
}

func (t *Task) endSupervisor(ctx context.Context) error {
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
