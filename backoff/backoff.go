package backoff

import (
	"math/rand/v2"
	"time"
)

const (
	defaultBase  = 100 * time.Millisecond
	defaultLimit = 30 * time.Second
)

// Delay returns min(base·2^attempt, limit), where attempts count from 0. It
// returns 0 if base or limit is not positive, and never overflows.
func Delay(base, limit time.Duration, attempt uint64) time.Duration {
	if base <= 0 || limit <= 0 {
		return 0
	}
	// Shifting the limit down cannot overflow, as shifting the base up could.
	if base > limit>>attempt {
		return limit
	}
	return base << attempt
}

// A Policy says how long to wait between attempts and when to give up. The
// zero Policy starts at 100 ms, doubles up to 30 s and retries until the
// context ends. A Policy holds no state, so goroutines may share one.
type Policy struct {
	// Base is the first delay, and Limit caps every delay. If Base is not
	// positive it is 100 ms. If Limit is not positive it is 30 s, or Base if
	// that is longer.
	Base, Limit time.Duration

	// Jitter is the share of a delay that may be taken off at random, from 0
	// to 1. Other values are clamped, and NaN counts as 0.
	Jitter float64

	// MaxAttempts is how often Retry calls its function at most. With 0 it
	// goes on until the context ends. A negative number is an error.
	MaxAttempts int

	// Notify, if set, is called by Retry before each wait, with the number of
	// attempts that have failed, the latest failure and the coming delay.
	Notify func(attempts int, err error, delay time.Duration)
}

// Delay returns how long to wait after the given attempt, counted from 0. It is
// always positive and never above the limit. Jitter applies after the cap, so
// callers that have all reached the limit still spread out.
func (p Policy) Delay(attempt uint64) time.Duration {
	base, limit := p.Base, p.Limit
	if base <= 0 {
		base = defaultBase
	}
	if limit <= 0 {
		limit = max(defaultLimit, base)
	}
	delay := Delay(base, limit, attempt)

	// Jitter leaves at least 1 ns. A float64 rounds long durations, perhaps upwards or past
	// the largest Duration, so share is converted only if it is less than the delay.
	var spread time.Duration
	if share := p.Jitter * float64(delay); share >= float64(delay) {
		spread = delay - 1
	} else if share > 0 {
		spread = min(time.Duration(share), delay-1)
	}
	return delay - rand.N(spread+1)
}
