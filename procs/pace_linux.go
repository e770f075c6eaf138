package procs

import (
	"sync"
	"time"
)

// Each goroutine in a slow system call takes a thread, which the runtime then
// keeps. So when many tasks end at once, only a few are looked into at a time.
var (
	turns    = make(chan struct{}, 4)
	turnLine sync.Mutex // held by the next in line
)

// turnTimeout keeps calls that are stuck in the kernel from holding up the rest.
const turnTimeout = 100 * time.Millisecond

func inTurn(f func()) {
	if takeTurn() {
		defer func() { <-turns }()
	}
	f()
}

func takeTurn() bool {
	turnLine.Lock()
	defer turnLine.Unlock()
	select {
	case turns <- struct{}{}:
		return true
	default: // spare the usual case a timer
	}
	select {
	case turns <- struct{}{}:
		return true
	case <-time.After(turnTimeout):
		return false
	}
}
