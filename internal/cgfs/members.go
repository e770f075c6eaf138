package cgfs

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/corral/corral/internal/sys"
)

// OwnProcs returns the processes in the cgroup itself, in no order. Hidden is
// true if it also holds some from outside the caller's PID namespace.
func (h *Handle) OwnProcs() (pids []int, hidden bool, err error) {
	file := "cgroup.procs"
	data, err := h.ReadInto(file, nil)
	threaded := errors.Is(err, syscall.EOPNOTSUPP)
	if threaded {
		file = "cgroup.threads"
		data, err = h.ReadInto(file, nil)
	}
	if err != nil {
		return nil, false, err
	}
	for line := range Pairs(data) {
		id, ok := ParseUint(line)
		switch {
		case !ok || id > math.MaxInt32:
			return nil, false, fmt.Errorf("read %s/%s: %q is not a process ID", h.Dir(), file, line)
		case id == 0:
			hidden = true
		case !threaded:
			pids = append(pids, int(id))
		default:
			pid, err := h.Hierarchy.FS.ProcessOf(int(id))
			if err == nil {
				pids = append(pids, pid)
			} else if !errors.Is(err, syscall.ESRCH) {
				return nil, false, fmt.Errorf("find the process of thread %d in %s: %w", id, h.Dir(), err)
			}
		}
	}
	return pids, hidden, nil
}

// each calls f for every handle, and returns ErrGone only if all are gone.
func (hs handles) each(f func(*Handle) error) error {
	result := ErrGone
	for _, h := range hs {
		if err := f(h); err == nil {
			result = nil
		} else if ignoreGone(err) != nil {
			return err
		}
	}
	return result
}

// procs returns the sorted processes of the subtrees.
func (hs handles) procs() ([]int, error) {
	var all []int
	err := hs.each(func(top *Handle) error {
		return top.Walk(func(h *Handle) error {
			pids, _, err := h.OwnProcs()
			all = append(all, pids...)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// errFound ends a walk early.
var errFound = errors.New("found")

func (hs handles) populated() (bool, error) {
	err := hs.each(func(top *Handle) error {
		if top.V2() && !top.IsRoot() {
			n, err := top.Key("cgroup.events", "populated")
			if n != 0 {
				return errFound
			}
			return err
		}
		return top.Walk(func(h *Handle) error {
			pids, hidden, err := h.OwnProcs()
			if len(pids) > 0 || hidden {
				return errFound
			}
			return err
		})
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}

// empty is a condition for Poll. A removed group is empty.
func (hs handles) empty() (bool, error) {
	populated, err := hs.populated()
	return !populated, ignoreGone(err)
}

// Procs returns the sorted processes of the whole subtree.
func (g *Group) Procs() ([]int, error) {
	hs, err := g.openCounted()
	if err != nil {
		return nil, err
	}
	defer hs.close()
	return hs.procs()
}

// Populated reports whether a live process is anywhere in the subtree.
func (g *Group) Populated() (bool, error) {
	hs, err := g.openCounted()
	if err != nil {
		return false, err
	}
	defer hs.close()
	return hs.populated()
}

// pollFirst is how long WaitEmpty polls before it asks for notifications, which
// the kernel holds back for 10 ms anyway.
const pollFirst = 50 * time.Millisecond

// WaitEmpty returns nil once the subtree holds no live process, or is removed.
func (g *Group) WaitEmpty(ctx context.Context) error {
	empty := func() (bool, error) {
		populated, err := g.Populated()
		return !populated, ignoreGone(err)
	}
	if nodes := g.Nodes(); len(nodes) != 1 || !nodes[0].V2() {
		return sys.Poll(ctx, empty) // v1 announces nothing
	}
	if ok, err := sys.PollFor(ctx, pollFirst, empty); ok || err != nil {
		return err
	}

	wake := sys.NewWaker()
	stop, err := g.nodes[0].OnChange("cgroup.events", wake.Wake)
	if err != nil {
		return sys.Poll(ctx, empty)
	}
	defer stop()
	for {
		if ok, err := empty(); ok || err != nil {
			return err
		}
		select {
		case <-wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// OnChange is [Dir.OnChange] for a node. Subscribe first, then read the state.
func (n Node) OnChange(file string, wake func()) (stop func(), err error) {
	err = n.Do(func(h *Handle) error {
		stop, err = h.Raw.OnChange(file, wake)
		return h.Explain("watch", file, err)
	})
	return stop, err
}
