// Package children records which child processes have an owner that will wait
// for them, so that a reaper in the same process takes only the others.
//
// An owner creates its child inside [Fork], reaps it, and then calls [Release].
// A reaper pins a zombie's identity with a pidfd, calls [Settle], and reaps it
// inside [IfUnowned]. Forks wait neither for one another nor for a reaper.
package children

import (
	"context"
	"sync"
)

var registry = struct {
	sync.Mutex
	// A count, since a PID can be reused between its reaping and its release.
	owners   map[int]int
	pauses   map[chan struct{}]struct{} // each is closed when it is over
	watchers map[chan<- struct{}]struct{}
}{
	owners:   map[int]int{},
	pauses:   map[chan struct{}]struct{}{},
	watchers: map[chan<- struct{}]struct{}{},
}

// Fork calls fork, which creates one child, and returns its results. Unless it
// fails, the child is owned from its birth until [Release]. A fork that fails
// must itself reap any child that it made. Reapers pause while fork runs, so it
// should do little else.
func Fork(fork func() (pid int, err error)) (int, error) {
	defer Pause()()
	pid, err := fork()
	if err == nil {
		Claim(pid)
	}
	return pid, err
}

// Pause makes [Settle] wait until resume is called, which must happen once.
func Pause() (resume func()) {
	over := make(chan struct{})
	registry.Lock()
	defer registry.Unlock()
	registry.pauses[over] = struct{}{}
	return func() {
		registry.Lock()
		defer registry.Unlock()
		delete(registry.pauses, over)
		close(over)
	}
}

// Claim adds an owner to a process that already exists and is, or may become, a
// child. A reaper may have taken it before the call, but does not afterwards.
func Claim(pid int) {
	registry.Lock()
	defer registry.Unlock()
	registry.owners[pid]++
}

// Release undoes one [Fork] or [Claim]. Call it exactly once, after reaping the
// child; called earlier, it leaves the child to a reaper, if there is one.
func Release(pid int) {
	registry.Lock()
	defer registry.Unlock()
	if registry.owners[pid] > 1 {
		registry.owners[pid]--
		return
	}
	delete(registry.owners, pid)
	for c := range registry.watchers {
		select {
		case c <- struct{}{}:
		default:
		}
	}
}

// Owned reports whether pid has an owner now.
func Owned(pid int) bool {
	registry.Lock()
	defer registry.Unlock()
	return registry.owners[pid] > 0
}

// Settle waits for the forks and pauses that are under way, but not for later
// ones. After it, a child that existed before the call is owned if it came from
// [Fork] and has not been released.
func Settle(ctx context.Context) error {
	registry.Lock()
	pending := make([]chan struct{}, 0, len(registry.pauses))
	for over := range registry.pauses {
		pending = append(pending, over)
	}
	registry.Unlock()

	for _, over := range pending {
		select {
		case <-over:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// IfUnowned calls reap unless pid has an owner, and lets nobody claim it
// meanwhile. reap must not block or call this package.
func IfUnowned(pid int, reap func()) {
	registry.Lock()
	defer registry.Unlock()
	if registry.owners[pid] == 0 {
		reap()
	}
}

// Watch sends on c, without blocking, whenever a PID loses its last owner,
// until stop is called.
func Watch(c chan<- struct{}) (stop func()) {
	registry.Lock()
	defer registry.Unlock()
	registry.watchers[c] = struct{}{}
	return func() {
		registry.Lock()
		defer registry.Unlock()
		delete(registry.watchers, c)
	}
}
