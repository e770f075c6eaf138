package procs

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
)

// ask is the graceful part of Stop. Its errors matter only if killing fails too.
// A signal that cannot be sent does not shorten the others' grace.
func (t *kernelTask) ask(ctx context.Context, sig syscall.Signal, all bool) error {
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

// signalMain sends sig to the main process, and SIGCONT to all of the task's.
func (t *kernelTask) signalMain(ctx context.Context, sig syscall.Signal) error {
	if t.containment() == ByTree {
		// List the children while their parent still leads to them. A failure shows again below.
		members, err := t.family.Scan()
		if sys.OutOfDescriptors(err) {
			brief, cancel := context.WithTimeout(ctx, proc.BlindKillDelay)
			members, err = t.family.AwaitScan(brief)
			cancel()
		}
		if err == nil && t.cgroup == nil {
			return errs.Join(ignoreGone(t.Signal(sig)), t.family.Signal(ctx, members, syscall.SIGCONT))
		}
	}
	err := ignoreGone(t.Signal(sig))
	_, continueErr := t.signalAll(ctx, syscall.SIGCONT)
	return errs.Join(err, continueErr)
}

// signalAll also thaws the task's own cgroup, and reports whether it found no process. If it
// has to wait for descriptors, the main process gets the signals at once, and again later.
func (t *kernelTask) signalAll(ctx context.Context, sigs ...syscall.Signal) (empty bool, err error) {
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
				refused = append(refused, ignoreGone(t.Signal(sig)))
			}
		}
		return err
	})
	return empty, errs.Join(append(refused, err, t.family.Signal(ctx, members, sigs...))...)
}

func (t *kernelTask) waitEmpty(ctx context.Context) error {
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
func (t *kernelTask) awaitSuccessor(ctx context.Context) {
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
