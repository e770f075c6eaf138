package cgfs

import (
	"cmp"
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

// members is a list of processes.
type members struct {
	pids []int // sorted
	// unread says why a part of the subtree is missing from pids, if one is.
	unread error
}

// add adds the processes of a subtree. It fails only if that is gone or descriptors run out.
func (m *members) add(top *Handle) error {
	err := top.Walk(func(h *Handle) error {
		pids, _, err := h.OwnProcs()
		m.pids = append(m.pids, pids...)
		return err
	})
	slices.Sort(m.pids)
	m.pids = slices.Compact(m.pids)
	if errors.Is(err, ErrGone) || sys.OutOfDescriptors(err) {
		return err
	}
	m.unread = cmp.Or(m.unread, err)
	return nil
}

func (g *Group) list() (m members, err error) {
	err = g.eachCounted(m.add)
	return m, err
}

func (g *Group) populated() (bool, error) {
	err := g.eachCounted(func(top *Handle) error {
		if top.V2() && !top.IsRoot() {
			n, err := top.Key("cgroup.events", "populated")
			if n != 0 {
				return errStop
			}
			return err
		}
		return stopAtProcess(top)
	})
	if errors.Is(err, errStop) {
		return true, nil
	}
	return false, err
}

// stopAtProcess returns errStop if a cgroup of the subtree lists a process.
func stopAtProcess(top *Handle) error {
	return top.Walk(func(h *Handle) error {
		pids, hidden, err := h.OwnProcs()
		if len(pids) > 0 || hidden {
			return errStop
		}
		return err
	})
}

// Procs returns the sorted processes of the whole subtree.
func (g *Group) Procs() (pids []int, err error) {
	err = step(func() error {
		m, err := g.list()
		if err = cmp.Or(err, m.unread); err == nil {
			pids = m.pids
		}
		return err
	})
	return pids, err
}

// Populated reports whether a live process is anywhere in the subtree. With an error,
// false means that it is not known.
func (g *Group) Populated() (populated bool, err error) {
	err = step(func() error {
		populated, err = g.populated()
		return err
	})
	return populated, err
}

// census is Populated, and also reports whether the group counts a process but lists none.
// Recent kernels count one until it has left its CPU for good, which can be after it was reaped.
func (g *Group) census() (populated, lingering bool, err error) {
	err = step(func() error {
		populated, err = g.populated()
		lingering = populated && g.eachCounted(stopAtProcess) == nil
		return err
	})
	return populated, lingering, err
}

// lingerTimeout is how long Occupied waits for a process that is counted but not listed.
const lingerTimeout = time.Second

// Occupied is Populated for a caller that acts on the first answer. It gives a process that
// has ended some time to leave the count.
func (g *Group) Occupied(ctx context.Context) (bool, error) {
	var populated, lingering bool
	_, err := sys.PollFor(ctx, lingerTimeout, func() (_ bool, err error) {
		populated, lingering, err = g.census()
		return !lingering, err
	})
	return populated && err == nil, err
}

// pollFirst is how long WaitEmpty polls before it asks for notifications, which
// the kernel holds back for 10 ms anyway.
const pollFirst = 50 * time.Millisecond

// WaitEmpty returns nil once the subtree holds no live process, or is removed. It waits
// for descriptors too.
func (g *Group) WaitEmpty(ctx context.Context) error {
	empty := func() (bool, error) {
		var populated bool
		err := awaitStep(ctx, func() (err error) {
			populated, err = g.populated()
			return err
		})
		return !populated, IgnoreGone(err)
	}
	if nodes := g.Nodes(); len(nodes) != 1 || !nodes[0].V2() {
		return sys.Poll(ctx, empty) // v1 announces nothing
	}
	if ok, err := sys.PollFor(ctx, pollFirst, empty); ok || err != nil {
		return err
	}

	wake := sys.NewWaker()
	var stop func()
	err := step(func() (err error) {
		stop, err = g.nodes[0].OnChange("cgroup.events", wake.Wake)
		return err
	})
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
