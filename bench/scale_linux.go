package main

import (
	"context"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/oomscore"
	"github.com/corral/corral/procs"
)

func scaleV1(w *worker) { w.scale("v1", w.parents[needV1], limits, filesV1) }
func scaleV2(w *worker) { w.scale("v2", w.parents[needV2], cgroupslib.Limits{}, filesV2) }

// A phase is what one step took for all the tasks of a node.
type phase struct {
	name string
	took time.Duration
}

// createAndStart is the phase that the table shows.
const createAndStart = "create and start all"

func (w *worker) scale(version string, parent *cgroupslib.Group, limits cgroupslib.Limits, files map[string][]string) {
	// The sizes take turns, so that drift falls on both.
	var lives [len(sizes)][][]phase
	for _, size := range []int{0, 0, 1, 0, 1, 0, 1, 0} {
		lives[size] = append(lives[size], w.node(parent, limits, files, sizes[size]))
	}
	for i, p := range lives[0][0] {
		var took [len(sizes)][]time.Duration
		for size := range sizes {
			for _, life := range lives[size] {
				took[size] = append(took[size], life[i].took)
			}
		}
		figure := growth(median(took[0]), median(took[1]))
		if p.name == createAndStart {
			emit(cost(version+": create and start 1,000 tasks", figure))
		} else {
			note("%s: %s", p.name, figure)
		}
	}
}

// node takes n tasks through their lives together.
func (w *worker) node(parent *cgroupslib.Group, limits cgroupslib.Limits, files map[string][]string, n int) (phases []phase) {
	step := func(name string, rounds int, f func()) {
		r := schedule{rounds: rounds, cold: true}.race(contender{name, func(l *lap) { l.time(f) }})
		phases = append(phases, phase{name, r[0].median})
	}
	var names []string
	var tasks []*procs.Task
	step(createAndStart, 1, func() {
		for i := range n {
			names = append(names, w.name())
			g := must(parent.Create(w.ctx, names[i], limits))
			tasks = append(tasks, must(procs.Start(w.ctx, procs.Spec{Argv: w.sleep, Cgroup: g})))
		}
	})

	var samplers []*cgroupslib.Sampler
	for _, task := range tasks {
		samplers = append(samplers, must(task.Cgroup().Sampler()))
	}
	step("sample all", 5, func() {
		for _, s := range samplers {
			expect(must(s.Sample()).CPU.Total.Valid, "a sample has no CPU time")
		}
	})
	// The floor's growth is the kernel's share. Both at once would take too many descriptors.
	var floors []floor
	for i, task := range tasks {
		check(samplers[i].Close())
		floors = append(floors, openFloor(task.Cgroup(), files))
	}
	buf := make([]byte, 8192)
	step("sample all, the floor", 5, func() {
		for _, f := range floors {
			f.reread(buf)
		}
	})
	for _, f := range floors {
		f.close()
	}

	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	var watches []<-chan oomscore.Event
	if parent.Dir("memory") != "" {
		step("watch all for OOM kills", 1, func() {
			for _, task := range tasks {
				watches = append(watches, must(oomscore.Watch(ctx, task.Cgroup())))
			}
		})
		phases = append(phases, phase{"an OOM kill to its event, beside those watches", median(w.oomDelays(parent, "memory.oom_control", 5))})
	}
	step("attach to all", 1, func() {
		for _, task := range tasks {
			again := must(procs.Attach(w.ctx, task.Handle()))
			expect(again.PID() == task.PID(), "attached to another process")
			check(again.Close())
		}
	})
	step("reconcile, all wanted", 3, func() {
		report := must(parent.Reconcile(w.ctx, func(context.Context) ([]string, error) { return names, nil }))
		expect(len(report.Kept) == n, "kept %d of %d", len(report.Kept), n)
	})
	step("stop and remove all", 1, func() {
		for _, task := range tasks {
			w.stop(task)
			check(task.Cgroup().Remove(w.ctx))
		}
	})
	// Only a watch that was armed sees the removal.
	for _, events := range watches {
		select {
		case event, open := <-events:
			expect(!open, "a watch reported %+v", event)
		case <-time.After(time.Minute):
			expect(false, "a watch outlived its cgroup")
		}
	}
	expect(len(must(parent.Children())) == 0, "cgroups are left")
	return phases
}
