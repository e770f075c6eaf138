package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/oomscore"
	"github.com/corral/corral/procs"
)

func oomV1(w *worker) { w.oom("v1", w.parents[needV1], "memory.oom_control") }
func oomV2(w *worker) { w.oom("v2 (emulated)", w.parents[needGuest], "memory.events") }

func (w *worker) oom(version string, parent *cgroupslib.Group, counter string) {
	delays := w.oomDelays(parent, counter, 15)
	emit(cost(version+" OOM kill to its event", fmt.Sprintf("%s; worst of %d: %s", span(median(delays)), len(delays), span(slices.Max(delays)))))
}

// oomDelays times n events, each from the last moment at which the kernel's counter
// was seen to be 0, so each figure is an upper bound.
func (w *worker) oomDelays(parent *cgroupslib.Group, counter string, n int) (delays []time.Duration) {
	for range n {
		g := must(parent.Create(w.ctx, w.name(), cgroupslib.Limits{MemoryMax: cgroupslib.Max(16 << 20), SwapMax: cgroupslib.Max(0)}))
		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		events := must(oomscore.Watch(ctx, g))
		lastZero := make(chan time.Time, 1)
		go func() { lastZero <- lastWithoutKill(g.Dir("memory") + "/" + counter) }()
		task := must(procs.Start(ctx, procs.Spec{Argv: []string{"dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1"}, Cgroup: g}))
		event := <-events
		received := time.Now()
		expect(event.Kills == 1 && must(task.Wait(ctx)).OOMKilled, "the task was not OOM-killed: %+v", event)
		delays = append(delays, received.Sub(<-lastZero))
		cancel()
		check(task.Close())
		check(g.Remove(w.ctx))
	}
	return delays
}

func lastWithoutKill(path string) time.Time {
	buf := make([]byte, 256)
	for last := time.Now(); ; {
		now := time.Now()
		if !bytes.Contains(readInto(path, buf), []byte("\noom_kill 0")) {
			return last
		}
		last = now
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil)
	}
}
