// Package backoff computes capped exponential delays and retries with them.
//
// [Delay] is the arithmetic alone, for callers that keep their own loop or
// store the attempt count. [Policy.Retry] is the loop: it ends on success, on a
// [Permanent] error, after a number of attempts or with its context, and it
// honours a delay that a server asked for with [After].
//
// No input overflows, panics or gives a negative delay. The package needs no
// privilege and works on every system. It does not interrupt an attempt, which
// must watch its context itself, and it shares no retry budget between callers.
package backoff
