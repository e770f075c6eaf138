package main

import (
	"context"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/oomscore"
	"github.com/corral/corral/procs"
)

func scaleV1(w *worker) { w.scale("v1", w.parents[needV1], limits) }
func scaleV2(w *worker) { w.scale("v2", w.parents[needV2], cgroupslib.Limits{}) }

// A phase is what one step took for all the tasks of a node.
type phase struct {
	name string
	took time.Duration
}

func (w *worker) scale(version string, parent *cgroupslib.Group, limits cgroupslib.Limits) {
	// The small node runs before and after the large one, and more often.
	few := [][]phase{w.node(parent, limits, sizes[0]), w.node(parent, limits, sizes[0])}
	many := w.node(parent, limits, sizes[1])
	few = append(few, w.node(parent, limits, sizes[0]))
	for i, p := range many {
		emit(growth(version+": "+p.name, median([]time.Duration{few[0][i].took, few[1][i].took, few[2][i].took}), p.took))
	}
}

// node takes n tasks through their lives together.
func (w *worker) node(parent *cgroupslib.Group, limits cgroupslib.Limits, n int) (phases []phase) {
	step := func(name string, rounds int, f func()) {
		r := schedule{rounds: rounds, cold: true}.race(contender{name, func(l *lap) { l.time(f) }})
		phases = append(phases, phase{name, r[0].median})
	}
	var names []string
	var tasks []*procs.Task
	step("create and start all", 1, func() {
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
	for _, s := range samplers {
		check(s.Close())
	}

	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	if parent.Dir("memory") != "" {
		step("watch all for OOM kills", 1, func() {
			for _, task := range tasks {
				must(oomscore.Watch(ctx, task.Cgroup()))
			}
		})
	}
	step("attach to all", 3, func() {
		for _, task := range tasks {
			again := must(procs.Attach(w.ctx, task.Handle()))
			expect(again.PID() == task.PID(), "attached to another process")
			check(again.Close())
		}
	})
	step("reconcile, all wanted", 5, func() {
		report := must(parent.Reconcile(w.ctx, func(context.Context) ([]string, error) { return names, nil }))
		expect(len(report.Kept) == n, "kept %d of %d", len(report.Kept), n)
	})
	step("stop and remove all", 1, func() {
		for _, task := range tasks {
			w.stop(task)
			check(task.Cgroup().Remove(w.ctx))
		}
	})
	expect(len(must(parent.Children())) == 0, "cgroups are left")
	return phases
}
