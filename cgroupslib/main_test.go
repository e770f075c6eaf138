package cgroupslib_test

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type limits = cgroupslib.Limits

const mib = 1 << 20

var (
	none      = limits{}
	unlimited = cgroupslib.Max(cgroupslib.Unlimited)
)

func procsOf(t must.T, g *cgroupslib.Group) []int {
	t.Helper()
	pids, err := g.Procs()
	must.NoError(t, err)
	return pids
}

func childrenOf(t must.T, g *cgroupslib.Group) []string {
	t.Helper()
	names, err := g.Children()
	must.NoError(t, err)
	return names
}

func limitsOf(t must.T, g *cgroupslib.Group) limits {
	t.Helper()
	l, err := g.Limits()
	must.NoError(t, err)
	return l
}

func statsOf(t must.T, g *cgroupslib.Group) cgroupslib.Stats {
	t.Helper()
	s, err := g.Stats()
	must.NoError(t, err)
	return s
}

func frozen(t must.T, g *cgroupslib.Group) bool {
	t.Helper()
	is, err := g.Frozen()
	must.NoError(t, err)
	return is
}

func feature(t must.T, host *cgroupslib.Host, name string) cgroupslib.Feature {
	t.Helper()
	for _, f := range host.Features() {
		must.Eq(t, f.Available, f.Reason == "", must.Sprint(f))
		if f.Name == name {
			return f
		}
	}
	t.Fatalf("no feature %q", name)
	return cgroupslib.Feature{}
}

// pick returns what holds on the version in use.
func pick[T any](v2 bool, onV1, onV2 T) T {
	if v2 {
		return onV2
	}
	return onV1
}

// failure drops a result, for calls that must fail.
func failure[T any](_ T, err error) error { return err }
