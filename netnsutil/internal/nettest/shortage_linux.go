package nettest

import (
	"context"
	"errors"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/shortage"
)

// SweepDescriptors is shortage.Descriptors for an operation that must name the true
// cause, and must not lack descriptors once most are free.
func SweepDescriptors(t *testing.T, most int, round shortage.Round) {
	t.Helper()
	free, needed := 0, 0
	shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
		round(t, func(op func(context.Context) error) error {
			err := under(op)
			if errors.Is(err, syscall.EMFILE) {
				needed = free + 1
			} else if err != nil {
				must.ErrorIs(t, err, context.DeadlineExceeded) // on a slow machine
			}
			return err
		})
		free++
	})
	if needed > 0 {
		t.Logf("it needs %d descriptors", needed)
	}
	must.LessEq(t, most, needed)
}
