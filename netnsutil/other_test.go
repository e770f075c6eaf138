//go:build !linux

package netnsutil_test

import (
	"errors"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/internal/nettest"
)

func realMachine(t *testing.T) machine {
	nettest.NeedKernel(t)
	return nil
}

func TestUnsupported(t *testing.T) {
	s, err := netnsutil.NewStore("driver")
	must.NoError(t, err)
	for _, err := range everyOperation(t.Context(), s, "a") {
		must.ErrorIs(t, err, errors.ErrUnsupported)
	}
	must.ErrorIs(t, netnsutil.Do("a", func() error { return nil }), errors.ErrUnsupported)
}
