package sys

import (
	"sync"
	"time"
)

const (
	turnsAtOnce = 4
	turnTimeout = 100 * time.Millisecond
)

// Turns lets four calls run at a time. That bounds the descriptors of any number of
// callers, and their threads: each goroutine in a slow system call takes one, which the
// runtime then keeps.
//
// If no turn ends for 100 ms, the four are taken to be stuck, and no longer count.
type Turns struct {
	line  sync.Mutex    // held by the next in line
	taken chan struct{} // has an element for each turn that counts
}

// NewTurns returns turns that are all free.
func NewTurns() *Turns { return &Turns{taken: make(chan struct{}, turnsAtOnce)} }

// Do runs f in a turn.
func (t *Turns) Do(f func()) {
	taken := t.take()
	defer func() { <-taken }()
	f()
}

// Go waits for a turn, and runs f in it on a new goroutine of wg.
func (t *Turns) Go(wg *sync.WaitGroup, f func()) {
	taken := t.take()
	wg.Go(func() {
		defer func() { <-taken }()
		f()
	})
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
		t.taken = make(chan struct{}, turnsAtOnce)
		t.taken <- struct{}{}
	}
	return t.taken
}
