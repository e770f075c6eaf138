package sys

import (
	"sync"
	"time"
)

const turnTimeout = 100 * time.Millisecond

// Turns lets a few calls run at a time. That bounds the descriptors of any number of
// callers, and their threads: each goroutine in a slow system call takes one, which the
// runtime then keeps.
//
// If no turn ends for 100 ms, the calls are taken to be stuck, and no longer count.
type Turns struct {
	line  sync.Mutex    // held by the next in line
	taken chan struct{} // has an element for each turn that counts
}

// NewTurns returns n turns.
func NewTurns(n int) *Turns { return &Turns{taken: make(chan struct{}, n)} }

// Do runs f in a turn.
func (t *Turns) Do(f func()) {
	taken := t.take()
	defer func() { <-taken }()
	f()
}

// Take waits for a turn. End must be called once.
func (t *Turns) Take() (end func()) {
	taken := t.take()
	return func() { <-taken }
}

func (t *Turns) take() <-chan struct{} {
	t.line.Lock()
	defer t.line.Unlock()
	select {
	case t.taken <- struct{}{}:
		return t.taken
	default: // spare the usual case a timer
	}
	select {
	case t.taken <- struct{}{}:
	case <-time.After(turnTimeout):
		t.taken = make(chan struct{}, cap(t.taken))
		t.taken <- struct{}{}
	}
	return t.taken
}
