package procs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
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
	// The kernel counts an OOM kill before it sends the signal.
	kills := t.record.OOMKills(t.cgroup)
	if kills != 0 {
		if doomed, _ := proc.Doomed(t.PID()); doomed {
			return
		}
	}
	if t.killed.Store(true); kills > 0 {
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
	t.noteStop()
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
		if !errors.Is(err, ctx.Err()) {
			err = errs.Join(err, askErr, ctx.Err())
		}
		return unknownExit, err
	}
	t.monitor.Lift()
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
	var err error
	if all {
		_, err = t.signalAll(ctx, sig, syscall.SIGCONT)
	} else {
		err = t.signalMain(ctx, sig)
	}
	if t.await(ctx, t.exited) != nil {
		return err
	}
	if !all {
		empty, restErr := t.signalAll(ctx, sig, syscall.SIGCONT)
		if err = errs.Join(err, restErr); empty {
			return err
		}
	}
	if waitErr := t.waitEmpty(ctx); ctx.Err() == nil {
		return errs.Join(err, waitErr)
	}
	return err
}

// signalMain sends sig to the main process, and continues all.
func (t *Task) signalMain(ctx context.Context, sig syscall.Signal) error {
	if t.containment() == ByTree {
		// Meet the children before they are orphans. A failure shows again below.
		members, err := t.family.Scan()
		if sys.OutOfDescriptors(err) {
			brief, cancel := context.WithTimeout(ctx, proc.BlindKillDelay)
			members, err = t.family.AwaitScan(brief)
			cancel()
		}
		if err == nil && t.cgroup == nil {
			return errs.Join(ignoreGone(t.signal(sig)), t.family.Signal(ctx, members, syscall.SIGCONT))
		}
	}
	err := ignoreGone(t.signal(sig))
	_, continueErr := t.signalAll(ctx, syscall.SIGCONT)
	return errs.Join(err, continueErr)
}

// signalAll also thaws the task's own cgroup, and reports whether it found no process. If it
// has to wait for descriptors, the main process gets the signals at once, and again later.
func (t *Task) signalAll(ctx context.Context, sigs ...syscall.Signal) (empty bool, err error) {
	var refused []error
	inCgroup := func(g *cgfs.Group) error {
		if populated, err := g.Populated(); !populated && !errors.Is(err, fs.ErrPermission) {
			empty = err == nil
			return err
		}
		for ; len(sigs) > 0; sigs = sigs[1:] {
			err := g.Signal(sigs[0])
			if sys.OutOfDescriptors(err) {
				return err
			}
			refused = append(refused, ignoreGone(err))
		}
		return g.ThawTree()
	}
	var members []proc.Stat
	waited := false
	err = sys.AwaitDescriptors(ctx, func() error {
		owns, err := t.inCgroup(ctx, inCgroup)
		// If the grace ended before the cgroup could be looked at, the kill is next.
		if !owns && !sys.OutOfDescriptors(err) && (err == nil || ctx.Err() == nil) {
			var scanErr error
			members, scanErr = t.family.Scan()
			err = errs.Join(err, scanErr)
			empty = err == nil && len(members) == 0
		}
		if sys.OutOfDescriptors(err) && !waited {
			waited = true
			for _, sig := range sigs {
				refused = append(refused, ignoreGone(t.signal(sig)))
			}
		}
		return err
	})
	return empty, errs.Join(append(refused, err, t.family.Signal(ctx, members, sigs...))...)
}

func (t *Task) waitEmpty(ctx context.Context) error {
	var owns bool
	err := sys.AwaitDescriptors(ctx, func() (err error) {
		owns, err = t.ownsCgroup()
		return err
	})
	if owns {
		// A successor may fill the cgroup before this sees it empty.
		owned, lost := context.WithCancel(ctx)
		var watching sync.WaitGroup
		watching.Go(func() {
			defer lost()
			t.awaitSuccessor(owned)
		})
		err = t.cgroup.WaitEmpty(owned)
		owns = owned.Err() == nil
		lost()
		if watching.Wait(); owns || err == nil || ctx.Err() != nil {
			return err
		}
		err = nil
	}
	return errs.Join(err, t.family.WaitEmpty(ctx))
}

// awaitSuccessor returns when the cgroup is known to be another task's, or ctx ends.
func (t *Task) awaitSuccessor(ctx context.Context) {
	for tick := time.Tick(250 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if owns, err := t.ownsCgroup(); !owns && err == nil {
			return
		}
	}
}

// kill returns once the task's processes and its supervisor have exited.
func (t *Task) kill(ctx context.Context) error {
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
func (t *Task) killCgroup(ctx context.Context, g *cgfs.Group) error {
	// Most tasks are one process, and killing that spares listing each hierarchy. One that has
	// left the cgroup must live until its tree has been seen.
	if !isClosed(t.exited) && t.heldByKernel() && g.Holds(t.PID()) && (t.child != nil || g.Guard() == nil) && t.main != nil && t.main.Signal(syscall.SIGKILL) == nil {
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

func (t *Task) exitsWithin(timeout time.Duration) bool {
	select {
	case <-t.exited:
		return true
	case <-time.After(timeout):
		return !alive(t.main) // watch may be waiting for a CPU
	}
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

// meetOrphans lists the session of a main process that has ended, before that is reaped: the
// session ID cannot be reused while its leader is a zombie. There is no second chance, so it
// waits for descriptors, unless the task is let go.
func (t *Task) meetOrphans() []proc.Stat {
	if t.record.Init != nil {
		return nil // it has them
	}
	left, _ := t.family.AwaitScan(t.open) // Stop scans again, and reports what fails
	if len(left) > 0 && t.beside != nil {
		_, _ = t.beside.family.AwaitScan(t.beside.open) // they are the task's too
	}
	return left
}
