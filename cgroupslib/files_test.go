package cgroupslib_test

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func withFile(name, value string) limits { return limits{Files: map[string]string{name: value}} }

// noSuchDisk makes a Set fail after its files are written.
var noSuchDisk = []cgroupslib.IOMax{{Device: "0:999", ReadBPS: cgroupslib.Max(mib)}}

func TestFilesThatAreRefused(t *testing.T) {
	for reason, names := range map[string][]string{
		"not a path":        {"../cpu.idle", "/sys/fs/cgroup/cpu.idle", "child/cpu.idle"},
		"CONTROLLER.NAME":   {"", "tasks", "release_agent", ".", "..", "cpu.", ".idle", "cpu..idle", "CPU.idle", "cpu.idle\n", "cpu.i dle", "cpu." + strings.Repeat("x", mib)},
		"only cgroup.max.*": {"cgroup.procs", "cgroup.kill", "cgroup.freeze", "cgroup.subtree_control", "cgroup.max"},
		"use package":       {"cpuset.cpus", "cpuset.memory_migrate", "devices.allow"},
		"use Freeze":        {"freezer.state"},
		"use the field":     {"cpu.weight.nice", "io.bfq.weight", "memory.soft_limit_in_bytes", "hugetlb.1GB.max", "hugetlb.64KB.rsvd.limit_in_bytes"},
		"read back":         {"memory.reclaim", "memory.force_empty", "cpu.pressure", "memory.peak", "memory.failcnt"},
	} {
		for _, name := range names {
			err := withFile(name, "1").Validate()
			must.ErrorIs(t, err, fs.ErrInvalid)
			must.ErrorContains(t, err, reason)
			must.Less(t, 200, len(err.Error()))
		}
	}
	for _, value := range []string{"", " \n", "1\x00", strings.Repeat("1", 4097)} {
		must.ErrorIs(t, withFile("cpu.idle", value).Validate(), fs.ErrInvalid)
	}
	for _, name := range []string{"cpu.idle", "memory.zswap.max", "misc.max", "cgroup.max.depth", "net_cls.classid"} {
		must.NoError(t, withFile(name, "1").Validate())
	}
}

func TestFilesCannotSetWhatAFieldSets(t *testing.T) {
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		fake := cgrouptest.New(t, mode)
		g := testcg.Child(t, testcg.ParentOn(t, fake.Host()), "task", none)
		mark := len(fake.Writes())
		must.NoError(t, g.Set(t.Context(), everyLimit(mode == cgroupslib.V2)))
		must.SliceNotEmpty(t, fake.Writes()[mark:])
		for _, write := range fake.Writes()[mark:] {
			must.ErrorContains(t, withFile(write.File, write.Value).Validate(), "use the field")
		}
	}
}

func TestIdleFileAndWeight(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx, idle, weight := t.Context(), withFile("cpu.idle", "1\n"), limits{CPUWeight: cgroupslib.Weight(300)}
		if _, skipped, _ := k.Parent.Enforceable(idle); len(skipped) > 0 {
			must.ErrorIs(t, failure(k.Parent.Create(ctx, "task", idle)), cgroupslib.ErrUnavailable)
			t.Skip("no cpu.idle")
		}
		g := k.Create("task", weight)
		must.ErrorIs(t, g.Set(ctx, limits{Files: idle.Files, IOMax: noSuchDisk}), fs.ErrInvalid)
		must.Eq(t, "0", testcg.Read(t, g, cgfs.CPU, "cpu.idle"))
		must.Eq(t, weight.CPUWeight, limitsOf(t, g).CPUWeight)
		must.ErrorIs(t, g.Set(ctx, withFile("cpu.idle", "7")), fs.ErrInvalid)

		must.NoError(t, g.Set(ctx, idle))
		must.Eq(t, "1", testcg.Read(t, g, cgfs.CPU, "cpu.idle"))
		must.ErrorIs(t, g.Set(ctx, weight), cgroupslib.ErrUnavailable)
		_, skipped, err := g.Settable(weight)
		must.NoError(t, err)
		must.Eq(t, []string{"CPUWeight"}, fields(t, skipped))
		kept, _, err := k.Parent.Enforceable(limits{Files: idle.Files, CPUWeight: weight.CPUWeight})
		must.NoError(t, err)
		must.Eq(t, idle, kept)

		weight.Files = map[string]string{"cpu.idle": "0"}
		must.NoError(t, g.Set(ctx, weight))
		must.Eq(t, weight.CPUWeight, limitsOf(t, g).CPUWeight)
	}, "cpu", "io")
}

func TestMissingFilesAreForeseen(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		want := limits{Files: map[string]string{"pids.nothing": "1", "nothing.max": "1", "cgroup.max.depth": "3"}}
		there := pick(k.V2, none, withFile("cgroup.max.depth", "3"))
		must.ErrorIs(t, failure(k.Parent.Create(t.Context(), "task", want)), cgroupslib.ErrUnavailable)
		g := k.Create("task", there)
		for _, check := range []func(limits) (limits, []cgroupslib.Skipped, error){k.Parent.Enforceable, g.Settable} {
			kept, skipped, err := check(want)
			must.NoError(t, err)
			must.Eq(t, there, kept)
			must.Eq(t, []string{"Files"}, fields(t, skipped))
		}
		must.MapLen(t, 3, want.Files)
		must.Eq(t, []string{"task"}, childrenOf(t, k.Parent))
	}, "pids")
}

func TestFileLimitsNesting(t *testing.T) {
	k := testcg.On(t, testcg.Unified(t))
	g := k.Create("task", withFile("cgroup.max.descendants", "1"))
	k.CreateIn(g, "first", none)
	must.Error(t, failure(g.Create(t.Context(), "second", none)))
}

func TestFileThatReadsOtherwiseIsRestored(t *testing.T) {
	k := realOn(t, cgroupslib.V1, "io", "memory")
	g, off := k.Create("task", none), withFile("memory.oom_control", "1")
	must.ErrorContains(t, g.Set(t.Context(), limits{Files: off.Files, IOMax: noSuchDisk}), "IOMax")
	must.StrHasPrefix(t, "oom_kill_disable 0", testcg.Read(t, g, cgfs.Memory, "memory.oom_control"))
	must.NoError(t, g.Set(t.Context(), off))
	must.StrHasPrefix(t, "oom_kill_disable 1", testcg.Read(t, g, cgfs.Memory, "memory.oom_control"))
}

func TestFileWithALineForEachDiskIsRestored(t *testing.T) {
	k := realOn(t, cgroupslib.V1, "io")
	testenv.Guest(t)
	const file = "blkio.bfq.weight_device"
	for _, loop := range []string{"loop0", "loop1"} {
		scheduler := "/sys/block/" + loop + "/queue/scheduler"
		if offered, _ := os.ReadFile(scheduler); !strings.Contains(string(offered), "bfq") {
			t.Skip("loop devices cannot use bfq")
		}
		must.NoError(t, os.WriteFile(scheduler, []byte("bfq"), 0))
		defer func() { must.NoError(t, os.WriteFile(scheduler, []byte("none"), 0)) }()
	}
	g := k.Create("task", withFile(file, "7:0 200"))
	both := withFile(file, "7:0 300\n7:1 400\n")
	must.ErrorContains(t, g.Set(t.Context(), limits{Files: both.Files, IOMax: noSuchDisk}), "IOMax")
	must.Eq(t, "default 100\n7:0 200", testcg.Read(t, g, cgfs.IO, file))
	must.NoError(t, g.Set(t.Context(), both))
	must.SliceContainsAll(t, []string{"default 100", "7:0 300", "7:1 400"}, strings.Split(testcg.Read(t, g, cgfs.IO, file), "\n"))
}

func TestFileEnablesItsController(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Host(t))
	root, err := k.Host.Open("/")
	must.NoError(t, err)
	if !k.V2 || !slices.Contains(strings.Fields(testcg.Read(t, root, cgfs.Freezer, "cgroup.controllers")), "rdma") {
		t.Skip("no rdma controller on v2")
	}
	// Only a file that exists can tell that the guest has no such device.
	g := k.CreateIn(k.Create("pool", none), "task", none)
	must.ErrorIs(t, g.Set(t.Context(), withFile("rdma.max", "mlx4_0 hca_handle=2")), fs.ErrInvalid)
	must.StrContains(t, testcg.Read(t, g, cgfs.Freezer, "cgroup.controllers"), "rdma")
}

func TestFileEnablesItsControllerInABorrowedParent(t *testing.T) {
	fake := cgrouptest.New(t, cgroupslib.V2)
	borrowed, err := fake.Host().Open(testcg.Child(t, testcg.ParentOn(t, fake.Host()), "theirs", none).String())
	must.NoError(t, err)
	g, err := borrowed.Create(t.Context(), "task", withFile("cpu.idle", "1"))
	must.NoError(t, err)
	must.Eq(t, "1", fake.Read(g, "cpu.idle"))
}
