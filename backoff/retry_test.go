package backoff_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/backoff"
)

var (
	errBusy = errors.New("busy")
	errLast = errors.New("last")
)

// script retries a function that returns the results in turn, and then errBusy.
// It returns the second of each call, and last that of Retry's return.
func script(ctx context.Context, p backoff.Policy, results ...error) (seconds []float64, err error) {
	start := time.Now()
	err = p.Retry(ctx, func(context.Context) error {
		seconds = append(seconds, time.Since(start).Seconds())
		if len(seconds) > len(results) {
			return errBusy
		}
		return results[len(seconds)-1]
	})
	return append(seconds, time.Since(start).Seconds()), err
}

func TestRetry(t *testing.T) {
	p := backoff.Policy{Base: time.Second, Limit: 4 * time.Second}
	for name, c := range map[string]struct {
		attempts int
		results  []error
		seconds  []float64
		want     []error
	}{
		"first time":        {0, []error{nil}, []float64{0, 0}, nil},
		"doubles to limit":  {0, []error{errBusy, errBusy, errBusy, errBusy, nil}, []float64{0, 1, 3, 7, 11, 11}, nil},
		"one attempt":       {1, []error{errLast}, []float64{0, 0}, []error{errLast}},
		"attempts run out":  {3, []error{errBusy, errBusy, errLast}, []float64{0, 1, 3, 3}, []error{errLast}},
		"permanent":         {0, []error{errBusy, backoff.Permanent(errLast)}, []float64{0, 1, 1}, []error{errLast}},
		"wrapped permanent": {0, []error{fmt.Errorf("x: %w", backoff.Permanent(errLast))}, []float64{0, 0}, []error{errLast}},
		"permanent wins":    {0, []error{backoff.After(backoff.Permanent(errLast), 1)}, []float64{0, 0}, []error{errLast}},
		"marks on nil":      {0, []error{backoff.After(backoff.Permanent(nil), 1)}, []float64{0, 0}, nil},
		"server's delay":    {0, []error{backoff.After(errBusy, 9*time.Second), errBusy, nil}, []float64{0, 9, 11, 11}, nil},
		"server says 0":     {0, []error{backoff.After(errBusy, 0), nil}, []float64{0, 1, 1}, nil},
		"server says never": {0, []error{backoff.After(errLast, forever)}, []float64{0, 12}, []error{errLast, context.DeadlineExceeded}},
		"deadline":          {0, nil, []float64{0, 1, 3, 7, 11, 12}, []error{errBusy, context.DeadlineExceeded}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
				defer cancel()
				p.MaxAttempts = c.attempts
				seconds, err := script(ctx, p, c.results...)
				must.Eq(t, c.seconds, seconds)
				must.Eq(t, c.want == nil, err == nil)
				for _, want := range c.want {
					must.ErrorIs(t, err, want)
				}
			})
		})
	}
}

func TestZeroPolicyDoesNotSpin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		seconds, err := script(ctx, backoff.Policy{})
		must.ErrorIs(t, err, context.DeadlineExceeded)
		must.Eq(t, []float64{0, 0.1, 0.3, 0.7, 1}, seconds)
	})
}

func TestCancelDuringAnAttempt(t *testing.T) {
	cause := errors.New("shutting down")
	for _, result := range []error{errLast, backoff.Permanent(errLast), nil} {
		for _, attempts := range []int{0, 1} {
			ctx, cancel := context.WithCancelCause(t.Context())
			p := backoff.Policy{MaxAttempts: attempts, Notify: func(int, error, time.Duration) { t.Error("notified of no wait") }}
			err := p.Retry(ctx, func(context.Context) error {
				cancel(cause)
				return result
			})
			if result == nil {
				must.NoError(t, err)
				continue
			}
			must.ErrorIs(t, err, errLast)
			must.ErrorIs(t, err, context.Canceled)
			must.ErrorIs(t, err, cause)
		}
	}
}

func TestRetryRefusesBeforeCalling(t *testing.T) {
	never := func(context.Context) error {
		t.Error("called")
		return nil
	}
	ctx, cancel := context.WithCancel(t.Context())
	must.ErrorContains(t, backoff.Policy{MaxAttempts: -1}.Retry(ctx, never), "negative")
	must.ErrorContains(t, backoff.Policy{}.Retry(ctx, nil), "nil function")
	must.ErrorContains(t, backoff.Policy{}.Retry(nil, never), "nil context") //nolint:staticcheck // the misuse under test
	cancel()
	must.ErrorIs(t, backoff.Policy{}.Retry(ctx, never), context.Canceled)
}

func TestNotifyPrecedesEachWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var got []string
		p := backoff.Policy{Base: time.Second, MaxAttempts: 3, Notify: func(attempts int, err error, delay time.Duration) {
			got = append(got, fmt.Sprint(time.Since(start), attempts, err, delay))
		}}
		_, err := script(t.Context(), p, errBusy, backoff.After(errLast, time.Minute))
		must.EqError(t, err, "retry: gave up after attempt 3: busy")
		must.Eq(t, []string{"0s 1 busy 1s", "1s 2 last 1m0s"}, got)
	})
}

func TestPermanentStopsAnEnclosingRetry(t *testing.T) {
	calls := 0
	p := backoff.Policy{Base: 1, MaxAttempts: 3}
	err := p.Retry(t.Context(), func(ctx context.Context) error {
		return p.Retry(ctx, func(context.Context) error {
			calls++
			return backoff.Permanent(errLast)
		})
	})
	must.EqError(t, err, "last")
	must.Eq(t, 1, calls)
}
