package cgroupslib_test

import (
	"os"
	"runtime"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

// cpusOfNewTask returns how many CPUs a task in a new child of parent may run on.
func cpusOfNewTask(t *testing.T, k *testcg.Kernel, parent *cgroupslib.Group) int {
	t.Helper()
	g := k.CreateIn(parent, testenv.Name(), none)
	var set unix.CPUSet
	must.NoError(t, unix.SchedGetaffinity(k.Idle(g), &set))
	must.NoError(t, g.Remove(testenv.Context(t)))
	return set.Count()
}

func v1WithCPUs(t *testing.T) (k *testcg.Kernel, cpus int) {
	t.Helper()
	testenv.Guest(t)
	if runtime.NumCPU() < 2 {
		t.Skip("needs two CPUs")
	}
	return realOn(t, cgroupslib.V1, "cpuset"), runtime.NumCPU()
}

func TestClaimAfterHotplug(t *testing.T) {
	k, cpus := v1WithCPUs(t)
	claim := func(name string) *cgroupslib.Group {
		g, err := k.Host.Claim(t.Context(), name)
		must.NoError(t, err)
		return g
	}
	name, lateName, narrowName := k.Parent.String()[1:], testenv.Name(), testenv.Name()
	narrow := claim(narrowName)
	defer func() { must.NoError(t, narrow.Remove(testenv.Context(t))) }()
	writeRaw(t, narrow, cgfs.Cpuset, "cpuset.cpus", "0")
	must.Eq(t, 1, cpusOfNewTask(t, k, claim(narrowName)))

	online := "/sys/devices/system/cpu/cpu" + strconv.Itoa(cpus-1) + "/online"
	has := func(g *cgroupslib.Group) (n int) {
		ids, err := cgfs.ParseIDs(testcg.Read(t, g, cgfs.Cpuset, "cpuset.cpus"))
		must.NoError(t, err)
		return len(ids)
	}
	root, err := k.Host.Open("/")
	must.NoError(t, err)
	setForTest(t, online, "0")
	testenv.Eventually(t, "the CPU is erased", func() bool { return has(k.Parent) == cpus-1 })
	late := claim(lateName)
	defer func() { must.NoError(t, late.Remove(testenv.Context(t))) }()
	must.NoError(t, os.WriteFile(online, []byte("1"), 0))
	testenv.Eventually(t, "the CPU is back", func() bool { return has(root) == cpus })

	must.Eq(t, cpus, cpusOfNewTask(t, k, claim(name)))
	must.Eq(t, cpus, cpusOfNewTask(t, k, claim(lateName)))
	must.Eq(t, 1, cpusOfNewTask(t, k, claim(narrowName)))
}

func TestClaimBesideAnExclusiveCpuset(t *testing.T) {
	k, cpus := v1WithCPUs(t)
	under := cgroupslib.Under(k.Parent.String())
	// Only the child of an exclusive cpuset can be exclusive.
	writeRaw(t, k.Parent, cgfs.Cpuset, "cpuset.cpu_exclusive", "1")
	theirs := k.Create("theirs", none)
	writeRaw(t, theirs, cgfs.Cpuset, "cpuset.cpu_exclusive", "1")

	// With no CPU left, there is no cpuset.
	parent, err := k.Host.Claim(t.Context(), "parent", under)
	must.NoError(t, err)
	must.Eq(t, "", parent.Dir("cpuset"))
	must.ErrorIs(t, failure(k.Host.Claim(t.Context(), "parent", under, cgroupslib.RequireDelegated("cpuset"))), cgroupslib.ErrNotDelegated)

	writeRaw(t, theirs, cgfs.Cpuset, "cpuset.cpus", "0")
	parent, err = k.Host.Claim(t.Context(), "parent", under)
	must.NoError(t, err)
	must.Eq(t, cpus-1, cpusOfNewTask(t, k, parent))
	must.Eq(t, cpus-1, cpusOfNewTask(t, k, k.Parent))

	must.NoError(t, theirs.Remove(testenv.Context(t)))
	testenv.Eventually(t, "the parent has the CPU", func() bool {
		parent, err = k.Host.Claim(t.Context(), "parent", under)
		must.NoError(t, err)
		return cpusOfNewTask(t, k, parent) == cpus
	})
}

func TestHarmfulSettingsAreNotInherited(t *testing.T) {
	k := realOn(t, cgroupslib.V1, "memory")
	place := k.Create("place", none)
	writeRaw(t, place, cgfs.Memory, "memory.oom_control", "1")
	if testenv.InGuest() { // the host may have a release agent
		writeRaw(t, place, cgfs.Memory, "notify_on_release", "1")
	}
	host := testcg.Host(t, cgroupslib.WithControllers("memory"))
	parent, err := host.Claim(t.Context(), "parent", cgroupslib.Under(place.Dir("memory")))
	must.NoError(t, err)
	must.Eq(t, "0", testcg.Read(t, k.CreateIn(parent, "empty", none), cgfs.Memory, "notify_on_release"))
	for _, parent := range []*cgroupslib.Group{parent, borrow(t, k, place)} {
		g := k.CreateIn(parent, "task", limits{MemoryMax: mebibytes(8), SwapMax: mebibytes(0)})
		must.StrHasPrefix(t, "oom_kill_disable 0", testcg.Read(t, g, cgfs.Memory, "memory.oom_control"))
		k.Overrun(g, g)
	}
}
