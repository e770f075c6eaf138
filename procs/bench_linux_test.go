package procs_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/procs"
)

// BenchmarkStartStop starts a task and kills it, in a new cgroup if there is one.
func BenchmarkStartStop(b *testing.B) {
	bench := func(name string, host func(testing.TB) *cgroupslib.Host, spec procs.Spec) {
		b.Run(name, func(b *testing.B) {
			var parent *cgroupslib.Group
			if host != nil {
				parent = testcg.ParentOn(b, host(b))
			}
			ctx := b.Context()
			spec.Argv = []string{"/bin/sleep", "600"}
			b.ReportAllocs()
			for b.Loop() {
				if parent != nil {
					spec.Cgroup = testcg.Child(b, parent, "task", cgroupslib.Limits{})
				}
				task, err := procs.Start(ctx, spec)
				must.NoError(b, err)
				_, err = task.Stop(ctx, syscall.SIGKILL, 0)
				must.NoError(b, err)
				if parent != nil {
					must.NoError(b, spec.Cgroup.Remove(ctx))
				}
			}
		})
	}
	bench("direct", nil, procs.Spec{})
	bench("helper", nil, procs.Spec{Helper: viaHelper})
	bench("supervised", nil, procs.Spec{StateDir: stateDir(b)})
	bench("v2-direct", testcg.Unified, procs.Spec{})
	bench("v2-helper", testcg.Unified, procs.Spec{Helper: viaHelper})
	bench("host-cgroup", func(t testing.TB) *cgroupslib.Host { return testcg.Host(t) }, procs.Spec{})
}

// BenchmarkProcesses lists a tree of three among a thousand other processes.
func BenchmarkProcesses(b *testing.B) {
	startLogged(b, procs.Spec{Argv: sh("for i in $(seq 1000); do sleep 600 & done; echo ready; wait")}, 1)
	for name, dir := range map[string]string{"tree": "", "supervised": stateDir(b)} {
		b.Run(name, func(b *testing.B) {
			task, _ := startLogged(b, procs.Spec{Argv: sh("sleep 600 & sleep 600 & echo ready; wait"), StateDir: dir}, 1)
			begin := cpuTime()
			for b.Loop() {
				list, err := task.Processes()
				must.NoError(b, err)
				must.Len(b, 3, list)
			}
			b.ReportMetric(float64(cpuTime()-begin)/float64(b.N), "cpu-ns/op")
		})
	}
}

// BenchmarkSupervisorMemory reports what a supervisor shares with no other.
func BenchmarkSupervisorMemory(b *testing.B) {
	var kib int
	for b.Loop() {
		task := start(b, procs.Spec{Argv: sleeper(), StateDir: stateDir(b)})
		data, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", stat(b, task.PID()).Parent))
		must.NoError(b, err)
		_, rest, _ := strings.Cut(string(data), "\nAnonymous:")
		_, err = fmt.Sscan(rest, &kib)
		must.NoError(b, err)
		stop(b, task, 0)
	}
	b.ReportMetric(float64(kib), "KiB")
}
