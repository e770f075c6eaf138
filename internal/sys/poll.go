package sys

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

const (
	minPause = 30 * time.Microsecond
	maxPause = 100 * time.Millisecond
	// An idle Go program's timers are no finer than a millisecond, which is more
	// than a whole kill takes. So a few waiters may nap on their threads at first.
	napFor     = 2 * time.Millisecond
	maxNappers = 2
)

var nappers atomic.Int32

// Poll calls done until it says yes, fails, or ctx ends; it calls it at least
// once. Each pause is an eighth of the time waited so far, so a change is noticed
// with little delay in proportion, and a long wait costs little.
func Poll(ctx context.Context, done func() (bool, error)) error {
	_, err := PollFor(ctx, math.MaxInt64, done)
	return err
}

// PollFor is Poll, but gives up after limit, and then returns false and no error.
// Unlike a deadline on ctx, that costs a short wait no timer.
func PollFor(ctx context.Context, limit time.Duration, done func() (bool, error)) (bool, error) {
	start := time.Now()
	var waited time.Duration
	for {
		if ok, err := done(); ok || err != nil {
			return err == nil, err
		}
		if err := ctx.Err(); err != nil {
			return false, err
		}
		before := waited
		if waited = time.Since(start); waited >= limit {
			return false, nil
		}
		pause := min(minPause+waited/8, maxPause, limit-waited)
		// The clock stands still in a testing/synctest bubble unless a timer is used.
		if before < waited && waited < napFor && tryNap(pause) {
			continue
		}
		timer := time.NewTimer(pause)
		select {
		case <-timer.C:
		case <-ctx.Done():
			timer.Stop()
		}
	}
}

func tryNap(d time.Duration) bool {
	defer nappers.Add(-1)
	if nappers.Add(1) > maxNappers {
		return false
	}
	nap(d)
	return true
}

// Waker turns callbacks that must not block into a channel to wait on.
type Waker chan struct{}

// NewWaker returns a Waker that remembers one wake-up.
func NewWaker() Waker { return make(Waker, 1) }

// Wake never blocks.
func (w Waker) Wake() {
	select {
	case w <- struct{}{}:
	default:
	}
}
