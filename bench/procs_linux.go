package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v4/process"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs"
)

// threadsWhile counts threads while n goroutines are in the functions that start
// returns, which must last until kill is called.
func threadsWhile(n int, start func() (wait, kill func())) (threads int) {
	var done sync.WaitGroup
	var kills []func()
	for range n {
		wait, kill := start()
		done.Go(wait)
		kills = append(kills, kill)
	}
	time.Sleep(300 * time.Millisecond)
	for _, kill := range kills {
		kill()
	}
	done.Wait()
	// The runtime keeps its threads, so this is the peak, exits included.
	return procNumber(os.Getpid(), "status", "Threads")
}

// waitThreads cannot interleave: a contender inherits the threads of those before it.
func waitThreads(w *worker) {
	ours := func() (wait, kill func()) {
		task := must(procs.Start(w.ctx, procs.Spec{Argv: w.sleep}))
		return func() {
			exit := must(task.Wait(w.ctx))
			expect(exit.Signal == unix.SIGKILL, "the task ended with %+v", exit)
			check(task.Close())
		}, func() { check(task.Signal(unix.SIGKILL)) }
	}
	few, many := threadsWhile(sizes[0], ours), threadsWhile(sizes[1], ours)
	peer := threadsWhile(sizes[1], func() (wait, kill func()) {
		cmd := w.startSleep()
		return func() { reapCommand(cmd) }, func() { check(cmd.Process.Kill()) }
	})
	emit(line{Work: "Waiting on 1,000 tasks", Ours: fmt.Sprint(many, " threads"), Other: fmt.Sprint(peer, " threads (os/exec)"), Ratio: times(peer, many)})
	note("100 tasks: %d threads", few)
}

// treeSize is the number of processes in the task whose tree is listed.
const treeSize = 5

// processTree lists a task's processes with their CPU time and memory.
func processTree(w *worker) {
	g := must(w.parents[needV1].Create(w.ctx, w.name(), limits))
	contained, loose := w.startFamily(g, treeSize), w.startFamily(nil, treeSize)
	want := must(g.Procs())
	lister := func(name string, f func() []int) contender {
		return contender{name, func(l *lap) {
			var got []int
			l.time(func() { got = f() })
			slices.Sort(got)
			expect(slices.Equal(got, want), "%s listed %v, not %v", name, got, want)
		}}
	}
	ours := func(task *procs.Task) (pids []int) {
		for _, p := range must(task.Processes()) {
			expect(p.RSS > 0, "process %d has no memory", p.PID)
			pids = append(pids, p.PID)
		}
		return pids
	}
	root := contained.PID()
	all := []contender{
		lister("", func() []int { return ours(contained) }),
		{"", func(l *lap) {
			var got []int
			l.time(func() { got = ours(loose) })
			expect(len(got) == treeSize && slices.Contains(got, loose.PID()), "the task without a cgroup has %v", got)
		}},
		lister("", func() []int { return floorTree(root, make([]byte, 4096)) }),
		lister("gopsutil `Children`", func() []int {
			return gopsutilTree(must(process.NewProcess(int32(root))), func(p *process.Process) []*process.Process { return must(p.Children()) })
		}),
		lister("gopsutil, one pass", func() []int {
			children := map[int32][]*process.Process{}
			for _, p := range must(process.Processes()) {
				parent := must(p.Ppid())
				children[parent] = append(children[parent], p)
			}
			return gopsutilTree(must(process.NewProcess(int32(root))), func(p *process.Process) []*process.Process { return children[p.Pid] })
		}),
	}
	var r [2][]result
	var others []*exec.Cmd
	for i, n := range sizes {
		for len(others) < n {
			others = append(others, w.startSleep())
		}
		r[i] = schedule{rounds: 21}.race(all[:2]...)
	}
	side := schedule{rounds: 3, burst: 3}.race(all...)
	emit(compare("A task's 5 processes among 1,000", side[0], side[2], side[3:]...),
		compare("The same without a cgroup", side[1], side[2], side[3:]...))
	note("among 1,000: %s; without a cgroup %s", growth(r[0][0].median, r[1][0].median), growth(r[0][1].median, r[1][1].median))
}

func gopsutilTree(p *process.Process, children func(*process.Process) []*process.Process) []int {
	must(p.Times())
	expect(must(p.MemoryInfo()).RSS > 0, "process %d has no memory", p.Pid)
	pids := []int{int(p.Pid)}
	for _, child := range children(p) {
		pids = append(pids, gopsutilTree(child, children)...)
	}
	return pids
}

func floorTree(pid int, buf []byte) []int {
	id := strconv.Itoa(pid)
	readInto("/proc/"+id+"/stat", buf)
	pids := []int{pid}
	for child := range strings.FieldsSeq(string(readInto("/proc/"+id+"/task/"+id+"/children", buf))) {
		pids = append(pids, floorTree(must(strconv.Atoi(child)), buf)...)
	}
	return pids
}
