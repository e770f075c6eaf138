package cgroupslib_test

import (
	"testing"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/containerd/cgroups/v3/cgroup2/stats"
	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

// An independent reader sees what we wrote, and what we measure. It has no getter
// for some limits, so those are compared with the kernel's own text.
func TestContainerdAgrees(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Host(t))
	want := everyLimitOn(t, k.Host, k.Parent)
	g := k.Create("task", want)
	k.Hold(g, 8*mib)
	must.NoError(t, g.Freeze(testenv.Context(t)))
	near := func(ours, theirs uint64) {
		t.Helper()
		must.Between(t, theirs*8/10, ours, theirs*12/10)
	}
	text := func(c cgfs.Controller, file, want string) {
		t.Helper()
		must.Eq(t, want, testcg.Read(t, g, c, file))
	}

	if k.V2 {
		manager, err := cgroup2.Load(g.String())
		must.NoError(t, err)
		theirs, err := manager.Stat()
		must.NoError(t, err)
		must.Eq(t, []uint64{64 * mib, 8 * mib, 77}, []uint64{theirs.Memory.UsageLimit, theirs.Memory.SwapLimit, theirs.Pids.Limit})
		must.SliceContainsFunc(t, theirs.Hugetlb, "2MB", func(h *stats.HugeTlbStat, size string) bool { return h.Pagesize == size && h.Max == 4*mib })
		ours := statsOf(t, g)
		near(ours.Memory.Current.Value, theirs.Memory.Usage)
		near(ours.Memory.Anon.Value, theirs.Memory.Anon)
		later, err := manager.Stat() // a frozen task's last slice is counted late
		must.NoError(t, err)
		must.Between(t, theirs.CPU.UsageUsec, uint64(ours.CPU.Total.Value.Microseconds()), later.CPU.UsageUsec)
		must.Eq(t, theirs.Pids.Current, ours.Pids.Current.Value)
		text(cgfs.CPU, "cpu.max", "30000 50000")
		if want.CPUBurst != nil {
			text(cgfs.CPU, "cpu.max.burst", "5000")
		}
		text(cgfs.Memory, "memory.low", "16777216")
		text(cgfs.Memory, "memory.min", "4194304")
		text(cgfs.Memory, "memory.high", "50331648")
		text(cgfs.IO, "io.max", "1:0 rbps=1048576 wbps=max riops=100 wiops=200")
		return
	}

	group, err := cgroup1.Load(cgroup1.StaticPath(g.String()))
	must.NoError(t, err)
	theirs, err := group.Stat(cgroup1.IgnoreNotExist)
	must.NoError(t, err)
	must.Eq(t, []uint64{64 * mib, 72 * mib, 77}, []uint64{theirs.Memory.Usage.Limit, theirs.Memory.Swap.Limit, theirs.Pids.Limit})
	must.Eq(t, cgroup1.Frozen, group.State())
	ours := statsOf(t, g)
	near(ours.Memory.Current.Value, theirs.Memory.Usage.Usage)
	near(ours.Memory.Anon.Value, theirs.Memory.TotalRSS)
	later, err := group.Stat(cgroup1.IgnoreNotExist)
	must.NoError(t, err)
	must.Between(t, theirs.CPU.Usage.Total, uint64(ours.CPU.Total.Value), later.CPU.Usage.Total)
	must.Eq(t, theirs.Pids.Current, ours.Pids.Current.Value)
	text(cgfs.CPU, "cpu.cfs_quota_us", "30000")
	text(cgfs.CPU, "cpu.cfs_period_us", "50000")
	text(cgfs.IO, "blkio.throttle.write_iops_device", "1:0 200")
}
