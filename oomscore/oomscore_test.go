package oomscore_test

import (
	"context"
	"io/fs"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/oomscore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const mib = 1 << 20

var (
	none  = cgroupslib.Limits{}
	tight = cgroupslib.Limits{MemoryMax: cgroupslib.Max(4 * mib), SwapMax: cgroupslib.Max(0)}
)

// watch starts a watch that ends, and is waited for, with the test.
func watch(t *testing.T, g *cgroupslib.Group) <-chan oomscore.Event {
	t.Helper()
	events, err := oomscore.Watch(t.Context(), g)
	must.NoError(t, err)
	t.Cleanup(func() { drain(t, events) })
	return events
}

// next returns the next event, or false if the channel is closed.
func next[E any](t *testing.T, events <-chan E) (e E, open bool) {
	t.Helper()
	select {
	case e, open = <-events:
	case <-testenv.Context(t).Done():
		t.Fatal("no event came")
	}
	return e, open
}

// drain returns the kills that are reported until the channel is closed.
func drain(t *testing.T, events <-chan oomscore.Event) (kills uint64) {
	t.Helper()
	for e, open := next(t, events); open; e, open = next(t, events) {
		must.NoError(t, e.Err)
		must.Positive(t, e.Kills)
		kills += e.Kills
	}
	return kills
}

func expect(t *testing.T, events <-chan oomscore.Event, total uint64, cause oomscore.Cause) {
	t.Helper()
	e, _ := next(t, events)
	must.False(t, e.Time.IsZero())
	must.Eq(t, oomscore.Event{Kills: 1, Total: total, Cause: cause, Time: e.Time}, e)
}

func kills(t *testing.T, g *cgroupslib.Group) uint64 {
	t.Helper()
	n, err := oomscore.Kills(g)
	must.NoError(t, err)
	return n
}

func TestEveryKillIsReportedAndNothingElse(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx, rounds := testenv.Context(t), uint64(testenv.Rounds(5, 200))
		g := k.Create("task", tight)
		k.Overrun(g, g) // before the watch, so not reported
		prompt, slow := watch(t, g), watch(t, g)
		for i := range rounds {
			k.Overrun(g, g)
			expect(t, prompt, i+2, oomscore.OwnLimit)
			k.Idle(g)
			must.NoError(t, g.Kill(ctx))
		}
		must.Eq(t, rounds+1, kills(t, g))
		must.NoError(t, g.Remove(ctx))
		must.Zero(t, drain(t, prompt))
		must.Eq(t, rounds, drain(t, slow))
		_, err := oomscore.Kills(g)
		must.ErrorIs(t, err, cgroupslib.ErrGone)
		_, err = oomscore.Watch(ctx, g)
		must.ErrorIs(t, err, cgroupslib.ErrGone)
	}, "memory")
}

func TestKillJustBeforeRemoval(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		above := watch(t, k.Parent)
		rounds := uint64(testenv.Rounds(3, 200))
		for range rounds {
			g := k.Create("task", tight)
			events := watch(t, g)
			k.Overrun(g, g)
			must.NoError(t, g.Remove(testenv.Context(t)))
			must.Eq(t, 1, drain(t, events))
		}
		must.NoError(t, k.Parent.Remove(testenv.Context(t)))
		must.Eq(t, rounds, drain(t, above))
	}, "memory")
}

func TestWhoseLimit(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		pod := k.Create("pod", cgroupslib.Limits{MemoryMax: cgroupslib.Max(12 * mib), SwapMax: cgroupslib.Max(0)})
		free, capped, neighbour := k.CreateIn(pod, "free", none), k.CreateIn(pod, "capped", tight), k.CreateIn(pod, "neighbour", none)
		inPod, inFree, inCapped, inNeighbour := watch(t, pod), watch(t, free), watch(t, capped), watch(t, neighbour)

		k.Overrun(free, pod)
		expect(t, inFree, 1, oomscore.AncestorLimit)
		expect(t, inPod, 1, oomscore.OwnLimit)
		k.Overrun(capped, capped)
		expect(t, inCapped, 1, oomscore.OwnLimit)
		expect(t, inPod, 2, oomscore.Unknown)

		must.Eq(t, []uint64{2, 1, 1, 0}, []uint64{kills(t, pod), kills(t, free), kills(t, capped), kills(t, neighbour)})
		must.NoError(t, pod.Remove(testenv.Context(t)))
		must.Zero(t, drain(t, inNeighbour)+drain(t, inFree)+drain(t, inCapped)+drain(t, inPod))
	}, "memory")
}

func TestWatchHigh(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", cgroupslib.Limits{MemoryMax: cgroupslib.Max(64 * mib)})
		before, err := g.Limits()
		must.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		warnings, err := oomscore.WatchHigh(ctx, g, 8*mib)
		must.NoError(t, err)
		_, err = oomscore.WatchHigh(ctx, g, 4*mib)
		must.ErrorIs(t, err, fs.ErrExist)
		k.Hold(g, 2*mib)
		select {
		case w := <-warnings:
			t.Fatalf("warned below the mark: %+v", w)
		default:
		}
		if k.Fake != nil {
			k.Hold(g, 12*mib)
		} else {
			testcg.Shell(t, g, "exec dd if=/dev/zero count=1 bs=12M")
		}
		w, _ := next(t, warnings)
		must.NoError(t, w.Err)
		must.Between(t, 7*mib, w.Usage, 20*mib)
		must.Zero(t, kills(t, g))

		cancel()
		for open := true; open; {
			_, open = next(t, warnings)
		}
		after, err := g.Limits()
		must.NoError(t, err)
		must.Eq(t, before, after)

		// A group that is above the mark already is warned of at once.
		warnings, err = oomscore.WatchHigh(t.Context(), g, mib)
		must.NoError(t, err)
		w, _ = next(t, warnings)
		must.Greater(t, mib, w.Usage)
		must.NoError(t, g.Remove(testenv.Context(t)))
		for open := true; open; must.NoError(t, w.Err) {
			w, open = next(t, warnings)
		}
		_, err = oomscore.WatchHigh(t.Context(), k.Parent, 0)
		must.ErrorIs(t, err, fs.ErrInvalid)
	}, "memory")
}

func TestWatchHighNeverRaisesALimit(t *testing.T) {
	fake := cgrouptest.New(t, cgroupslib.V2)
	g := testcg.Child(t, testcg.ParentOn(t, fake.Host()), "task", cgroupslib.Limits{MemoryHigh: cgroupslib.Max(8 * mib)})
	// This is what a watcher that died would have left.
	must.NoError(t, (*cgfs.Group)(g).SetAttr("high", "8388608 16777216"))
	for mark, during := range map[int64]string{4 * mib: "4194304", 48 * mib: "16777216"} {
		ctx, cancel := context.WithCancel(t.Context())
		warnings, err := oomscore.WatchHigh(ctx, g, mark)
		must.NoError(t, err)
		must.Eq(t, during, fake.Read(g, "memory.high"))
		cancel()
		_, open := next(t, warnings)
		must.False(t, open)
		must.Eq(t, "16777216", fake.Read(g, "memory.high"))
	}
}

func TestFailureComesBeforeTheClose(t *testing.T) {
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		fake := cgrouptest.New(t, mode)
		g := testcg.Child(t, testcg.ParentOn(t, fake.Host()), "task", none)
		events := watch(t, g)
		fake.OOMKillFor(g, nil)
		expect(t, events, 1, oomscore.Unknown)
		restore := fake.Fail(cgrouptest.OpRead, map[cgroupslib.Mode]string{cgroupslib.V1: "memory.oom_control", cgroupslib.V2: "memory.events"}[mode], syscall.EIO)
		fake.OOMKill(g)
		e, _ := next(t, events)
		must.ErrorIs(t, e.Err, syscall.EIO)
		must.Zero(t, drain(t, events))
		restore()
	}
}

func TestWithoutAMemoryController(t *testing.T) {
	groups := []*cgroupslib.Group{nil}
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		groups = append(groups, testcg.ParentOn(t, cgrouptest.New(t, mode, cgrouptest.Without("memory")).Host()))
	}
	for _, g := range groups {
		_, err := oomscore.Kills(g)
		must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
		_, err = oomscore.Watch(t.Context(), g)
		must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
	}
}
