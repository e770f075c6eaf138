package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs"
)

// ownCPUTime returns what the worker's own threads use while f runs. Unlike the time on the
// clock, it says much the same on a busy machine.
func ownCPUTime(f func()) time.Duration {
	used := func() time.Duration {
		var u unix.Rusage
		check(unix.Getrusage(unix.RUSAGE_SELF, &u))
		return time.Duration(u.Utime.Nano() + u.Stime.Nano())
	}
	runtime.GC()
	before := used()
	f()
	return used() - before
}

// startStubborn starts n tasks that ignore SIGTERM, in cgroups if parent is not nil.
func (w *worker) startStubborn(parent *cgroupslib.Group, n int) (tasks []*procs.Task) {
	for range n {
		spec := procs.Spec{Argv: []string{"sh", "-c", `trap "" TERM; exec "$0" "$1"`, w.sleep[0], w.sleep[1]}}
		if parent != nil {
			spec.Cgroup = must(parent.Create(w.ctx, w.name(), cgroupslib.Limits{}))
		}
		tasks = append(tasks, must(procs.Start(w.ctx, spec)))
	}
	for _, task := range tasks {
		eventually("a task to sleep", func() bool { return read(fmt.Sprintf("/proc/%d/comm", task.PID())) == "sleep" })
	}
	return tasks
}

// stopAll stops the tasks at once, and returns the CPU time that this took.
func (w *worker) stopAll(tasks []*procs.Task) time.Duration {
	return ownCPUTime(func() {
		var stopped sync.WaitGroup
		for _, task := range tasks {
			stopped.Go(func() {
				exit := must(task.Stop(w.ctx, unix.SIGTERM, 100*time.Millisecond))
				expect(exit.Signal == unix.SIGKILL, "the task ended with %+v", exit)
				check(task.Close())
			})
		}
		stopped.Wait()
	})
}

func stopManyV1(w *worker) {
	var cpu [2]time.Duration
	var threads, mebibytes [2]int
	for i, n := range []int{500, 5000} {
		tasks := w.startStubborn(w.parents[needV1], n)
		debug.FreeOSMemory()
		write("/proc/self/clear_refs", "5") // which resets the peak
		cpu[i] = w.stopAll(tasks)
		// The runtime keeps its threads, so that is a peak too.
		threads[i], mebibytes[i] = procNumber(os.Getpid(), "status", "Threads"), procNumber(os.Getpid(), "status", "VmHWM")>>10
		for _, task := range tasks {
			check(task.Cgroup().Remove(w.ctx))
		}
	}
	emit(cost("v1: CPU time to stop 5,000 tasks at once", fmt.Sprintf("%s, %d threads", growth(cpu[0], cpu[1]), threads[1])))
	note("for 500 tasks %d threads; the caller's peak memory: %d MiB for 500, %d MiB for 5,000", threads[0], mebibytes[0], mebibytes[1])
}

func stopManyTrees(w *worker) {
	const alone = 21
	var one, all [2]time.Duration
	for i, n := range []int{250, 2500} {
		tasks := w.startStubborn(nil, n+alone)
		var laps []time.Duration
		for _, task := range tasks[n:] {
			laps = append(laps, ownCPUTime(func() { w.stop(task) }))
		}
		one[i], all[i] = median(laps), w.stopAll(tasks[:n])
	}
	threads := procNumber(os.Getpid(), "status", "Threads")
	emit(cost("No cgroup: CPU time to stop 2,500 tasks at once", fmt.Sprintf("%s, %d threads", growth(all[0], all[1]), threads)))
	note("one task beside 2,500: %s", growth(one[0], one[1]))
}
