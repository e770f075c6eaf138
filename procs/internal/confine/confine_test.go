package confine

import (
	"errors"
	"io/fs"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs/sandbox"
)

// The tests of package sandbox check the enforcement itself, on running tasks.

func TestMain(m *testing.M) { testenv.Main(m) }

func TestNoPolicyIsNoWork(t *testing.T) {
	for _, p := range []*sandbox.Policy{nil, {}} {
		c, err := New(p)
		must.NoError(t, err)
		must.Nil(t, c)
		pending, err := c.BeforeUser()
		must.NoError(t, err)
		must.NoError(t, pending.AfterUser())
	}
}

func TestWeakHostIsRefused(t *testing.T) {
	var c Config
	strict, tolerant := &sandbox.Paths{}, &sandbox.Paths{TolerateTruncate: true}
	must.ErrorIs(t, c.setPaths(tolerant, sandbox.Support{}), errors.ErrUnsupported)
	must.ErrorIs(t, c.setPaths(strict, sandbox.Support{Landlock: 2}), errors.ErrUnsupported)
	err := c.setCapabilities(&sandbox.Capabilities{Keep: []string{"kill", "net_raw"}}, sandbox.Support{Capabilities: []string{"CAP_KILL"}})
	must.ErrorIs(t, err, fs.ErrPermission)
	must.ErrorContains(t, err, "keep CAP_NET_RAW,")
	must.Eq(t, Config{}, c)

	must.NoError(t, c.setPaths(tolerant, sandbox.Support{Landlock: 2}))
	must.Eq(t, Config{NoNewPrivs: true, Landlock: 2}, c)
}
