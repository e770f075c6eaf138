package cgfs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// Signal sends sig once to every process in the subtree. It refuses what Guard
// refuses. A process that is forked meanwhile may be missed. If a part of the subtree
// cannot be read, the rest is signalled and the error says so.
func (g *Group) Signal(sig syscall.Signal) error {
	return step(func() error {
		m, err := g.guard()
		if err != nil {
			return err
		}
		return errs.Join(g.signal(m.pids, sig), m.unread)
	})
}

const (
	// maxPinned is how many processes a step holds open at once.
	maxPinned = 8
	// maxRelisted is the most processes for which a listing for each batch is cheaper
	// than asking each process where it is.
	maxRelisted = 4 * maxPinned
)

// signal sends sig to those of pids that are members. A listed process may end and leave
// its PID to a stranger, so each is pinned first, and signalled only if its PID is found
// to be a member's after that.
func (g *Group) signal(pids []int, sig syscall.Signal) error {
	s := signaller{group: g, sig: sig}
	if len(pids) > maxRelisted {
		var err error
		if pids, err = s.oneByOne(pids); err != nil {
			return IgnoreGone(err)
		}
	}
	for size := maxPinned; len(pids) > 0; {
		batch := pids[:min(size, len(pids))]
		if err := s.batch(batch); err == nil {
			pids = pids[len(batch):]
		} else if size = len(batch) / 2; size == 0 || !sys.OutOfDescriptors(err) {
			return IgnoreGone(err)
		}
	}
	return s.refused
}

type signaller struct {
	group *Group
	sig   syscall.Signal
	// refused is the first failure that concerns one process alone.
	refused error
}

// pin gives nil for a process that has ended or cannot be opened.
func (s *signaller) pin(pid int) (Process, error) {
	p, err := s.group.nodes[0].Hierarchy.FS.Pin(pid)
	if err == nil || errors.Is(err, syscall.ESRCH) {
		return p, nil
	}
	if err = fmt.Errorf("open process %d: %w", pid, err); sys.OutOfDescriptors(err) {
		return nil, err
	}
	s.refused = cmp.Or(s.refused, err)
	return nil, nil
}

func (s *signaller) send(pid int, p Process) {
	if err := p.Signal(s.sig); err != nil && !errors.Is(err, syscall.ESRCH) {
		s.refused = cmp.Or(s.refused, fmt.Errorf("signal process %d: %w", pid, err))
	}
}

// oneByOne signals the processes that /proc places in the group. It returns those that
// are still listed though /proc does not, such as one whose main thread has ended.
func (s *signaller) oneByOne(pids []int) (rest []int, err error) {
	for _, pid := range pids {
		p, err := s.pin(pid)
		if err != nil {
			return nil, err
		} else if p == nil {
			continue
		}
		if inside, _ := s.group.holds(pid); inside {
			s.send(pid, p)
		} else {
			rest = append(rest, pid)
		}
		p.Close()
	}
	if len(rest) <= maxPinned {
		return rest, nil
	}
	m, err := s.group.list()
	return slices.DeleteFunc(rest, func(pid int) bool { return !listed(m.pids, pid) }), err
}

// batch signals those of pids that a new listing has. If it fails, it has signalled none.
func (s *signaller) batch(pids []int) (err error) {
	var pinned [maxPinned]Process
	for i, pid := range pids {
		if pinned[i], err = s.pin(pid); err != nil {
			return err
		} else if pinned[i] != nil {
			defer pinned[i].Close()
		}
	}
	var m members
	err = s.group.eachCounted(func(h *Handle) error {
		if err := m.add(h); err != nil || !includes(m.pids, pids) {
			return err
		}
		return errStop // the other hierarchies need not be read
	})
	if err != nil && !errors.Is(err, errStop) {
		return err
	}
	for i, pid := range pids {
		if pinned[i] != nil && listed(m.pids, pid) {
			s.send(pid, pinned[i])
		}
	}
	return nil
}

func listed(sorted []int, pid int) bool {
	_, found := slices.BinarySearch(sorted, pid)
	return found
}

func includes(sorted, pids []int) bool {
	return !slices.ContainsFunc(pids, func(pid int) bool { return !listed(sorted, pid) })
}
