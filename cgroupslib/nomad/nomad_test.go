package nomad_test

import (
	"io/fs"
	"math"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/nomad"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestLimits(t *testing.T) {
	type r = nomad.Resources
	type l = cgroupslib.Limits
	mb := func(n int64) cgroupslib.Limit { return cgroupslib.Max(n << 20) }
	const ms = time.Millisecond
	for _, c := range []struct {
		in     *r
		option nomad.Option
		want   l
	}{
		{nil, nomad.AsQuota(2000), l{}},
		{&r{}, nomad.AsQuota(2000), l{}},
		{&r{CPUMHz: 500}, nil, l{CPUWeight: cgroupslib.Shares(500)}},
		{&r{CPUMHz: 500}, nomad.LinearCurve(), l{CPUWeight: cgroupslib.LinearShares(500)}},
		{&r{CPUMHz: 3000}, nomad.AsQuota(2000), l{CPUQuota: 150 * ms, CPUPeriod: 100 * ms}},
		{&r{CPUMHz: 1}, nomad.AsQuota(2000), l{CPUQuota: ms, CPUPeriod: 100 * ms}},
		{&r{MemoryMB: 256, SecretsMB: 6}, nil, l{MemoryMax: mb(256)}},
		{&r{MemoryMB: 256, MemoryMaxMB: 512}, nil, l{MemoryLow: mb(256), MemoryMax: mb(512)}},
		{&r{MemoryMB: 256}, nomad.SubtractSecrets(), l{MemoryMax: mb(256)}},
		{&r{MemoryMB: 256, MemoryMaxMB: 512, SecretsMB: 6}, nomad.SubtractSecrets(), l{MemoryLow: mb(250), MemoryMax: mb(506)}},
		{&r{MemoryMB: 256, MemoryMaxMB: -1, SecretsMB: 6}, nomad.SubtractSecrets(), l{MemoryLow: mb(250), MemoryMax: cgroupslib.Max(-1)}},
	} {
		got, err := nomad.Limits(c.in, c.option)
		must.NoError(t, err)
		must.Eq(t, c.want, got)
	}
	for _, bad := range []r{
		{CPUMHz: -1}, {CPUMHz: math.MaxInt64}, {CPUMHz: 1 << 32}, {MemoryMB: -1}, {MemoryMB: math.MaxInt64}, {MemoryMaxMB: -2},
		{MemoryMB: 2, MemoryMaxMB: 1}, {MemoryMB: 6, SecretsMB: 6},
	} {
		_, err := nomad.Limits(&bad, nomad.SubtractSecrets(), nomad.AsQuota(1))
		must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint(bad))
	}
	_, err := nomad.Limits(&r{CPUMHz: 1}, nomad.AsQuota(0))
	must.ErrorIs(t, err, fs.ErrInvalid)
}

// layOut makes cgroups as a Nomad client does, and returns the name of their parent.
func layOut(t *testing.T, k *testcg.Kernel) string {
	if k.Fake == nil && !k.V2 {
		testenv.Guest(t) // the layout has one path in all hierarchies, and so begins at the root
	}
	if k.V2 {
		share, reserve := k.Create("share.slice", cgroupslib.Limits{}), k.Create("reserve.slice", cgroupslib.Limits{})
		k.CreateIn(share, "a1.web.scope", cgroupslib.Limits{})
		k.CreateIn(share, "a1.db.scope", cgroupslib.Limits{})
		k.CreateIn(reserve, "a2.job.scope", cgroupslib.Limits{})
		return k.Parent.String()
	}
	all := (*cgfs.Group)(k.Parent)
	for _, name := range []string{"a1.web", "a1.db", "a2.job"} {
		k.CreateIn((*cgroupslib.Group)(all.Without(cgfs.Cpuset)), name, cgroupslib.Limits{})
	}
	cpusets := (*cgroupslib.Group)(all.Without(cgfs.All &^ cgfs.Cpuset))
	k.CreateIn(cpusets, "share", cgroupslib.Limits{})
	k.CreateIn(k.CreateIn(cpusets, "reserve", cgroupslib.Limits{}), "a2.job", cgroupslib.Limits{})
	return k.Parent.String()
}

func TestOpen(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx, parent := testenv.Context(t), layOut(t, k)
		var groups []*cgroupslib.Group
		var pids []int
		for _, task := range []nomad.Task{{AllocID: "a1", Name: "web"}, {AllocID: "a1", Name: "db"}, {AllocID: "a2", Name: "job", Reserved: true}} {
			task.Parent = parent
			g, err := nomad.Open(k.Host, task)
			must.NoError(t, err)
			must.NoError(t, g.Set(ctx, cgroupslib.Limits{MemoryMax: cgroupslib.Max(64 << 20), CPUWeight: cgroupslib.Shares(500)}))
			groups, pids = append(groups, g), append(pids, k.Idle(g))
		}
		must.Eq(t, !k.V2, groups[0].Dir("cpuset") == groups[1].Dir("cpuset"))
		must.StrContains(t, groups[2].Dir("cpuset"), "/reserve")

		// Nor are the children of one sharing task another's.
		inner := k.CreateIn(groups[0], "exec", cgroupslib.Limits{})
		k.Idle(inner)
		_, err := groups[1].Child("exec")
		must.ErrorIs(t, err, fs.ErrNotExist)
		must.NoError(t, k.CreateIn(groups[1], "exec", cgroupslib.Limits{}).Remove(ctx))

		must.NoError(t, groups[0].Freeze(ctx))
		must.NoError(t, groups[0].Kill(ctx))
		must.ErrorIs(t, groups[0].Remove(ctx), cgroupslib.ErrBorrowed)
		left, err := k.Parent.Procs()
		must.NoError(t, err)
		must.SliceContainsAll(t, pids[1:], left)

		_, err = nomad.Open(k.Host, nomad.Task{AllocID: "a1", Name: "web", Reserved: true, Parent: parent})
		must.ErrorIs(t, err, fs.ErrNotExist)
		for _, bad := range []nomad.Task{{}, {AllocID: "a1"}, {AllocID: "a1", Name: "web/../../x"}} {
			_, err := nomad.Open(k.Host, bad)
			must.ErrorIs(t, err, fs.ErrInvalid)
		}
		if k.Fake != nil {
			_, err := nomad.Open(k.Host, nomad.Task{AllocID: "a1", Name: "web"})
			must.ErrorContains(t, err, map[bool]string{true: "/nomad.slice/share.slice/a1.web.scope", false: "/cpu/nomad/a1.web"}[k.V2])
		}
	}, "cpu", "memory", "cpuset")
}
