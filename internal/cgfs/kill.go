package cgfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// guard returns the members, unless they include what must never be frozen or killed.
func (hs handles) guard() ([]int, error) {
	for _, h := range hs {
		if h.Path == "/" {
			return nil, fmt.Errorf("%w: %s is the root", ErrProtected, h.Dir())
		}
	}
	pids, err := hs.procs()
	switch {
	case slices.Contains(pids, os.Getpid()):
		return nil, fmt.Errorf("%w: it holds the calling process", ErrProtected)
	case slices.Contains(pids, 1):
		return nil, fmt.Errorf("%w: it holds PID 1", ErrProtected)
	}
	return pids, err
}

// Guard returns ErrProtected if the group is the root, or holds the caller or PID 1.
func (g *Group) Guard() error {
	hs, err := g.openCounted()
	if err != nil {
		return err
	}
	defer hs.close()
	_, err = hs.guard()
	return err
}

const (
	// killPatience is how long a first SIGKILL gets before stronger means are used.
	killPatience = 20 * time.Millisecond
	// maxKillPatience bounds the time between two rounds, and the wait for a
	// freeze, which a process in uninterruptible sleep can hold up for ever.
	maxKillPatience = time.Second
	// frozenPatience outlasts the brief freeze with which an ancestor is killed.
	frozenPatience = 16 * killPatience
)

// Kill kills every process in the subtree, and returns once it is empty and
// thawed. It sends the signals even if ctx has ended. It refuses what Guard
// refuses, and returns ErrGone only if the group was gone from the start.
func (g *Group) Kill(ctx context.Context) error {
	hs, err := g.openCounted()
	if err != nil {
		return err
	}
	defer hs.close()
	if err := hs.kill(ctx); err != nil {
		return err
	}
	return hs.thawTree()
}

func (hs handles) kill(ctx context.Context) error {
	var before []int
	for patience := killPatience; ; patience = min(2*patience, maxKillPatience) {
		pids, err := hs.guard()
		if err != nil {
			return ignoreGone(err)
		}
		if len(pids) == 0 {
			if empty, err := hs.empty(); empty || err != nil {
				return err
			}
		}
		if patience == killPatience {
			err = hs.killQuickly(pids)
		} else if !dwindled(before, pids) {
			err = hs.killThoroughly(ctx, patience)
		}
		if before = pids; ignoreGone(err) != nil {
			return err
		}

		switch empty, err := sys.PollFor(ctx, patience, hs.empty); {
		case empty || err != nil && !errors.Is(err, ctx.Err()):
			return err
		case ctx.Err() != nil:
			// Leave nothing running, though there is no time left to see it end.
			return errs.Join(hs.survivors(ctx.Err()), ignoreGone(hs.killThoroughly(context.WithoutCancel(ctx), killPatience)))
		case patience >= frozenPatience && hs.frozenAbove():
			return hs.survivors(nil)
		}
	}
}

// dwindled reports whether some processes have gone and none has come, as when
// many are dying. Both lists are sorted.
func dwindled(before, now []int) bool {
	return len(now) < len(before) && includes(before, now)
}

// killByKernel uses cgroup.kill, and reports whether that reached every node.
func (hs handles) killByKernel() (all bool, err error) {
	all = true
	for _, h := range hs {
		if !h.V2() {
			all = false
			continue
		}
		switch err := h.Write("cgroup.kill", "1"); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.EOPNOTSUPP), Denied(err):
			all = false // an old kernel, a threaded cgroup, or the top of a delegation
		case err != nil:
			return false, err
		}
	}
	return all, nil
}

// killQuickly is enough for nearly every task, and spares it the freezer.
func (hs handles) killQuickly(pids []int) error {
	if all, err := hs.killByKernel(); all || err != nil {
		return err
	}
	// On v1 a frozen process does not die until it is thawed.
	return errs.Join(hs.signal(pids, syscall.SIGKILL), hs.thawTree())
}

// killThoroughly also gets a fork loop, by freezing it, and a process whose main
// thread has ended, which cgroup.kill passes over.
func (hs handles) killThoroughly(ctx context.Context, patience time.Duration) error {
	byKernel, err := hs.killByKernel()
	if err != nil {
		return err
	}
	if f := hs.freezer(); f != nil && !byKernel && f.setFrozen(true) == nil {
		_, _ = sys.PollFor(ctx, patience, f.frozen) // a partial freeze still slows the forks down
	}
	pids, err := hs.guard()
	if err == nil {
		if err = hs.signal(pids, syscall.SIGKILL); byKernel && errors.Is(err, syscall.EPERM) {
			err = nil // cgroup.kill has reached what we may not signal
		}
	}
	return errs.Join(ignoreGone(err), hs.thawTree())
}

// frozenAbove reports whether an ancestor's v1 freezer keeps the members from dying.
func (hs handles) frozenAbove() bool {
	f := hs.freezer()
	if f == nil || f.V2() {
		return false
	}
	above, _ := f.Read("freezer.parent_freezing")
	return above == "1"
}

// survivors describes what a kill has given up on. The cause may be nil.
func (hs handles) survivors(cause error) error {
	pids, _ := hs.procs()
	if hs.frozenAbove() || cause == nil {
		cause = errs.Join(fmt.Errorf("they die when an ancestor is thawed: %w", ErrFrozen), cause)
	}
	return fmt.Errorf("%d processes are still there: %w", len(pids), cause)
}
