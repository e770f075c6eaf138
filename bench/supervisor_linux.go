package main

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs"
)

// supervisorCost starts tasks through the reference driver, which makes its
// cgroups beneath the ones that it is started in.
func supervisorCost(w *worker) {
	parent := w.parents[needAll]
	start := func(n int) (supervisors []int) {
		for range n {
			name := w.name()
			task := must(procs.Start(w.ctx, procs.Spec{
				Argv:   append([]string{w.program("driver"), "-state", "/run/driver", "start", name}, w.sleep...),
				Cgroup: must(parent.Create(w.ctx, name, cgroupslib.Limits{})),
				Stderr: os.Stderr,
			}))
			expect(must(task.Wait(w.ctx)).Code == 0, "the driver failed")
			check(task.Close())
		}
		time.Sleep(time.Second)
		for _, pid := range must(parent.Procs()) {
			if read("/proc/"+strconv.Itoa(pid)+"/comm") == "sleep" {
				supervisor := procNumber(pid, "status", "PPid")
				expect(supervisor != os.Getpid(), "a task has no supervisor")
				supervisors = append(supervisors, supervisor)
			}
		}
		return supervisors
	}
	alone := privateMiB(start(1)[0])
	supervisors := start(9)
	expect(len(supervisors) == 10, "%d tasks are running", len(supervisors))
	var largest float64
	for _, pid := range supervisors {
		largest = max(largest, privateMiB(pid))
	}
	const idle = 3 * time.Second
	before := cpuTime(supervisors)
	time.Sleep(idle)
	used := cpuTime(supervisors) - before

	emit(cost("A supervisor of the reference driver", fmt.Sprintf("%.2f MiB private, %v of CPU time in %v idle", largest, used, idle)))
	note("alone, when the binary's pages count as private: %.2f MiB", alone)
}

func privateMiB(pid int) float64 {
	return float64(procNumber(pid, "smaps_rollup", "Private_Clean")+procNumber(pid, "smaps_rollup", "Private_Dirty")) / 1024
}

// cpuTime is in nanoseconds, where /proc/PID/stat would round to 10 ms.
func cpuTime(pids []int) (sum time.Duration) {
	for _, pid := range pids {
		var now unix.Timespec
		check(unix.ClockGettime(int32(^pid<<3|2), &now)) // as clock_getcpuclockid
		sum += time.Duration(now.Nano())
	}
	expect(sum > 0, "no CPU time is recorded")
	return sum
}

// scaleSupervised takes each number of supervised tasks through one life.
func scaleSupervised(w *worker) {
	var start, found, destroy, idle [len(sizes)]time.Duration
	var memory [len(sizes)]float64
	timed := func(names []string, f func(name, stateDir string)) time.Duration {
		began := time.Now()
		for _, name := range names {
			f(name, "/run/state/"+name)
		}
		return time.Since(began)
	}
	parent := w.parents[needV1]
	for i, n := range sizes {
		var names []string
		for range n {
			names = append(names, w.name())
		}
		var supervisors []int
		start[i] = timed(names, func(name, dir string) {
			g := must(parent.Create(w.ctx, name, limits))
			spec := realTask(w.sleep)
			spec.Cgroup, spec.StateDir, spec.Helper = g, dir, w.program("helper")
			task := must(procs.Start(w.ctx, spec))
			supervisors = append(supervisors, procNumber(task.PID(), "status", "PPid"))
			check(task.Close())
		})
		time.Sleep(time.Second)
		before := cpuTime(supervisors)
		time.Sleep(time.Second)
		idle[i] = cpuTime(supervisors) - before
		for _, pid := range supervisors {
			memory[i] += privateMiB(pid)
		}
		found[i] = timed(names, func(_, dir string) {
			task := must(procs.Recover(w.ctx, dir))
			expect(task.Containment() == procs.ByCgroup, "a task lost its cgroup")
			check(task.Close())
		})
		destroy[i] = timed(names, func(name, dir string) {
			check(procs.Destroy(w.ctx, dir))
			g := must(parent.Child(name))
			expect(len(must(g.Procs())) == 0, "a task outlived its state")
			check(g.Remove(w.ctx))
		})
	}
	emit(cost("v1: create and start 1,000 supervised tasks", fmt.Sprintf("%s, %.2f MiB private each", growth(start[0], start[1]), memory[1]/float64(sizes[1]))))
	note("recover all: %s", growth(found[0], found[1]))
	note("destroy and remove all: %s", growth(destroy[0], destroy[1]))
	note("CPU time in 1s idle: %v for 100, %v for 1,000", idle[0], idle[1])
}
