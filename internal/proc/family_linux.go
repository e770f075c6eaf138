package proc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Family follows processes and their offspring without a cgroup. It remembers
// whom it has seen, so that they stay members when their parents die, and finds
// other orphans by the sessions that members created. It misses an orphan that
// left those sessions before it was ever seen.
//
// The zero Family is empty. Its methods are safe for concurrent use.
type Family struct {
	mu       sync.Mutex
	members  map[int]ID
	sessions map[int]bool
	keeper   ID
}

// Add makes a process a member.
func (f *Family) Add(id ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.members == nil {
		f.members = make(map[int]ID)
	}
	f.members[id.PID] = id
}

// Forget undoes Add for a process that has ended.
func (f *Family) Forget(id ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.members[id.PID] == id {
		delete(f.members, id.PID)
	}
}

// SetKeeper names a subreaper whose descendants are members, though it is none.
func (f *Family) SetKeeper(id ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.keeper = id
}

// Scan lists the living members. It refuses a family that holds the caller.
func (f *Family) Scan() ([]Stat, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	roots, err := f.roots()
	if err != nil {
		return nil, err
	}
	all, err := Walk(roots)
	if err != nil {
		return nil, err
	}
	kept := len(all) > 0 && all[0].PID == f.keeper.PID && all[0].Start == f.keeper.Start
	if kept {
		kept = !all[0].Exiting()
		all = all[1:]
	}
	if all, err = f.withOrphans(all, kept); err != nil {
		return nil, err
	}
	members := make(map[int]ID, len(all))
	self := os.Getpid()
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
	f.members = members
	return slices.DeleteFunc(all, func(s Stat) bool { return !s.Alive() }), nil
}

// roots returns the keeper and the known members, as far as they still exist.
func (f *Family) roots() ([]Stat, error) {
	var ids []ID
	if f.keeper.PID != 0 {
		ids = append(ids, f.keeper)
	}
	for _, id := range f.members {
		ids = append(ids, id)
	}
	var roots []Stat
	for _, id := range ids {
		s, err := id.exactStat()
		if err == nil {
			roots = append(roots, s)
		} else if !unseen(err) {
			return nil, err
		}
	}
	return roots, nil
}

// exactStat is Stat, with the inode checked too if it is known.
func (id ID) exactStat() (Stat, error) {
	if id.Inode != 0 {
		fd, err := id.open()
		if err != nil {
			return Stat{}, err
		}
		unix.Close(fd)
	}
	return id.Stat()
}

// withOrphans adds the other processes of the family's sessions. The number of
// a session can be reused once it is empty, so it counts only for as long as a
// known member is in it.
func (f *Family) withOrphans(all []Stat, kept bool) ([]Stat, error) {
	sessions := make(map[int]bool)
	seen := make(map[int]bool, len(all))
	for _, s := range all {
		seen[s.PID] = true
		if s.Session == s.PID || f.sessions[s.Session] {
			sessions[s.Session] = true
		}
	}
	// Beneath a living keeper, which is a subreaper, the walk finds every orphan.
	outside := func(s Stat) bool { return s.Parent != f.keeper.PID && !seen[s.Parent] }
	if f.sessions = sessions; len(sessions) == 0 || kept && !slices.ContainsFunc(all, outside) {
		return all, nil
	}
	pids, err := PIDs()
	if err != nil {
		return nil, err
	}
	var orphans []Stat
	for _, pid := range pids {
		if sid, err := unix.Getsid(pid); err != nil || !sessions[sid] || seen[pid] {
			continue
		}
		s, err := ReadStat(pid)
		if err != nil && !unseen(err) {
			return nil, err
		}
		if err == nil && sessions[s.Session] {
			orphans = append(orphans, s)
		}
	}
	if orphans, err = Walk(orphans); err != nil {
		return nil, err
	}
	return append(all, slices.DeleteFunc(orphans, func(s Stat) bool { return seen[s.PID] })...), nil
}

// Signal sends each signal to every member.
func (f *Family) Signal(sigs ...syscall.Signal) error {
	members, err := f.Scan()
	for _, sig := range sigs {
		for _, s := range members {
			if e := s.ID().Signal(sig); e != nil && !errors.Is(e, ErrGone) && err == nil {
				err = e
			}
		}
	}
	return err
}

// WaitEmpty returns once no member lives.
func (f *Family) WaitEmpty(ctx context.Context) error {
	for {
		members, err := f.Scan()
		if err != nil || len(members) == 0 {
			return err
		}
		// Look again now and then, to meet children before they are orphans.
		slice, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		err = waitAll(slice, members)
		cancel()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func waitAll(ctx context.Context, list []Stat) error {
	for _, s := range list {
		fd, err := Open(s.ID())
		if err == nil {
			err = fd.Wait(ctx)
			fd.Close()
		}
		if err != nil && !errors.Is(err, ErrGone) {
			return err
		}
	}
	return nil
}

// Kill stops the members until no new one appears, kills them, and returns once
// they have exited. Even if ctx ends, it leaves none of them merely stopped.
func (f *Family) Kill(ctx context.Context) error {
	for {
		members, stopErr := f.stop(ctx)
		if len(members) == 0 {
			return stopErr
		}
		// Children first: the kernel continues a stopped process group when
		// its parent dies.
		var killed []Stat
		for _, s := range slices.Backward(members) {
			err := s.ID().Signal(unix.SIGKILL)
			if err == nil {
				killed = append(killed, s)
			} else if !errors.Is(err, ErrGone) && stopErr == nil {
				stopErr = err
			}
		}
		if err := errors.Join(stopErr, waitAll(ctx, killed)); err != nil {
			return err
		}
	}
}

// stop returns every member that it sent SIGSTOP to, in the order it met them.
func (f *Family) stop(ctx context.Context) ([]Stat, error) {
	const maxRounds = 100 // against members that continue one another
	var stopped []Stat
	seen, groups := make(map[ID]bool), make(map[int]bool)
	for range maxRounds {
		members, err := f.Scan()
		if err != nil {
			return stopped, err
		}
		var fresh []Stat
		for _, s := range members {
			if id := s.ID(); !seen[id] {
				seen[id] = true
				stopped = append(stopped, s)
				// A failure will show again, and be reported, with SIGKILL.
				err := id.Signal(unix.SIGSTOP)
				if err == nil || errors.Is(err, ErrGone) {
					fresh = append(fresh, s)
				}
				if err == nil && !groups[s.Group] {
					groups[s.Group] = true
					f.stopGroup(s)
				}
			}
		}
		if len(fresh) == 0 || ctx.Err() != nil {
			break
		}
		awaitStopped(ctx, fresh)
	}
	return stopped, nil
}

// stopGroup stops the process group of a member that has just been stopped, and
// so keeps the number from reuse, if the whole session is the family's. No fork
// slips past that, whereas a chain of short-lived orphans can outrun any scan.
func (f *Family) stopGroup(member Stat) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sessions[member.Session] && member.Group > 1 {
		_ = unix.Kill(-member.Group, unix.SIGSTOP) // the scans go on regardless
	}
}

// awaitStopped gives forks that were under way the time to finish, so that the
// next scan sees their children.
func awaitStopped(ctx context.Context, list []Stat) {
	begin := time.Now()
	for pause := 50 * time.Microsecond; ctx.Err() == nil; pause = min(2*pause, 5*time.Millisecond) {
		// A thread that sleeps in the kernel may be in the middle of a fork,
		// but may also never stop: it may be frozen, or its vfork child stopped.
		busy := "RSD"
		if waited := time.Since(begin); waited > time.Second {
			return
		} else if waited > 20*time.Millisecond {
			busy = "R"
		}
		if list = slices.DeleteFunc(list, func(s Stat) bool { return !anyThreadIn(s.PID, busy) }); len(list) == 0 {
			return
		}
		time.Sleep(pause)
	}
}

func anyThreadIn(pid int, states string) bool {
	threads, _ := Threads(pid) // none if it is gone
	for _, tid := range threads {
		data, _ := ReadFile(dir(pid)+"/task/"+strconv.Itoa(tid)+"/stat", make([]byte, 0, 512))
		if s, err := ParseStat(data); err == nil && slices.Contains([]byte(states), s.State) {
			return true
		}
	}
	return false
}
