// Package testcg gives this module's tests real cgroups.
package testcg

import (
	"errors"
	"os"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testenv"
)

// Host returns the machine's cgroups, or skips the test if there are none.
func Host(t testing.TB, opts ...cgroupslib.Option) *cgroupslib.Host {
	t.Helper()
	host, err := cgroupslib.Detect(opts...)
	if errors.Is(err, cgroupslib.ErrUnavailable) || err == nil && host.Mode() == cgroupslib.None {
		t.Skipf("no cgroups: %v", err)
	}
	must.NoError(t, err)
	return host
}

// Unified returns the machine's v2 tree alone, which on a hybrid host has no
// controllers, or skips the test if there is none.
func Unified(t testing.TB) *cgroupslib.Host {
	t.Helper()
	host := Host(t)
	if host.Mode() == cgroupslib.V1 {
		t.Skip("no cgroup v2")
	} else if host.Mode() == cgroupslib.Hybrid {
		host = Host(t, cgroupslib.WithMountPoint("/sys/fs/cgroup/unified"))
	}
	return host
}

// Parent claims a throwaway parent that has the named controllers, or skips the
// test. It is removed, with all in it, when the test ends.
func Parent(t testing.TB, controllers ...string) *cgroupslib.Group {
	t.Helper()
	return ParentOn(t, Host(t), controllers...)
}

// ParentOn is Parent on a given host.
func ParentOn(t testing.TB, host *cgroupslib.Host, controllers ...string) *cgroupslib.Group {
	t.Helper()
	ctx, name := testenv.Context(t), testenv.Name()
	parent, err := host.Claim(ctx, name)
	if errors.Is(err, cgroupslib.ErrNotDelegated) && os.Geteuid() == 0 && host.Mode() == cgroupslib.V2 {
		parent, err = host.Claim(ctx, name, cgroupslib.Under("/"))
	}
	if errors.Is(err, cgroupslib.ErrUnavailable) && (!testenv.InGuest() || os.Geteuid() != 0) {
		t.Skipf("cannot make cgroups: %v", err)
	}
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, parent.Remove(ctx)) })
	for _, c := range controllers {
		if parent.Dir(c) == "" {
			t.Skipf("no %s controller", c)
		}
	}
	return parent
}

// Group makes a throwaway group in a throwaway parent, or skips the test if the
// limits cannot be enforced.
func Group(t testing.TB, limits cgroupslib.Limits) *cgroupslib.Group {
	t.Helper()
	return Child(t, Parent(t), "task", limits)
}

// Child makes a group in parent, or skips the test if the limits cannot be enforced.
func Child(t testing.TB, parent *cgroupslib.Group, name string, limits cgroupslib.Limits) *cgroupslib.Group {
	t.Helper()
	g, err := parent.Create(testenv.Context(t), name, limits)
	if errors.Is(err, cgroupslib.ErrUnavailable) {
		t.Skipf("cannot enforce the limits: %v", err)
	}
	must.NoError(t, err)
	return g
}
