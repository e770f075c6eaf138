package cgrouptest

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/corral/corral/cgroupslib"
)

const cleanupLimit = time.Minute

// Real returns a real, empty, owned group beneath the caller's own cgroup, in which
// the limits are set, or skips the test and says why it cannot be had. When the test
// ends the group is removed, and all that runs in it is killed.
func Real(t testing.TB, limits cgroupslib.Limits) *cgroupslib.Group {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if errors.Is(err, cgroupslib.ErrUnavailable) {
			t.Skipf("cgrouptest: no real cgroup: %v", err)
		} else if err != nil {
			t.Fatalf("cgrouptest: %v", err)
		}
	}
	check(limits.Validate())
	host, err := cgroupslib.Detect()
	check(err)
	parent, err := host.Claim(t.Context(), "cgrouptest-"+rand.Text())
	check(err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), cleanupLimit)
		defer cancel()
		if err := parent.Remove(ctx); err != nil {
			t.Errorf("cgrouptest: %v", err)
		}
	})
	g, err := parent.Create(t.Context(), "test", limits)
	check(err)
	return g
}
