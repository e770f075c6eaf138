//go:build !linux

package procstest

import (
	"context"
	"errors"
	"testing"
)

type monitor struct{}

func (*monitor) ready(context.Context) (int, error) { return 0, errors.ErrUnsupported }
func (*monitor) finish()                            {}
func (*monitor) running() []int                     { return nil }

func newWorkload(tb testing.TB, _ Behavior) *Workload {
	tb.Helper()
	tb.Skipf("procstest: workloads need Linux: %v", errors.ErrUnsupported)
	return nil
}

func checkLeaks(tb testing.TB) {
	tb.Helper()
	tb.Skipf("procstest: the leak check needs Linux: %v", errors.ErrUnsupported)
}
