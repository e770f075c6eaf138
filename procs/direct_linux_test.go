package procs_test

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

func v1Group(t *testing.T, limits cgroupslib.Limits) *cgroupslib.Group {
	testenv.Root(t)
	if testcg.Host(t).Mode() == cgroupslib.V2 {
		t.Skip("needs cgroup v1")
	}
	if s, err := procs.Probe(testenv.Context(t)); err != nil || !s.Direct {
		t.Skip("no direct clone here")
	}
	return testcg.Group(t, limits)
}

func TestV1StartNeedsNoHelper(t *testing.T) {
	g := v1Group(t, cgroupslib.Limits{PidsMax: cgroupslib.Max(1)})
	var task *procs.Task
	must.Zero(t, helpersRun(t, func() { task = start(t, procs.Spec{Argv: sleeper(), Cgroup: g}) }))
	for _, n := range (*cgfs.Group)(g).Nodes() {
		must.Eq(t, strconv.Itoa(task.PID()), testcg.Read(t, g, n.Hierarchy.Controllers, "tasks"))
	}
	testenv.Eventually(t, "the task to hold three descriptors", func() bool {
		fds, _ := os.ReadDir("/proc/" + strconv.Itoa(task.PID()) + "/fd")
		return len(fds) == 3
	})

	must.Positive(t, helpersRun(t, func() { start(t, procs.Spec{Argv: sleeper(), Cgroup: g, IfOccupied: procs.Share}) }))
}

// The kernel would move the caller's pages along with the child.
func TestV1StartOnOtherMemoryNodesUsesTheHelper(t *testing.T) {
	g := v1Group(t, cgroupslib.Limits{})
	if g.Dir("cpuset") == "" || testcg.Read(t, g, cgfs.Cpuset, "cpuset.mems") != "0-1" {
		t.Skip("needs two memory nodes")
	}
	must.NoError(t, os.WriteFile(filepath.Join(g.Dir("cpuset"), "cpuset.mems"), []byte("1"), 0))
	must.Positive(t, helpersRun(t, func() { start(t, procs.Spec{Argv: sleeper(), Cgroup: g}) }))
}

// The child shares the caller's memory, so killing it for that would kill both.
func TestV1StartWithoutMemorySparesTheCaller(t *testing.T) {
	g := v1Group(t, cgroupslib.Limits{MemoryMax: cgroupslib.Max(4096), SwapMax: cgroupslib.Max(0)})
	if task, err := procs.Start(context.Background(), procs.Spec{Argv: sleeper(), Cgroup: g}); err == nil {
		must.NotEq(t, 0, wait(t, keep(t, task, err)).Code)
	}
	must.SliceEmpty(t, members(t, g))
}
