package proc

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
)

// A Family follows processes and their offspring without a cgroup. It remembers
// whom it has seen, so that they stay members when their parents die, and finds
// other orphans by the sessions that members created. It misses an orphan that
// left those sessions before it was ever seen.
//
// Its calls need two descriptors, and hold none while they wait. The exception is a member
// that /proc hides: only a pidfd can tell that from a later holder of its PID, so one is kept
// until the member ends, or until [Family.Release].
//
// The zero Family is empty. Its methods are safe for concurrent use.
type Family struct {
	mu        sync.Mutex
	members   map[int]ID
	sessions  map[int]bool
	subreaper ID
	init      ID

	open      map[int]*FD // see AddOpen
	hidden    map[int]*FD
	metHidden bool // so there may be others, which no listing shows
	released  bool
}

// turns are for all that a Family does with descriptors.
var turns = sys.NewTurns(4)

func inTurn(f func() error) (err error) {
	turns.Do(func() { err = f() })
	return err
}

func put[V any](m *map[int]V, pid int, value V) {
	if *m == nil {
		*m = make(map[int]V)
	}
	(*m)[pid] = value
}

// Add makes a process a member, and reports whether it is a new one.
func (f *Family) Add(id ID) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	old, known := f.members[id.PID]
	if known && old.Start >= id.Start && old.Boot == id.Boot {
		return false // the same, or a later holder of the PID
	}
	put(&f.members, id.PID, id)
	return true
}

// AddOpen is Add for a process that the caller has open, and may close at any time. Until
// then, the process can be signalled and waited for with no descriptor free.
func (f *Family) AddOpen(fd *FD) {
	f.mu.Lock()
	defer f.mu.Unlock()
	put(&f.members, fd.id.PID, fd.id)
	put(&f.open, fd.id.PID, fd)
}

// Forget undoes Add or AddOpen for a process that has ended.
func (f *Family) Forget(id ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.members[id.PID] == id {
		delete(f.members, id.PID)
	}
	if fd := f.open[id.PID]; fd != nil && fd.id == id {
		delete(f.open, id.PID)
	}
}

// SetSubreaper names a subreaper whose descendants are members, though it is none.
func (f *Family) SetSubreaper(id ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.subreaper = id
}

// SetInit names the init of the PID namespace that holds the members. Its descendants are
// members, though it is none.
func (f *Family) SetInit(id ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.init = id
}

// Release closes the pidfds of hidden members. Later scans keep none.
func (f *Family) Release() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.released = true
	f.closeHidden()
}

// closeHidden closes the pidfds that are no longer needed.
func (f *Family) closeHidden() {
	maps.DeleteFunc(f.hidden, func(pid int, fd *FD) bool {
		exited := fd.Exited()
		if exited && f.members[pid].Start == 0 {
			delete(f.members, pid) // nothing else identifies it
		}
		done := f.released || exited
		if done {
			fd.Close()
		}
		return done
	})
}

// pidfd returns the open pidfd of a member that has not been reaped, or nil.
func (f *Family) pidfd(pid int) *FD {
	for _, fd := range [...]*FD{f.open[pid], f.hidden[pid]} {
		if fd != nil && fd.holdsPID() {
			return fd
		}
	}
	return nil
}

// Scan lists the living members. It refuses a family that holds the caller.
//
// With ErrHidden the list is good, but lacks a process that may or may not be a member.
func (f *Family) Scan() ([]Stat, error) { return f.scan(true) }

// scan may leave out the orphans that it has not met, unless whole is set.
func (f *Family) scan(whole bool) ([]Stat, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.closeHidden()
	var all []Stat
	var doubtful []ID
	if err := inTurn(func() (err error) {
		if all, doubtful, err = f.roots(); err == nil {
			all, err = f.walk(all)
		}
		return err
	}); err != nil {
		return nil, err
	}
	adopts := len(all) > 0 && all[0].PID == f.subreaper.PID && all[0].Start == f.subreaper.Start
	if adopts {
		adopts = !all[0].Exiting()
		all = all[1:]
	}
	// The kernel gives an init every orphan of its namespace, and kills them when it ends.
	all = slices.DeleteFunc(all, func(s Stat) bool { return s.PID == f.init.PID && s.Start == f.init.Start })
	// The caller could be beneath an orphan, unless the family is beneath the caller.
	self := os.Getpid()
	if f.updateSessions(all); f.init.PID == 0 && (whole || !allBeneath(self, all)) {
		orphans, err := f.orphans(all, adopts)
		if err != nil {
			return nil, err
		}
		all = append(all, orphans...)
	}

	members := make(map[int]ID, len(all))
	for _, s := range all {
		if s.PID == self {
			return nil, fmt.Errorf("the process tree holds the caller: %w", fs.ErrInvalid)
		}
		id, known := f.members[s.PID] // may be more exact
		if !known || id.Start != s.Start {
			id = s.ID()
		}
		members[s.PID] = id
	}
	var err error
	for _, id := range doubtful {
		if _, found := members[id.PID]; !found {
			members[id.PID], err = id, hiddenError(id.PID)
		}
	}
	f.members = members
	return slices.DeleteFunc(all, func(s Stat) bool { return !s.Alive() }), err
}

// roots returns the subreaper, the init and the known members, as far as they still exist. A member is
// doubtful if its PID is that of a hidden process which cannot be identified.
func (f *Family) roots() (roots []Stat, doubtful []ID, err error) {
	for _, id := range []ID{f.subreaper, f.init} {
		if id.PID == 0 {
			continue
		}
		if s, err := id.exactStat(); err == nil {
			roots = append(roots, s)
		} else if !unseen(err) {
			return nil, nil, err
		}
	}
	for _, id := range f.members {
		s, err := f.describe(id)
		switch {
		case err == nil:
			roots = append(roots, s)
		case errors.Is(err, ErrHidden):
			if unix.Kill(id.PID, 0) == nil && !isZombie(id.PID) { // else it is another user's, or harmless
				f.metHidden, doubtful = true, append(doubtful, id)
			}
		case !errors.Is(err, ErrGone):
			return nil, nil, err
		}
	}
	return roots, doubtful, nil
}

// describe returns the state of a known member.
func (f *Family) describe(id ID) (Stat, error) {
	if fd := cmp.Or(f.hidden[id.PID], f.open[id.PID]); fd != nil {
		if s, err := Describe(id.PID); fd.holdsPID() {
			if s.Hidden {
				s.Start = id.Start
			}
			return s, err
		}
	}
	s, err := id.exactStat()
	if !errors.Is(err, ErrHidden) {
		return s, err
	}
	fd, err := Open(id)
	if err != nil {
		return s, err
	}
	f.keepHidden(fd)
	return f.describe(id)
}

func (f *Family) keepHidden(fd *FD) {
	if old := f.hidden[fd.id.PID]; old != nil {
		old.Close()
	}
	put(&f.hidden, fd.id.PID, fd)
}

// exactStat is Stat, with the inode checked too if it is known.
func (id ID) exactStat() (Stat, error) {
	if id.Inode == 0 {
		return id.Stat()
	}
	fd, s, err := id.open()
	if err != nil {
		return s, err
	}
	if unix.Close(fd); s.Hidden {
		return s, hiddenError(id.PID)
	}
	return s, nil
}

// walk is Walk, and opens the hidden processes that it meets.
func (f *Family) walk(roots []Stat) ([]Stat, error) {
	all, err := Walk(roots)
	for i := 0; i < len(all) && err == nil; i++ {
		if !all[i].Hidden {
			continue
		}
		f.metHidden = true
		fd := f.pidfd(all[i].PID)
		if fd == nil {
			fd, err = f.openHidden(all[i], all)
		}
		if errors.Is(err, ErrGone) {
			all, i, err = slices.Delete(all, i, i+1), i-1, nil
		} else if err == nil && fd.Exited() {
			all[i].State = 'Z'
		}
	}
	return all, err
}

// openHidden checks, once the process is open, that it is still where it was found: in one
// of the family's sessions, or else beneath its parent.
func (f *Family) openHidden(s Stat, all []Stat) (fd *FD, err error) {
	if i := slices.IndexFunc(all, func(p Stat) bool { return p.PID == s.Parent }); i >= 0 && !f.sessions[s.Session] {
		if fd, err = OpenHiddenChild(all[i].ID(), s.ID()); errors.Is(err, ErrHidden) {
			err = ErrGone // its parent has become hidden too
		}
	} else {
		var number int
		if number, err = pidfdOpen(s.PID); err != nil {
			return nil, err
		}
		if sid, _ := unix.Getsid(s.PID); !f.sessions[sid] {
			unix.Close(number)
			return nil, ErrGone
		}
		fd = NewFD(number, s.ID())
	}
	if err == nil {
		f.keepHidden(fd)
	}
	return fd, err
}

// updateSessions notes the sessions that members created. The number of a session can be
// reused once it is empty, so it counts only for as long as a known member is in it.
func (f *Family) updateSessions(members []Stat) {
	sessions := make(map[int]bool)
	for _, s := range members {
		if s.Session == s.PID || f.sessions[s.Session] {
			sessions[s.Session] = true
		}
	}
	f.sessions = sessions
}

// orphans returns the other processes of the family's sessions, and their descendants.
func (f *Family) orphans(members []Stat, adopts bool) (orphans []Stat, err error) {
	// Beneath a living subreaper the walk finds every orphan.
	if len(f.sessions) == 0 || adopts && allBeneath(f.subreaper.PID, members) && Visible(members) == nil {
		return nil, nil
	}
	index := visibleSessions
	if f.metHidden {
		index = allSessions
	}
	bySession, err := index.get()
	if err != nil {
		return nil, err
	}
	seen := pidSet(members)
	var pids []int
	for sid := range f.sessions {
		pids = append(pids, bySession[sid]...)
	}
	if pids = slices.DeleteFunc(pids, func(pid int) bool { return seen[pid] }); len(pids) == 0 {
		return nil, nil
	}
	err = inTurn(func() (err error) {
		for _, pid := range pids {
			if s, err := Describe(pid); err == nil && f.sessions[s.Session] {
				orphans = append(orphans, s)
			} else if err != nil && !errors.Is(err, ErrGone) {
				return err
			}
		}
		orphans, err = f.walk(orphans)
		return err
	})
	return slices.DeleteFunc(orphans, func(s Stat) bool { return seen[s.PID] }), err
}

// allBeneath reports whether the parent of each process is top, or is in the list too.
func allBeneath(top int, list []Stat) bool {
	inside := pidSet(list)
	return !slices.ContainsFunc(list, func(s Stat) bool { return s.Parent != top && !inside[s.Parent] })
}

func pidSet(list []Stat) map[int]bool {
	set := make(map[int]bool, len(list))
	for _, s := range list {
		set[s.PID] = true
	}
	return set
}
