package sys

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/corral/corral/internal/errs"
)

// OutOfDescriptors reports whether err is the process's or the machine's lack of descriptors.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// AwaitDescriptors calls f, and again for as long as it runs out of descriptors. If ctx
// ends first, the error has both causes.
func AwaitDescriptors(ctx context.Context, f func() error) error {
	last := f()
	if !OutOfDescriptors(last) {
		return last
	}
	began := time.Now()
	limit, _ := ctx.Value(descriptorLimit{}).(context.Context)
	err := Poll(ctx, func() (bool, error) {
		if last = f(); !OutOfDescriptors(last) {
			return true, nil
		}
		if limit != nil && time.Since(began) > briefShortage {
			return false, limit.Err()
		}
		return false, nil
	})
	if err == nil || errors.Is(last, err) {
		return last
	}
	return errs.Join(last, err)
}

// briefShortage is how long other calls may keep the last descriptors in the usual course
// of their work.
const briefShortage = 200 * time.Millisecond

type descriptorLimit struct{}

// WithDescriptorLimit is for work that goes on after its caller's context, limit, has
// ended. From then on [AwaitDescriptors] waits out only a brief shortage.
func WithDescriptorLimit(ctx, limit context.Context) context.Context {
	return context.WithValue(ctx, descriptorLimit{}, limit)
}
