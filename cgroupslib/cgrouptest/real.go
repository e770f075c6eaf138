package cgrouptest

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/corral/corral/cgroupslib"
)

const cleanupLimit = time.Minute

// Real returns a real, empty, owned group in which the limits are set, or skips the
// test and says why it cannot be had. When the test ends the group is removed, and all
// that runs in it is killed.
//
// It is beneath the caller's own cgroup. On v2, where go test shares that, it is
// beneath the root if the caller is root; a plain user needs
//
//	go test -exec 'systemd-run --user --scope -q -p Delegate=yes' ./...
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
	name := "cgrouptest-" + rand.Text()
	parent, err := host.Claim(t.Context(), name)
	if errors.Is(err, cgroupslib.ErrNotDelegated) && os.Geteuid() == 0 && host.Mode() == cgroupslib.V2 {
		parent, err = host.Claim(t.Context(), name, cgroupslib.Under("/"))
	}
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
