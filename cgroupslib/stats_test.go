package cgroupslib_test

import (
	"context"
	"io/fs"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestStatsCoverTheSubtree(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", none)
		k.Hold(k.CreateIn(g, "inner", limits{MemoryMax: cgroupslib.Max(64 * mib), SwapMax: cgroupslib.Max(0)}), 16*mib)
		testenv.Eventually(t, "the parent counts it", func() bool { return statsOf(t, g).Memory.Anon.Value > 14*mib })
		s := statsOf(t, g)
		for _, m := range []cgroupslib.Metric[uint64]{s.Memory.Current, s.Memory.Anon, s.Memory.WorkingSet} {
			must.Between(t, 14*mib, m.Value, 32*mib)
		}
		must.True(t, !s.Memory.Peak.Valid || s.Memory.Peak.Value >= s.Memory.Anon.Value)
		must.Eq(t, 1, s.Pids.Current.Value)
		must.Between(t, 1, s.CPU.Total.Value, time.Minute)
		must.True(t, s.CPU.User.Valid && s.CPU.System.Valid && s.Memory.File.Valid && s.Memory.OOMKills.Valid)
		must.Eq(t, k.V2, s.Memory.OOMEvents.Valid)
		must.Eq(t, feature(t, k.Host, "pressure").Available, s.Pressure.Memory.Some.Total.Valid)

		tight := k.CreateIn(g, "tight", limits{MemoryMax: cgroupslib.Max(8 * mib), SwapMax: cgroupslib.Max(0)})
		k.Overrun(tight, tight)
		must.Eq(t, 1, statsOf(t, g).Memory.OOMKills.Value)
	}, "memory", "pids", "cpuacct")
}

func TestSampler(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", none)
		s, err := g.Sampler()
		must.NoError(t, err)
		defer s.Close()
		first, err := s.Sample()
		must.NoError(t, err)
		if k.Fake == nil {
			must.Zero(t, testing.AllocsPerRun(20, func() { _, err = s.Sample() }))
			must.NoError(t, err)
			testcg.Shell(t, g, "while :; do :; done")
			testenv.Eventually(t, "the use shows", func() bool {
				now, err := s.Sample()
				must.NoError(t, err)
				return now.CPUSince(first).Percent.Value > 0
			})
		}
		must.NoError(t, g.Remove(testenv.Context(t)))
		k.Create("task", none)
		must.ErrorIs(t, failure(s.Sample()), cgroupslib.ErrGone)
		must.NoError(t, s.Close())
		must.ErrorIs(t, failure(s.Sample()), fs.ErrClosed)
	})
}

// Whatever file the removal catches a reader at, it gets a whole sample or ErrGone.
func TestTrackingARemovedGroup(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		for range testenv.Rounds(20, 2000) {
			g := k.Create("task", none)
			whole := statsOf(t, g)
			ends := make(chan error)
			for _, read := range []func() error{
				func() error { return failure(g.Procs()) },
				func() error { return failure(g.Limits()) },
				func() error {
					s, err := g.Stats()
					if err == nil && (s.Memory.Current.Valid != whole.Memory.Current.Valid || !s.CPU.Total.Valid) {
						return fs.ErrNotExist
					}
					return err
				},
			} {
				go func() {
					var err error
					for err == nil {
						err = read()
					}
					ends <- err
				}()
			}
			must.NoError(t, g.Remove(testenv.Context(t)))
			for _, err := range []error{<-ends, <-ends, <-ends} {
				must.ErrorIs(t, err, cgroupslib.ErrGone)
			}
		}
	})
}

func TestStream(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", none)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		samples := 0
		for _, err := range g.Stream(ctx, ms) {
			must.NoError(t, err)
			if samples++; samples == 3 {
				cancel()
			}
		}
		must.Eq(t, 3, samples)

		var errs []error
		for _, err := range g.Stream(testenv.Context(t), ms) {
			errs = append(errs, err)
			must.NoError(t, g.Remove(testenv.Context(t)))
		}
		must.Len(t, 2, errs)
		must.ErrorIs(t, errs[1], cgroupslib.ErrGone)
		for _, err := range k.Parent.Stream(t.Context(), 0) {
			errs[0] = err
		}
		must.ErrorIs(t, errs[0], fs.ErrInvalid)
	})
}

func TestLimitsBite(t *testing.T) {
	k := testcg.On(t, testcg.Host(t), "cpu", "pids")
	slow := k.Create("slow", limits{CPUQuota: ms, CPUPeriod: 20 * ms})
	testcg.Shell(t, slow, "while :; do :; done")
	few := k.Create("few", limits{PidsMax: cgroupslib.Max(1)})
	must.Error(t, testcg.Shell(t, few, "exec 2>/dev/null; /bin/sh -c : && :").Wait())
	must.Positive(t, statsOf(t, few).Pids.Denied.Value)
	testenv.Eventually(t, "the loop is throttled", func() bool {
		cpu := statsOf(t, slow).CPU
		return cpu.Throttled.Value > 0 && cpu.ThrottledPeriods.Value > 0 && cpu.Periods.Value >= cpu.ThrottledPeriods.Value
	})
	must.NoError(t, slow.Set(t.Context(), limits{CPUQuota: cgroupslib.Unlimited}))
}

func TestIOIsCounted(t *testing.T) {
	testenv.Guest(t)
	g := testcg.Group(t, limits{IOMax: []cgroupslib.IOMax{{Device: "/dev/ram0", WriteBPS: cgroupslib.Max(64 * mib)}}})
	must.Eq(t, disk, limitsOf(t, g).IOMax[0].Device)
	must.NoError(t, testcg.Shell(t, g, "dd if=/dev/zero of=/dev/ram0 bs=64k count=16 oflag=direct 2>/dev/null").Wait())
	io := statsOf(t, g).IO
	must.Eq(t, mib, io.WriteBytes.Value)
	must.Eq(t, 16, io.Writes.Value)
}
