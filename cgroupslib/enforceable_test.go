package cgroupslib_test

import (
	"io/fs"
	"runtime"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestQuotaAboveAnAncestorsIsForeseen(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		parent := k.CreateIn(k.Create("limited", limits{CPUQuota: 50 * ms}), "parent", none)
		// This is the parent as a container sees it, at the top of a mount.
		n, err := (*cgfs.Group)(parent).Node(cgfs.CPU)
		must.NoError(t, err)
		mount := *n.Hierarchy
		mount.Mount = n.Dir()
		n.Hierarchy, n.Path = &mount, "/"
		top := (*cgroupslib.Group)(cgfs.NewGroup((*cgfs.Group)(parent).Host(), n))

		for _, c := range []struct {
			want limits
			fits bool
		}{
			{limits{CPUQuota: 50 * ms}, true},
			{limits{CPUQuota: 51 * ms}, false},
			{limits{CPUQuota: 100 * ms, CPUPeriod: 200 * ms}, true},
			{limits{CPUQuota: 20 * ms, CPUPeriod: 30 * ms}, false},
			{limits{CPUQuota: cgroupslib.Unlimited}, true},
		} {
			g := k.CreateIn(parent, "own", limits{CPUQuota: ms})
			for _, sift := range []func(limits) (limits, []cgroupslib.Skipped, error){parent.Enforceable, top.Enforceable, g.Settable} {
				kept, skipped, err := sift(c.want)
				must.NoError(t, err)
				fits := c.fits || k.V2
				must.Eq(t, pick(fits, []string{"CPUQuota"}, nil), fields(t, skipped))
				must.Eq(t, pick(fits, limits{CPUPeriod: c.want.CPUPeriod}, c.want), kept)
				must.NoError(t, k.CreateIn(parent, "task", kept).Remove(t.Context()))
			}
			must.Eq(t, c.fits || k.V2, g.Set(t.Context(), c.want) == nil)
			must.NoError(t, g.Remove(t.Context()))
			must.SliceEmpty(t, childrenOf(t, parent))
		}
	}, "cpu")
}

func TestMissingDiskIsForeseen(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		rate := cgroupslib.Max(mib)
		want, there := limits{IOMax: []cgroupslib.IOMax{{Device: "0:999", ReadBPS: rate}}}, none
		if runtime.GOOS == "linux" {
			want.IOMax = append(want.IOMax, cgroupslib.IOMax{Device: "/dev/no-such-disk", WriteBPS: rate})
		}
		if k.Fake != nil || testenv.InGuest() {
			there.IOMax = []cgroupslib.IOMax{{Device: disk, ReadBPS: rate}}
			want.IOMax = append(want.IOMax, there.IOMax...)
		}
		g := k.Create("task", there)
		before := limitsOf(t, g)
		for _, sift := range []func(limits) (limits, []cgroupslib.Skipped, error){k.Parent.Enforceable, g.Settable} {
			kept, skipped, err := sift(want)
			must.NoError(t, err)
			must.Eq(t, there, kept)
			must.Eq(t, []string{"IOMax"}, fields(t, skipped))
			must.ErrorContains(t, skipped[0].Err, "0:999")

			_, _, err = sift(limits{IOMax: []cgroupslib.IOMax{{Device: "/dev/no-such-disk", ReadBPS: cgroupslib.Max(0)}}})
			must.ErrorIs(t, err, fs.ErrInvalid)
		}
		must.Eq(t, before, limitsOf(t, g))
		must.Eq(t, []string{"task"}, childrenOf(t, k.Parent))
	}, "io")
}
