// The runtime would keep files of the cpu hierarchy open, which could then not be unmounted.
//go:debug containermaxprocs=0

package cgfs_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

const top = "/sys/fs/cgroup/"

// live takes a task through its life on the hierarchies as they are mounted now.
func live(t *testing.T) {
	ctx := testenv.Context(t)
	k := testcg.On(t, testcg.Host(t))
	want := cgroupslib.Limits{CPUWeight: cgroupslib.Weight(7), MemoryMax: cgroupslib.Max(8 << 20), PidsMax: cgroupslib.Max(9)}
	g := k.Create("task", want)
	got, err := g.Limits()
	must.NoError(t, err)
	must.Eq(t, want, cgroupslib.Limits{CPUWeight: got.CPUWeight, MemoryMax: got.MemoryMax, PidsMax: got.PidsMax})

	inner := k.CreateIn(g, "inner", cgroupslib.Limits{})
	k.Overrun(inner, g)
	kills, err := (*cgfs.Group)(g).OOMKills()
	must.NoError(t, err)
	must.Positive(t, kills)

	cmd := testcg.Shell(t, inner, "exec sleep 1000")
	stats, err := g.Stats()
	must.NoError(t, err)
	must.Positive(t, stats.CPU.Total.Value)
	opened, err := k.Host.OpenAt(g.Location())
	must.NoError(t, err)
	resolved, err := cgfs.Resolve((*cgfs.Group)(opened).Ref())
	must.NoError(t, err)
	pids, err := resolved.Procs()
	must.NoError(t, err)
	must.Eq(t, []int{cmd.Process.Pid}, pids)

	must.NoError(t, g.Freeze(ctx))
	must.NoError(t, g.Remove(ctx))
	must.EqError(t, cmd.Wait(), "signal: killed")
}

func TestV2MountOptions(t *testing.T) {
	testenv.Guest(t)
	if testcg.Host(t).Mode() != cgroupslib.V2 {
		t.Skip("needs cgroup v2")
	}
	remount := func(options string) error { return unix.Mount("", top, "", unix.MS_REMOUNT, options) }
	t.Cleanup(func() { must.NoError(t, remount("")) })
	for _, option := range []string{
		"nsdelegate", "favordynmods", "memory_localevents", "memory_recursiveprot", "memory_hugetlb_accounting", "pids_localevents",
		"nsdelegate,memory_localevents,memory_recursiveprot",
	} {
		t.Run(option, func(t *testing.T) {
			err := remount(option)
			if errors.Is(err, unix.EINVAL) {
				t.Skip("the kernel lacks the option")
			}
			must.NoError(t, err)
			live(t)
		})
	}
}

// booted are the guest's hierarchies that can be taken apart. Memory and blkio cannot, since
// the kernel keeps their removed cgroups for as long as pages are charged to them.
var booted = []string{"cpu,cpuacct", "cpuset", "pids", "freezer", "devices", "hugetlb"}

// awaitControllers waits for a column of /proc/cgroups to have a value for the booted controllers.
func awaitControllers(t *testing.T, column int, want string) {
	names := strings.Split(strings.Join(booted, ","), ",")
	testenv.Eventually(t, "the kernel lets the controllers go", func() bool {
		table, err := os.ReadFile("/proc/cgroups")
		must.NoError(t, err)
		for line := range strings.Lines(string(table)) {
			if f := strings.Fields(line); slices.Contains(names, f[0]) && f[column] != want {
				return false
			}
		}
		return true
	})
}

// replaceV1 unmounts hierarchies, and mounts others. Each is named by its options. The kernel
// forgets a hierarchy only if it has no child when it is unmounted.
func replaceV1(t *testing.T, old, mounts []string) {
	dir := func(options string) string {
		if slices.Contains(booted, options) {
			return top + options
		}
		return top + "with " + strings.ReplaceAll(options, "/", "_")
	}
	awaitControllers(t, 2, "1")
	for _, options := range old {
		must.NoError(t, unix.Unmount(dir(options), 0))
		must.NoError(t, os.Remove(dir(options)))
	}
	awaitControllers(t, 1, "0")
	for _, options := range mounts {
		must.NoError(t, os.Mkdir(dir(options), 0o755))
		must.NoError(t, unix.Mount("cgroup", dir(options), "cgroup", 0, options))
	}
}

func TestV1MountOptions(t *testing.T) {
	testenv.Guest(t)
	if testcg.Host(t).Mode() != cgroupslib.V1 {
		t.Skip("needs cgroup v1 alone")
	}
	// See the guest's init for these.
	for _, name := range []string{"cpu", "cpuset", "freezer"} {
		must.NoError(t, os.Remove(top+name+"/pinned"))
	}
	mounted := booted
	t.Cleanup(func() {
		replaceV1(t, mounted, booted)
		for _, name := range []string{"cpu", "cpuset", "freezer"} {
			must.NoError(t, os.Mkdir(top+name+"/pinned", 0o755))
		}
		must.NoError(t, os.WriteFile(top+"cpu/pinned/cpu.cfs_quota_us", []byte("100000"), 0))
		must.NoError(t, os.WriteFile(top+"freezer/pinned/freezer.state", []byte("FROZEN"), 0))
	})
	for name, mounts := range map[string][]string{
		"together":       {"cpu,cpuacct,cpuset,pids,freezer,devices,hugetlb"},
		"apart":          {"cpu", "cpuacct", "pids", "freezer", "none,name=cpuset"},
		"odd pairs":      {"cpuset,cpu", "cpuacct,freezer", "pids,devices,name=memory"},
		"clone_children": {"cpuset,clone_children", "cpu,cpuacct,xattr", "pids,freezer,release_agent=/bin/true"},
		"cpuset_v2_mode": {"cpuset,cpuset_v2_mode", "cpu,cpuacct,pids,freezer"},
		"noprefix":       {"cpuset,noprefix", "cpu,cpuacct,pids,freezer"},
	} {
		replaceV1(t, mounted, mounts)
		mounted = mounts
		t.Run(name, func(t *testing.T) {
			live(t)
			if _, err := (*cgfs.Host)(testcg.Host(t)).Hierarchy(cgfs.Cpuset); name == "noprefix" {
				must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
				must.ErrorContains(t, err, "is mounted with noprefix")
			} else {
				must.Eq(t, name == "apart", err != nil)
			}
		})
	}
}
