package proc

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A sessionIndex finds the members of sessions. The kernel lists them nowhere, so that takes
// a look at every process on the host. Callers at the same time share one look.
type sessionIndex struct {
	list func() ([]int, error)

	begun   atomic.Uint64 // counts the scans
	waiting atomic.Int32

	mu      sync.Mutex
	number  uint64        // of the scan that gave members
	members map[int][]int // by session, without the leader
	next    time.Time     // when scanning will have taken only half of the time
}

var (
	visibleSessions = &sessionIndex{list: PIDs}
	allSessions     = &sessionIndex{list: new(prober).list}
)

// get returns the result of a scan that began after the call. It must not be changed.
func (x *sessionIndex) get() (map[int][]int, error) {
	stale := x.begun.Load()
	x.waiting.Add(1)
	defer x.waiting.Add(-1)
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.number > stale {
		return x.members, nil
	}

	// Let others join. One Stop alone can have two callers here, and need not wait.
	if runtime.Gosched(); x.waiting.Load() > 2 {
		time.Sleep(min(time.Until(x.next), 50*time.Millisecond))
	}
	number, began := x.begun.Add(1), time.Now()
	pids, err := x.list()
	if err != nil {
		return nil, err
	}
	members := make(map[int][]int)
	for _, pid := range pids {
		if sid, err := unix.Getsid(pid); err == nil && sid != pid {
			members[sid] = append(members[sid], pid)
		}
	}
	x.number, x.members, x.next = number, members, time.Now().Add(time.Since(began))
	return members, nil
}
