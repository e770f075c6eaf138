package pressure_test

import (
	"context"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cgroupslib/pressure"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const ms = time.Millisecond

func trigger(r pressure.Resource, stall time.Duration) pressure.Trigger {
	return pressure.Trigger{Resource: r, Stall: stall, Window: 2 * time.Second}
}

func watch(t *testing.T, g *cgroupslib.Group, trigger pressure.Trigger) <-chan pressure.Event {
	t.Helper()
	events, err := pressure.Watch(testenv.Context(t), g, trigger)
	must.NoError(t, err)
	return events
}

// drain reads until the watch ends by itself, and returns the sum of its events.
func drain(t *testing.T, events <-chan pressure.Event) (sum pressure.Event) {
	t.Helper()
	start := time.Now()
	for e := range events {
		must.NoError(t, e.Err)
		e.Count += sum.Count
		sum = e
	}
	must.Less(t, 50*time.Second, time.Since(start), must.Sprint("only the context ended the watch"))
	return sum
}

func fakeGroup(t *testing.T, mode cgroupslib.Mode) (*cgrouptest.Fake, *testcg.Kernel, *cgroupslib.Group) {
	fake := cgrouptest.New(t, mode)
	k := testcg.On(t, fake.Host())
	return fake, k, k.Create("task", cgroupslib.Limits{})
}

func TestFakeRaisesEvents(t *testing.T) {
	fake, k, g := fakeGroup(t, cgroupslib.V2)
	fake.Stall(g, pressure.Memory, time.Second, 0) // before the watches
	full := trigger(pressure.Memory, 100*ms)
	full.Full = true
	cases := map[string]struct {
		events <-chan pressure.Event
		count  uint64
		total  time.Duration
	}{
		"some":      {watch(t, g, trigger(pressure.Memory, 100*ms)), 2, 1499 * ms},
		"full":      {watch(t, g, full), 1, 150 * ms},
		"higher":    {watch(t, g, trigger(pressure.Memory, 301*ms)), 0, 0},
		"resource":  {watch(t, g, trigger(pressure.IO, ms)), 0, 0},
		"parent":    {watch(t, k.Parent, trigger(pressure.Memory, 300*ms)), 1, 1499 * ms},
		"neighbour": {watch(t, k.Create("other", cgroupslib.Limits{}), trigger(pressure.Memory, ms)), 0, 0},
	}
	fake.Stall(g, pressure.Memory, 99*ms, 0)
	fake.Stall(g, pressure.Memory, 100*ms, 0)
	fake.Stall(g, pressure.Memory, 300*ms, 150*ms)
	stats, err := g.Stats()
	must.NoError(t, err)
	must.Eq(t, 1499*ms, stats.Pressure.Memory.Some.Total.Value)

	must.NoError(t, k.Parent.Remove(t.Context())) // with nothing read yet
	for name, c := range cases {
		sum := drain(t, c.events)
		must.Eq(t, c.count, sum.Count, must.Sprint(name))
		must.Eq(t, c.total, sum.Total, must.Sprint(name))
	}
}

func TestContextEndsAWatchThatNobodyReads(t *testing.T) {
	fake, _, g := fakeGroup(t, cgroupslib.V2)
	ctx, cancel := context.WithCancel(t.Context())
	events, err := pressure.Watch(ctx, g, trigger(pressure.CPU, ms))
	must.NoError(t, err)
	fake.Stall(g, pressure.CPU, ms, 0)
	must.Eq(t, 1, (<-events).Count)
	fake.Stall(g, pressure.CPU, ms, 0)
	cancel()
	must.LessEq(t, 1, drain(t, events).Count)
}

func TestRefusals(t *testing.T) {
	fake, _, g := fakeGroup(t, cgroupslib.V2)
	good := trigger(pressure.IO, ms)
	refused := func(ctx context.Context, g *cgroupslib.Group, trigger pressure.Trigger, want error, text string) {
		t.Helper()
		events, err := pressure.Watch(ctx, g, trigger)
		must.ErrorIs(t, err, want)
		must.ErrorContains(t, err, text)
		must.Less(t, 400, len(err.Error()))
		must.Nil(t, events)
	}
	for bad, field := range map[pressure.Trigger]string{
		{}:                          "Resource",
		trigger("../cpu", ms):       "Resource",
		trigger(pressure.IO, 0):     "Stall",
		trigger(pressure.IO, 999):   "Stall",
		trigger(pressure.IO, 3e9):   "Stall",
		{Resource: "io", Stall: ms}: "Window",
		{Resource: "io", Stall: ms, Window: 11 * time.Second}:      "Window",
		trigger(pressure.Resource(strings.Repeat("x", 1<<20)), ms): "Resource",
	} {
		refused(t.Context(), g, bad, fs.ErrInvalid, field)
	}
	var noContext context.Context
	refused(noContext, g, good, fs.ErrInvalid, "context")
	refused(t.Context(), nil, good, cgroupslib.ErrUnavailable, "nil")
	_, _, v1 := fakeGroup(t, cgroupslib.V1)
	refused(t.Context(), v1, good, cgroupslib.ErrUnavailable, "v1")

	restore := fake.Fail(cgrouptest.OpWrite, "io.pressure", syscall.EACCES)
	refused(t.Context(), g, good, cgroupslib.ErrNotDelegated, "io.pressure")
	restore()
	restore = fake.Fail(cgrouptest.OpRead, "io.pressure", syscall.EOPNOTSUPP)
	refused(t.Context(), g, good, cgroupslib.ErrUnavailable, "psi=1")
	restore()
	must.NoError(t, g.Remove(t.Context()))
	refused(t.Context(), g, good, cgroupslib.ErrGone, "task")
}
