package sys

import (
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/internal/errs"
)

// returnTimeout lets a call that heeds its context return by itself, having cleaned up.
const returnTimeout = 100 * time.Millisecond

// GetFromDisk returns the results of get, unless ctx ends first. The error then names
// what path returns.
//
// A request that a FUSE or NFS server never answers cannot be interrupted. So get runs on a
// goroutine of its own, which is left behind if it gets stuck. Should it succeed after all,
// its result goes to discard, if that is not nil.
func GetFromDisk[T any](ctx context.Context, path func() string, get func() (T, error), discard func(T)) (T, error) {
	if ctx.Done() == nil {
		return get()
	}
	var value, none T
	var err error
	delivered, abandoned := make(chan struct{}), make(chan struct{})
	go func() {
		value, err = get()
		select {
		case delivered <- struct{}{}:
		case <-abandoned:
			if err == nil && discard != nil {
				discard(value)
			}
		}
	}()
	select {
	case <-delivered:
		return value, err
	case <-ctx.Done():
	}
	select {
	case <-delivered:
		return value, err
	case <-time.After(returnTimeout):
		close(abandoned)
		return none, fmt.Errorf("wait for the file system of %q: %w", path(), errs.Mark(context.Cause(ctx), ctx.Err()))
	}
}
