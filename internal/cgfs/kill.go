package cgfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

const (
	// firstKillWait is how long a first SIGKILL gets before stronger means are used.
	firstKillWait = 20 * time.Millisecond
	// maxKillWait bounds the time between two rounds, and the wait for a
	// freeze, which a process in uninterruptible sleep can hold up for ever.
	maxKillWait = time.Second
	// frozenWait outlasts the brief freeze with which an ancestor is killed.
	frozenWait = 16 * firstKillWait
)

// Kill kills every process in the subtree, and returns once it is empty and
// thawed. It sends the signals even if ctx has ended, and waits for descriptors until
// then. It refuses what Guard refuses, and returns ErrGone only if the group was gone
// from the start.
func (g *Group) Kill(ctx context.Context) error {
	var before []int
	for wait := firstKillWait; ; wait = min(2*wait, maxKillWait) {
		first := wait == firstKillWait
		var pids []int
		var empty, thawed bool
		err := awaitStep(ctx, func() (err error) {
			if pids, empty, err = g.membersToKill(); err == nil && !empty && first {
				thawed, err = g.killQuickly(pids)
			}
			return err
		})
		if err == nil && !empty && !first && !shrank(before, pids) {
			err = g.killThoroughly(ctx, wait)
		}
		if first && errors.Is(err, ErrGone) && len(pids) == 0 {
			return err
		} else if err != nil {
			return IgnoreGone(err)
		}

		if before = pids; !empty {
			// What cannot be read is not empty, and the next round says why.
			empty, _ = sys.PollFor(ctx, wait, func() (bool, error) {
				populated, err := g.Populated()
				return !populated && IgnoreGone(err) == nil, nil
			})
		}
		switch {
		case empty && thawed:
			return nil
		case empty:
			return awaitStep(ctx, g.thawKilled)
		case ctx.Err() != nil:
			// Leave nothing running, though there is no time left to see it end.
			return errs.Join(g.survivors(ctx.Err()), IgnoreGone(g.killThoroughly(ctx, firstKillWait)))
		case wait >= frozenWait && g.frozenAbove():
			return g.survivors(nil)
		}
	}
}

// membersToKill returns the members that can be listed, and whether the group is empty. A part
// that cannot be read is an error only when no other part has a process left.
func (g *Group) membersToKill() (pids []int, empty bool, err error) {
	m, err := g.guard()
	if err == nil && Denied(m.unread) {
		if err = g.restoreAccess(); err == nil {
			m, err = g.guard()
		}
	}
	if err != nil || len(m.pids) > 0 {
		return m.pids, false, err
	}
	populated, err := g.populated()
	return nil, !populated, err
}

// restoreAccess undoes any chmod with which a task has locked the caller, who is the same
// user, out of an owned subtree. It changes what it can, since the next read tells.
func (g *Group) restoreAccess() error {
	if !g.Owned() {
		return nil
	}
	return OnlyShortage(g.eachCounted(func(top *Handle) error {
		return top.Walk(func(h *Handle) error {
			if d, ok := h.Raw.(interface{ restoreAccess() error }); ok {
				return h.Explain("list", "", d.restoreAccess())
			}
			return nil
		})
	}))
}

// shrank reports whether some processes have gone and none has come, as when
// many are dying. Both lists are sorted.
func shrank(before, now []int) bool {
	return len(now) < len(before) && includes(before, now)
}

// killByKernel uses cgroup.kill, and reports whether that reached every node.
func (g *Group) killByKernel() (all bool, err error) {
	all = true
	for n := range g.counted() {
		if !n.V2() {
			all = false
			continue
		}
		switch err := g.do(n, func(h *Handle) error { return h.Write("cgroup.kill", "1") }); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.EOPNOTSUPP), Denied(err):
			all = false // an old kernel, a threaded cgroup, or the top of a delegation
		case IgnoreGone(err) != nil:
			return false, err
		}
	}
	return all, nil
}

// killQuickly is enough for nearly every task, and spares it the freezer.
func (g *Group) killQuickly(pids []int) (thawed bool, err error) {
	if all, err := g.killByKernel(); all || err != nil {
		return false, err
	}
	if err = g.signal(pids, syscall.SIGKILL); sys.OutOfDescriptors(err) {
		return false, err
	}
	// On v1 a frozen process does not die until it is thawed.
	return true, errs.Join(err, g.thawKilled())
}

// killThoroughly also gets a fork loop, by freezing it, and a process whose main
// thread has ended, which cgroup.kill passes over.
func (g *Group) killThoroughly(ctx context.Context, wait time.Duration) error {
	var byKernel, froze bool
	freezer, hasFreezer := g.freezer()
	err := awaitStep(ctx, func() (err error) {
		if byKernel, err = g.killByKernel(); err != nil || byKernel || !hasFreezer {
			return err
		}
		err = g.do(freezer, func(h *Handle) error { return h.setFrozen(true) })
		froze = err == nil
		return OnlyShortage(err)
	})
	if err != nil {
		return err
	}
	if froze {
		// The error can be ignored: a partial freeze still slows the forks down.
		_, _ = sys.PollFor(context.WithoutCancel(ctx), wait, func() (frozen bool, err error) {
			err = g.stepOn(freezer, func(h *Handle) (err error) {
				frozen, err = h.frozen()
				return err
			})
			return frozen || ctx.Err() != nil && wait > firstKillWait, err
		})
	}
	if err = g.killListed(ctx, !froze && !byKernel); byKernel && errors.Is(err, syscall.EPERM) {
		err = nil // cgroup.kill has reached what we may not signal
	}
	if !froze {
		return errs.Join(err, awaitStep(ctx, g.thawKilled))
	}
	return errs.Join(err, Undo(func() error { return step(g.thawKilled) }))
}

// killListed signals the members. With chase it goes on to those that were forked
// meanwhile, until there are none: a fork loop that nothing holds grows back in any pause.
func (g *Group) killListed(ctx context.Context, chase bool) error {
	var signalled, fresh []int
	for {
		err := awaitStep(ctx, func() error {
			m, err := g.guard()
			if err != nil {
				return err
			}
			fresh = slices.DeleteFunc(slices.Clone(m.pids), func(pid int) bool { return listed(signalled, pid) })
			if err = g.signal(fresh, syscall.SIGKILL); err == nil {
				signalled = m.pids
			}
			return err
		})
		if err != nil || !chase || len(fresh) == 0 || ctx.Err() != nil {
			return IgnoreGone(err)
		}
	}
}

// thawKilled is ThawTree, but a descendant that cannot be thawed is no error. If that
// keeps a process alive, the kill reports the survivor.
func (g *Group) thawKilled() error {
	n, ok := g.freezer()
	if !ok {
		return nil
	}
	return IgnoreGone(g.do(n, func(top *Handle) (err error) {
		beneath := top.Walk(func(h *Handle) error {
			if h != top {
				return h.thaw()
			}
			err = h.thaw()
			return nil
		})
		return cmp.Or(err, OnlyShortage(beneath))
	}))
}

// frozenAbove reports whether an ancestor's v1 freezer is known to keep the members from dying.
func (g *Group) frozenAbove() bool {
	var above string
	if n, ok := g.freezer(); ok && !n.V2() {
		_ = g.stepOn(n, func(h *Handle) (err error) {
			above, err = h.Read("freezer.parent_freezing")
			return err
		})
	}
	return above == "1"
}

// survivors describes what a kill has given up on. The cause may be nil.
func (g *Group) survivors(cause error) error {
	if g.frozenAbove() || cause == nil {
		cause = errs.Join(fmt.Errorf("they die when an ancestor is thawed: %w", ErrFrozen), cause)
	}
	pids, err := g.Procs()
	if IgnoreGone(err) != nil {
		return fmt.Errorf("processes may still be there: %w", errs.Join(err, cause))
	}
	return fmt.Errorf("%d processes are still there: %w", len(pids), cause)
}
