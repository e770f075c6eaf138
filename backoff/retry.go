package backoff

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"
)

// Retry calls f until it returns nil, waiting between calls as p says. It
// stops without waiting when f returns a [Permanent] error, when MaxAttempts
// calls have failed, or when ctx ends. If ctx has ended already, it does not
// call f. Bad input matches [fs.ErrInvalid].
//
// With [errors.Is] and [errors.As], the result matches the last failure and,
// if ctx has ended, the context's error and cause as well. A permanent error
// keeps its mark, so an enclosing Retry stops too.
func (p Policy) Retry(ctx context.Context, f func(context.Context) error) error {
	switch {
	case ctx == nil:
		return fmt.Errorf("retry: nil context: %w", fs.ErrInvalid)
	case f == nil:
		return fmt.Errorf("retry: nil function: %w", fs.ErrInvalid)
	case p.MaxAttempts < 0:
		return fmt.Errorf("retry: MaxAttempts is negative, %d: %w", p.MaxAttempts, fs.ErrInvalid)
	case ctx.Err() != nil:
		return fmt.Errorf("retry: %w before the first attempt", contextError(ctx))
	}
	for attempts := 1; ; attempts++ {
		err := f(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			if _, ok := errors.AsType[*permanentError](err); ok {
				return err
			}
			if attempts == p.MaxAttempts {
				return fmt.Errorf("retry: gave up after attempt %d: %w", attempts, err)
			}
			p.wait(ctx, attempts, err)
		}
		if ctx.Err() != nil {
			return fmt.Errorf("retry: %w after attempt %d: %w", contextError(ctx), attempts, err)
		}
	}
}

// wait sleeps after a failed attempt, or until ctx ends.
func (p Policy) wait(ctx context.Context, attempts int, err error) {
	delay := p.Delay(uint64(attempts - 1))
	if asked, ok := errors.AsType[*afterError](err); ok && asked.delay > 0 {
		delay = asked.delay
	}
	if p.Notify != nil {
		p.Notify(attempts, err, delay)
	}
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
}

// contextError returns the error of a finished context, along with its cause.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w (%w)", err, cause)
}

// Permanent marks err as not worth another attempt. The mark survives further
// wrapping and leaves the message alone. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

// After marks err with a delay that a server asked for, as with HTTP's
// Retry-After. [Policy.Retry] then waits exactly that long, even beyond the
// policy's limit, so cap a delay from a server that you do not trust. A delay
// that is not positive is ignored. After(nil, delay) is nil.
func After(err error, delay time.Duration) error {
	if err == nil {
		return nil
	}
	return &afterError{err, delay}
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

type afterError struct {
	error
	delay time.Duration
}

func (e *afterError) Unwrap() error { return e.error }
