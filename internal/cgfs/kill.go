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

// Signal sends sig once to every process in the subtree but those in except. It
// refuses what Guard refuses. A process that is forked meanwhile may be missed.
func (g *Group) Signal(sig syscall.Signal, except ...int) error {
	hs, err := g.openCounted()
	if err != nil {
		return err
	}
	defer hs.close()
	pids, err := hs.guard()
	if err != nil {
		return err
	}
	return hs.signal(slices.DeleteFunc(pids, func(pid int) bool { return slices.Contains(except, pid) }), sig)
}

// pinBatch bounds the descriptors that signalling holds at once.
const pinBatch = 256

// signal sends sig to those of pids that are members. A listed process may end
// and leave its PID to a stranger, so each is pinned first, and signalled only
// if its PID is listed again after that.
func (hs handles) signal(pids []int, sig syscall.Signal) error {
	var refused error
	for len(pids) > 0 {
		pinned := make([]Process, 0, min(len(pids), pinBatch))
		for _, pid := range pids[:cap(pinned)] {
			p, err := hs[0].Hierarchy.FS.Pin(pid)
			if errors.Is(err, syscall.EMFILE) && len(pinned) > 1 {
				// Give one descriptor back, for the listing.
				if last := pinned[len(pinned)-1]; last != nil {
					last.Close()
				}
				pinned = pinned[:len(pinned)-1]
				break
			}
			if err != nil && !errors.Is(err, syscall.ESRCH) {
				refused = fmt.Errorf("open process %d: %w", pid, err)
			}
			pinned = append(pinned, p)
		}
		members, listErr := hs.procs()
		for i, p := range pinned {
			if p == nil {
				continue
			}
			if _, member := slices.BinarySearch(members, pids[i]); member {
				if err := p.Signal(sig); err != nil && !errors.Is(err, syscall.ESRCH) {
					refused = fmt.Errorf("signal process %d: %w", pids[i], err)
				}
			}
			p.Close()
		}
		if listErr != nil {
			return ignoreGone(listErr)
		}
		pids = pids[len(pinned):]
	}
	return refused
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
		} else {
			err = hs.killThoroughly(ctx, patience)
		}
		if ignoreGone(err) != nil {
			return err
		}

		round, cancel := context.WithTimeout(ctx, patience)
		err = Poll(round, hs.empty)
		cancel()
		switch {
		case err == nil || !errors.Is(err, round.Err()):
			return err
		case ctx.Err() != nil:
			// Leave nothing running, though there is no time left to see it end.
			return Join(hs.survivors(ctx.Err()), ignoreGone(hs.killThoroughly(context.WithoutCancel(ctx), killPatience)))
		case patience >= frozenPatience && hs.frozenAbove():
			return hs.survivors(nil)
		}
	}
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
	return Join(hs.signal(pids, syscall.SIGKILL), hs.thawTree())
}

// killThoroughly also gets a fork loop, by freezing it, and a process whose main
// thread has ended, which cgroup.kill passes over.
func (hs handles) killThoroughly(ctx context.Context, patience time.Duration) error {
	byKernel, err := hs.killByKernel()
	if err != nil {
		return err
	}
	if f := hs.freezer(); f != nil && !byKernel && f.setFrozen(true) == nil {
		brief, cancel := context.WithTimeout(ctx, patience)
		_ = Poll(brief, f.frozen) // a partial freeze still slows the forks down
		cancel()
	}
	pids, err := hs.guard()
	if err == nil {
		if err = hs.signal(pids, syscall.SIGKILL); byKernel && errors.Is(err, syscall.EPERM) {
			err = nil // cgroup.kill has reached what we may not signal
		}
	}
	return Join(ignoreGone(err), hs.thawTree())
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
		cause = Join(fmt.Errorf("they die when an ancestor is thawed: %w", ErrFrozen), cause)
	}
	return fmt.Errorf("%d processes are still there: %w", len(pids), cause)
}
