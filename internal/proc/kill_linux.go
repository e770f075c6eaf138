package proc

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// Signal sends each signal to the members that a scan has found. It waits for descriptors.
func (f *Family) Signal(ctx context.Context, members []Stat, sigs ...syscall.Signal) (err error) {
	for _, sig := range sigs {
		for _, s := range members {
			if e := sys.AwaitDescriptors(ctx, func() error { return f.send(s, sig) }); !errors.Is(e, ErrGone) {
				err = cmp.Or(err, e)
			}
		}
	}
	return err
}

// AwaitScan is Scan, but waits for descriptors.
func (f *Family) AwaitScan(ctx context.Context) (members []Stat, err error) {
	err = sys.AwaitDescriptors(ctx, func() (err error) {
		members, err = f.Scan()
		return err
	})
	return members, err
}

func (f *Family) lockedPidfd(pid int) *FD {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pidfd(pid)
}

func (f *Family) send(s Stat, sig syscall.Signal) error {
	fd := f.lockedPidfd(s.PID)
	return inTurn(func() error {
		if fd != nil {
			if err := fd.Signal(sig); !errors.Is(err, os.ErrClosed) {
				return err
			}
		}
		if s.Hidden {
			return ErrGone // a hidden member that lives has an open pidfd
		}
		return s.ID().Signal(sig)
	})
}

// ended reports whether a member is known to have exited.
func (f *Family) ended(s Stat) (ended bool) {
	if fd := f.lockedPidfd(s.PID); fd != nil || s.Hidden {
		return fd == nil || !fd.Running()
	}
	turns.Do(func() {
		now, err := s.ID().Stat()
		ended = err == nil && !now.Alive() || unseen(err) // if it is hidden now, a scan will say so
	})
	return ended
}

// dropEnded returns the list from its first member that may still live.
func (f *Family) dropEnded(list []Stat) []Stat {
	for len(list) > 0 && f.ended(list[0]) {
		list = list[1:]
	}
	return list
}

// WaitEmpty returns once no member lives. It waits for descriptors too.
func (f *Family) WaitEmpty(ctx context.Context) error {
	const rescan = 100 * time.Millisecond // to see new children before they are orphans
	var members []Stat
	var scanned time.Time
	return sys.Poll(ctx, func() (bool, error) {
		if members = f.dropEnded(members); len(members) > 0 && time.Since(scanned) < rescan {
			return false, nil
		}
		var err error
		members, err = f.AwaitScan(ctx)
		scanned = time.Now()
		return len(members) == 0, err
	})
}

// BlindKillDelay is how long a kill waits for descriptors before it makes do without. It
// would rather look first, since a killed process no longer leads to its children.
const BlindKillDelay = 50 * time.Millisecond

// AwaitToKill is sys.AwaitDescriptors for a step towards killing the family. If it has to
// wait, it kills what needs no descriptor: the members from [Family.AddOpen], and the
// process groups that they lead.
func (f *Family) AwaitToKill(ctx context.Context, step func() error) error {
	began, killed := time.Now(), false
	return sys.AwaitDescriptors(ctx, func() error {
		err := step()
		if sys.OutOfDescriptors(err) && !killed && (ctx.Err() != nil || time.Since(began) > BlindKillDelay) {
			f.killOpen()
			killed = true
		}
		return err
	})
}

// killOpen ignores errors, which show again when there are descriptors.
func (f *Family) killOpen() {
	f.mu.Lock()
	defer f.mu.Unlock()
	own, _ := unix.Getsid(0)
	for pid, fd := range f.open {
		if sid, _ := unix.Getsid(pid); sid == pid && sid != own && fd.holdsPID() {
			_ = unix.Kill(-pid, unix.SIGKILL)
		}
		_ = fd.Signal(unix.SIGKILL)
	}
}

// Kill stops the members until no new one appears, kills them, and returns once they have
// exited. It waits for descriptors. Even if ctx ends, it leaves none of them merely stopped,
// unless the descriptors that it began with have been taken.
func (f *Family) Kill(ctx context.Context) error {
	for first := true; ; first = false {
		members, groups, failure := f.stop(ctx, first)
		if len(members) == 0 {
			return failure
		}
		// Children first: the kernel continues a stopped process group when
		// its parent dies.
		var killed []Stat
		for _, s := range slices.Backward(members) {
			err := f.sendToKill(ctx, s, unix.SIGKILL, failure)
			if err == nil {
				killed = append(killed, s)
				if groups[s.Group] == s.PID {
					_ = unix.Kill(-s.Group, unix.SIGKILL) // for any that were stopped, but not seen
				}
			} else if !errors.Is(err, ErrGone) {
				failure = cmp.Or(failure, err)
			}
		}
		if sys.OutOfDescriptors(failure) {
			return failure
		}
		if err := errs.Join(failure, f.awaitEnded(ctx, killed)); err != nil {
			return err
		}
	}
}

// sendToKill waits for descriptors, unless the kill has already waited in vain.
func (f *Family) sendToKill(ctx context.Context, s Stat, sig syscall.Signal, failure error) error {
	if sys.OutOfDescriptors(failure) {
		return f.send(s, sig)
	}
	return f.AwaitToKill(ctx, func() error { return f.send(s, sig) })
}

func (f *Family) awaitEnded(ctx context.Context, list []Stat) error {
	return sys.Poll(ctx, func() (bool, error) {
		list = f.dropEnded(list)
		return len(list) == 0, nil
	})
}

// stop returns every member that it sent SIGSTOP to, in the order it met them. It also
// returns the process groups that it stopped, each with the first member that it met there.
//
// The search for orphans costs the most, and has to be repeated once all are stopped. So
// with treeFirst, the first round does without.
func (f *Family) stop(ctx context.Context, treeFirst bool) (stopped []Stat, groups map[int]int, err error) {
	const maxRounds = 100 // against members that continue one another
	seen, groups := make(map[ID]bool), make(map[int]int)
	for round := range maxRounds {
		whole := round > 0 || !treeFirst || ctx.Err() != nil
		var members, fresh []Stat
		err = f.AwaitToKill(ctx, func() (err error) {
			members, err = f.scan(whole)
			return err
		})
		for _, s := range members {
			if seen[s.ID()] {
				continue
			}
			seen[s.ID()], stopped = true, append(stopped, s)
			// Another failure will show again, and be reported, with SIGKILL.
			switch sendErr := f.sendToKill(ctx, s, unix.SIGSTOP, err); {
			case sys.OutOfDescriptors(sendErr):
				err = sendErr
			case errors.Is(sendErr, ErrGone):
				fresh = append(fresh, s)
			case sendErr == nil:
				if fresh = append(fresh, s); groups[s.Group] == 0 && f.stopGroup(s) {
					groups[s.Group] = s.PID
				}
			}
		}
		if err != nil && !errors.Is(err, ErrHidden) || whole && (len(fresh) == 0 || ctx.Err() != nil) {
			break
		}
		awaitStopped(ctx, fresh)
	}
	return stopped, groups, err
}

// stopGroup stops the process group of a member that has just been stopped, and
// so keeps the number from reuse, if the whole session is the family's. No fork
// slips past that, whereas a chain of short-lived orphans can outrun any scan.
func (f *Family) stopGroup(member Stat) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	own, _ := unix.Getsid(0)
	return f.sessions[member.Session] && member.Session != own && member.Group > 1 && unix.Kill(-member.Group, unix.SIGSTOP) == nil
}

// awaitStopped gives forks that were under way the time to finish, so that the
// next scan sees their children.
func awaitStopped(ctx context.Context, list []Stat) {
	began := time.Now()
	_, _ = sys.PollFor(ctx, time.Second, func() (bool, error) { // the kill goes on regardless
		// A thread that sleeps in the kernel may be in the middle of a fork,
		// but may also never stop: it may be frozen, or its vfork child stopped.
		busy := "RSD"
		if time.Since(began) > 20*time.Millisecond {
			busy = "R"
		}
		turns.Do(func() {
			for len(list) > 0 && !anyThreadIn(list[0].PID, busy) {
				list = list[1:]
			}
		})
		return len(list) == 0, nil
	})
}

// anyThreadIn also says yes if it has no descriptor to look with.
func anyThreadIn(pid int, states string) bool {
	s, err := ReadStat(pid)
	if err != nil || s.Threads == 1 {
		return sys.OutOfDescriptors(err) || strings.IndexByte(states, s.State) >= 0
	}
	threads, err := Threads(pid) // none if it is gone
	return sys.OutOfDescriptors(err) || slices.ContainsFunc(threads, func(tid int) bool {
		data, err := ReadFile(dir(pid)+"/task/"+strconv.Itoa(tid)+"/stat", make([]byte, 0, 512))
		s, _ := ParseStat(data)
		return sys.OutOfDescriptors(err) || strings.IndexByte(states, s.State) >= 0
	})
}
