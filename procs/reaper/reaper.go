package reaper

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

// ErrRunning means that this process already has a Reaper.
var ErrRunning = errors.New("already running")

var running atomic.Bool

// A Reaper reaps the caller's orphans in the background.
type Reaper struct {
	stop func() error
}

// Start makes the caller a subreaper and reaps its orphans, including those that
// are zombies already, until [Reaper.Close]. A process has one Reaper at a time.
// The error matches [errors.ErrUnsupported] off Linux and before Linux 5.4.
func Start() (*Reaper, error) {
	if !running.CompareAndSwap(false, true) {
		return nil, fmt.Errorf("reaper: start: %w", ErrRunning)
	}
	stop, err := start()
	if err != nil {
		running.Store(false)
		return nil, fmt.Errorf("reaper: start: %w", err)
	}
	return &Reaper{stop: sync.OnceValue(func() error {
		defer running.Store(false)
		if err := stop(); err != nil {
			return fmt.Errorf("reaper: close: %w", err)
		}
		return nil
	})}, nil
}

// Close stops reaping, and ends the caller's role as a subreaper unless it had
// that before Start. It does not wait: it reaps the orphans that have exited,
// unless a start or a [Hold] is under way, and those that still run remain the
// caller's children. Further calls return the same result.
func (r *Reaper) Close() error {
	if r == nil || r.stop == nil {
		return nil
	}
	return r.stop()
}
