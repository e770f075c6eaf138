package cgfs

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
)

// Signal sends sig once to every process in the subtree. It refuses what Guard
// refuses. A process that is forked meanwhile may be missed.
func (g *Group) Signal(sig syscall.Signal) error {
	hs, err := g.openCounted()
	if err != nil {
		return err
	}
	defer hs.close()
	pids, err := hs.guard()
	if err != nil {
		return err
	}
	return hs.signal(pids, sig)
}

// minPinBatch is how many descriptors signalling may always hold at once.
const minPinBatch = 256

// signal sends sig to those of pids that are members. A listed process may end
// and leave its PID to a stranger, so each is pinned first, and signalled only
// if its PID is listed again after that.
func (hs handles) signal(pids []int, sig syscall.Signal) error {
	batch := minPinBatch
	if len(pids) > batch {
		batch = max(batch, fileLimit()/16) // every batch costs a listing
	}
	var refused error
	for len(pids) > 0 {
		pinned, err := pin(hs[0].Hierarchy.FS, pids[:min(len(pids), batch)])
		if err != nil {
			refused = err
		}
		members, listErr := hs.procsIncluding(pids[:len(pinned)])
		for i, p := range pinned {
			if p == nil {
				continue
			}
			if listed(members, pids[i]) {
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

// pin pins the first of pids, or all if descriptors do not run out. It gives nil
// for one that has ended or that it cannot open.
func pin(fsys FS, pids []int) (pinned []Process, refused error) {
	for _, pid := range pids {
		p, err := fsys.Pin(pid)
		if errors.Is(err, syscall.EMFILE) && len(pinned) > 1 {
			// Give one descriptor back, for the listing.
			if last := pinned[len(pinned)-1]; last != nil {
				last.Close()
			}
			return pinned[:len(pinned)-1], refused
		}
		if err != nil && !errors.Is(err, syscall.ESRCH) {
			refused = fmt.Errorf("open process %d: %w", pid, err)
		}
		pinned = append(pinned, p)
	}
	return pinned, refused
}

// procsIncluding is procs, but stops at the first node if that has all of wanted.
func (hs handles) procsIncluding(wanted []int) ([]int, error) {
	if len(hs) > 1 {
		if first, err := hs[:1].procs(); err == nil && includes(first, wanted) {
			return first, nil
		}
	}
	return hs.procs()
}

func listed(sorted []int, pid int) bool {
	_, found := slices.BinarySearch(sorted, pid)
	return found
}

func includes(sorted, pids []int) bool {
	return !slices.ContainsFunc(pids, func(pid int) bool { return !listed(sorted, pid) })
}
