package shortage

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

// Pids sweeps how many more threads and processes the caller's cgroup may have. That
// includes the cgroups that a round claims beneath it.
//
// The Go runtime crashes if it cannot start a thread, so it is given idle ones first.
// Code that uses threads up, or needs many at once, still crashes, and fails the test.
func Pids(t *testing.T, round Round) {
	t.Helper()
	isolate(t, "pids", func(t *testing.T) string {
		parent := testcg.ParentOn(t, testcg.Host(t, cgroupslib.WithControllers("pids")), "pids")
		return testcg.Child(t, parent, "caller", cgroupslib.Limits{}).Dir("pids")
	}, func(t *testing.T, dir string) {
		write := func(file, value string) error { return os.WriteFile(filepath.Join(dir, file), []byte(value), 0) }
		must.NoError(t, write("cgroup.procs", "0"))
		sweep(t, func(t testing.TB, free int) func() {
			startIdleThreads(t, runtime.GOMAXPROCS(0)+12)
			text, err := os.ReadFile(filepath.Join(dir, "pids.current"))
			must.NoError(t, err)
			current, err := strconv.Atoi(strings.TrimSpace(string(text)))
			must.NoError(t, err)
			must.NoError(t, write("pids.max", strconv.Itoa(current+free)))
			return lifter(t, func() error { return write("pids.max", "max") })
		}, round)
	})
}

// startIdleThreads occupies n threads at once. The runtime keeps them afterwards.
func startIdleThreads(t testing.TB, n int) {
	var locked, done sync.WaitGroup
	locked.Add(n)
	for range n {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
	// A thread that a locked goroutine asks for is started later, by another thread, and
	// on a busy machine that could be after the limit is set.
	testenv.Eventually(t, "the runtime's threads to start", func() bool {
		wanted := []metrics.Sample{{Name: "/sched/threads/total:threads"}}
		metrics.Read(wanted)
		started, err := os.ReadDir("/proc/self/task")
		return err == nil && uint64(len(started)) >= wanted[0].Value.Uint64()
	})
}
