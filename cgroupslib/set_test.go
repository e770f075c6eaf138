package cgroupslib_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

const ms = time.Millisecond

// disk is a guest's RAM disk, and any disk to a fake.
const disk = "1:0"

// everyLimit has a value in every field that the version has. The v1 soft limit
// depends on the kernel, and has a test of its own.
func everyLimit(v2 bool) limits {
	l := limits{
		CPUWeight: cgroupslib.Weight(58), CPUQuota: 30 * ms, CPUPeriod: 50 * ms, CPUBurst: new(5 * ms),
		MemoryMax: cgroupslib.Max(64 * mib), MemoryLow: cgroupslib.Max(pick[int64](v2, 0, 16*mib)), SwapMax: cgroupslib.Max(8 * mib),
		PidsMax: cgroupslib.Max(77), IOWeight: 300,
		IOMax: []cgroupslib.IOMax{{
			Device: disk, ReadBPS: cgroupslib.Max(mib), WriteBPS: unlimited, ReadIOPS: cgroupslib.Max(100), WriteIOPS: cgroupslib.Max(200),
		}},
		HugeTLB: map[int64]cgroupslib.Limit{2 * mib: cgroupslib.Max(4 * mib)},
	}
	if v2 {
		l.MemoryHigh, l.MemoryMin, l.OOMGroup = cgroupslib.Max(48*mib), cgroupslib.Max(4*mib), new(true)
	} else {
		l.Swappiness = new(10)
	}
	return l
}

// everyLimitOn is everyLimit, fitted to a host's kernel and its sizes of huge pages.
func everyLimitOn(t must.T, host *cgroupslib.Host, g *cgroupslib.Group) limits {
	t.Helper()
	l := everyLimit(g.Location().V2 != "")
	if !feature(t, host, "cpu-burst").Available {
		l.CPUBurst = nil
	}
	for size := range limitsOf(t, g).HugeTLB {
		l.HugeTLB[size] = cgroupslib.Max(2 * size)
	}
	return l
}

func TestEveryLimitReadsBack(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		if k.Fake == nil {
			testenv.Guest(t)
		}
		ctx, want := testenv.Context(t), everyLimitOn(t, k.Host, k.Parent)
		kept, skipped, err := k.Parent.Enforceable(want)
		must.NoError(t, err)
		must.SliceEmpty(t, skipped)
		must.Eq(t, want, kept)
		g := k.Create("task", want)
		must.Eq(t, want, limitsOf(t, g))

		// What was read can be written, also while a task runs.
		k.Idle(g)
		fresh := limitsOf(t, k.Create("fresh", none))
		lifted := fresh
		lifted.IOMax = []cgroupslib.IOMax{{Device: disk, ReadBPS: unlimited, ReadIOPS: unlimited, WriteIOPS: unlimited}}
		must.NoError(t, g.Set(ctx, lifted))
		must.Eq(t, fresh, limitsOf(t, g))
		must.NoError(t, g.Set(ctx, want))
		must.NoError(t, g.Set(ctx, none))
		must.Eq(t, want, limitsOf(t, g))
	}, "hugetlb")
}

func TestCPUWeightIsClamped(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", none)
		for shares, want := range map[int64][2]string{
			1: {"2", "1"}, 2: {"2", "1"}, 500: {"500", "58"}, 1024: {"1024", "100"}, 262144: {"262144", "10000"}, 300000: {"262144", "10000"},
		} {
			must.NoError(t, g.Set(t.Context(), limits{CPUWeight: cgroupslib.Shares(shares)}))
			must.Eq(t, pick(k.V2, want[0], want[1]), testcg.Read(t, g, cgfs.CPU, pick(k.V2, "cpu.shares", "cpu.weight")))
		}
	}, "cpu")
}

func TestBadValuesChangeNothing(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", limits{CPUQuota: 20 * ms})
		before := limitsOf(t, g)
		for text, bad := range badLimits {
			bad.CPUWeight = cgroupslib.Shares(5)
			_, _, checked := k.Parent.Enforceable(bad)
			for _, err := range []error{g.Set(t.Context(), bad), failure(k.Parent.Create(t.Context(), "other", bad)), checked} {
				must.ErrorIs(t, err, fs.ErrInvalid)
				must.ErrorContains(t, err, text)
			}
		}
		if before.CPUBurst != nil {
			err := g.Set(t.Context(), limits{CPUWeight: cgroupslib.Shares(5), CPUBurst: new(21 * ms)})
			must.ErrorContains(t, err, "CPUBurst is 21ms: want 0s to 20ms")
		}
		must.Eq(t, before, limitsOf(t, g))
		must.Eq(t, []string{"task"}, childrenOf(t, k.Parent))
	}, "cpu")
}

// Any valid limits can follow any others, whatever order the kernel needs.
func TestAnyChangeFindsItsOrder(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		if !feature(t, k.Host, "cpu-burst").Available || !feature(t, k.Host, "swap").Available {
			t.Skip("no burst or swap limit")
		}
		// A group must stay between half a core above it and a tenth beneath it.
		g := k.CreateIn(k.Create("limited", limits{CPUQuota: 50 * ms}), "task", limits{MemoryMax: cgroupslib.Max(64 * mib), SwapMax: cgroupslib.Max(0)})
		k.CreateIn(g, "inner", limits{CPUQuota: 10 * ms})
		want := limitsOf(t, g)
		rapid.Check(t, func(r *rapid.T) {
			var l limits
			l.CPUPeriod = time.Duration(rapid.IntRange(10, 1000).Draw(r, "period")) * ms
			l.CPUQuota = l.CPUPeriod / 100 * time.Duration(rapid.IntRange(10, 50).Draw(r, "percent"))
			l.CPUBurst = new(l.CPUQuota / 2 * time.Duration(rapid.IntRange(0, 2).Draw(r, "burst")))
			want.CPUPeriod, want.CPUQuota, want.CPUBurst = l.CPUPeriod, l.CPUQuota, l.CPUBurst
			if rapid.Bool().Draw(r, "change memory") {
				l.MemoryMax = cgroupslib.Max(rapid.Int64Range(8, 512).Draw(r, "memory") * mib)
				want.MemoryMax = l.MemoryMax
			}
			if rapid.Bool().Draw(r, "change swap") {
				l.SwapMax = cgroupslib.Max(max(rapid.Int64Range(-1, 512).Draw(r, "swap")*mib, cgroupslib.Unlimited))
				want.SwapMax = l.SwapMax
			}
			must.NoError(r, g.Set(t.Context(), l))
			must.Eq(r, want, limitsOf(r, g))
		})

		err := g.Set(t.Context(), limits{CPUQuota: 90 * ms, CPUPeriod: 99 * ms, CPUBurst: new(0 * ms)})
		if k.V2 {
			must.NoError(t, err)
			return
		}
		must.ErrorContains(t, err, "limited ancestor")
		must.Eq(t, want, limitsOf(t, g))
	}, "cpu", "memory")
}

func TestMemoryIsRoundedAndLifted(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", limits{MemoryMax: cgroupslib.Max(64*mib + 1), SwapMax: cgroupslib.Max(0)})
		must.Eq(t, cgroupslib.Max(64*mib), limitsOf(t, g).MemoryMax)
		for _, huge := range []cgroupslib.Limit{unlimited, cgroupslib.Max(1<<63 - 1)} {
			must.NoError(t, g.Set(t.Context(), limits{MemoryMax: cgroupslib.Max(int64(os.Getpagesize()) << 12), SwapMax: cgroupslib.Max(0)}))
			must.NoError(t, g.Set(t.Context(), limits{MemoryMax: huge}))
			must.Eq(t, unlimited, limitsOf(t, g).MemoryMax)
		}
	}, "memory")
}

func TestMemoryLowSticksOrIsRefused(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		file, want := pick(k.V2, "memory.soft_limit_in_bytes", "memory.low"), limits{MemoryLow: cgroupslib.Max(16 * mib)}
		raw := k.Create("raw", none)
		testcg.Raw(t, raw, cgfs.Memory, func(h *cgfs.Handle) error { return h.Write(file, "16777216") })
		sticks := testcg.Read(t, raw, cgfs.Memory, file) == "16777216"

		_, skipped, err := k.Parent.Enforceable(want)
		must.NoError(t, err)
		must.Eq(t, sticks, len(skipped) == 0)
		g, err := k.Parent.Create(t.Context(), "task", want)
		if !sticks {
			must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
			must.Eq(t, []string{"raw"}, childrenOf(t, k.Parent))
			return
		}
		must.NoError(t, err)
		must.Eq(t, want.MemoryLow, limitsOf(t, g).MemoryLow)
	}, "memory")
}

func TestShrinkingBelowUse(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		g := k.Create("task", limits{MemoryMax: cgroupslib.Max(64 * mib), SwapMax: cgroupslib.Max(0)})
		k.Hold(g, 16*mib)
		must.NoError(t, g.Set(ctx, limits{MemoryMax: cgroupslib.Max(32 * mib)}))

		before := limitsOf(t, g)
		tight := limits{MemoryMax: cgroupslib.Max(8 * mib), PidsMax: cgroupslib.Max(9)}
		must.ErrorIs(t, g.Set(ctx, tight), cgroupslib.ErrBelowUsage)
		must.Eq(t, before, limitsOf(t, g))
		must.Len(t, 1, procsOf(t, g))

		must.NoError(t, g.Set(ctx, tight, cgroupslib.Force()))
		must.Eq(t, tight.MemoryMax, limitsOf(t, g).MemoryMax)
		testenv.Eventually(t, "the task is killed", func() bool { return len(procsOf(t, g)) == 0 })
	}, "memory", "pids")
}

func TestFailedSetRestores(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", limits{PidsMax: cgroupslib.Max(3)})
		before := limitsOf(t, g)
		err := g.Set(t.Context(), limits{
			CPUWeight: cgroupslib.Shares(9), CPUQuota: 5 * ms, CPUPeriod: 10 * ms, PidsMax: cgroupslib.Max(4),
			IOMax: []cgroupslib.IOMax{{Device: "0:999", ReadBPS: cgroupslib.Max(mib)}},
		})
		must.ErrorIs(t, err, syscall.ENODEV)
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.False(t, errors.Is(err, cgroupslib.ErrGone))
		must.Eq(t, before, limitsOf(t, g))
	}, "cpu", "pids", "io")
}

func TestEveryWriteOfSetCanFail(t *testing.T) {
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		fake := cgrouptest.New(t, mode)
		parent, all := testcg.ParentOn(t, fake.Host()), everyLimit(mode == cgroupslib.V2)
		model, g := testcg.Child(t, parent, "model", none), testcg.Child(t, parent, "task", none)
		before, mark := limitsOf(t, g), len(fake.Writes())
		must.NoError(t, model.Set(t.Context(), all))
		writes := fake.Writes()[mark:]
		must.GreaterEq(t, 13, len(writes))

		must.NoError(t, model.Set(t.Context(), all))
		must.NoError(t, failure(fake.Host().Claim(t.Context(), parent.String()[1:])))
		must.Eq(t, writes, fake.Writes()[mark:], must.Sprint("what was right was written again"))

		for _, write := range writes {
			restore := fake.Fail(cgrouptest.OpWrite, write.File, syscall.EIO)
			must.ErrorIs(t, g.Set(t.Context(), all), syscall.EIO)
			restore()
			must.Eq(t, before, limitsOf(t, g))
		}
	}
}

func TestLimitsOfTheOtherVersion(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		both := limits{MemoryMax: cgroupslib.Max(64 * mib), MemoryHigh: cgroupslib.Max(mib), MemoryMin: cgroupslib.Max(mib), OOMGroup: new(true), Swappiness: new(1)}
		must.ErrorIs(t, failure(k.Parent.Create(t.Context(), "task", both)), cgroupslib.ErrUnavailable)
		kept, skipped, err := k.Parent.Enforceable(both)
		must.NoError(t, err)
		must.Eq(t, pick(k.V2, []string{"MemoryHigh", "MemoryMin", "OOMGroup"}, []string{"Swappiness"}), fields(t, skipped))
		g := k.Create("task", kept)
		k.Idle(g)
		settable, unset, err := g.Settable(both)
		must.NoError(t, err)
		must.Eq(t, kept, settable)
		must.Eq(t, fields(t, skipped), fields(t, unset))

		// Values that ask for nothing are fine anywhere, and no swappiness means no swap.
		must.NoError(t, g.Set(t.Context(), limits{MemoryHigh: unlimited, MemoryMin: cgroupslib.Max(0), OOMGroup: new(false), Swappiness: new(0)}))
		must.Eq(t, "0", testcg.Read(t, g, cgfs.Memory, pick(k.V2, "memory.swappiness", "memory.swap.max")))

		_, skipped, err = k.Parent.Enforceable(limits{SwapMax: cgroupslib.Max(mib), HugeTLB: map[int64]cgroupslib.Limit{1 << 39: unlimited}})
		must.NoError(t, err)
		must.Eq(t, pick(k.V2, []string{"SwapMax", "HugeTLB"}, []string{"HugeTLB"}), fields(t, skipped))
	}, "memory")
}

func fields(t must.T, skipped []cgroupslib.Skipped) (names []string) {
	t.Helper()
	for _, s := range skipped {
		must.ErrorIs(t, s.Err, cgroupslib.ErrUnavailable)
		names = append(names, s.Field)
	}
	return names
}

// checkWithoutMemory checks a host that has every controller but memory.
func checkWithoutMemory(t *testing.T, host *cgroupslib.Host, reason string) {
	must.StrContains(t, feature(t, host, "memory").Reason, reason)
	parent := testcg.ParentOn(t, host)
	want := limits{MemoryMax: cgroupslib.Max(64 * mib), PidsMax: cgroupslib.Max(5)}
	_, err := parent.Create(t.Context(), "task", want)
	must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
	must.ErrorContains(t, err, reason)

	kept, skipped, err := parent.Enforceable(want)
	must.NoError(t, err)
	must.Eq(t, []string{"MemoryMax"}, fields(t, skipped))
	g, err := parent.Create(t.Context(), "task", kept)
	must.NoError(t, err)
	must.Eq(t, "", g.Dir("memory"))
	must.ErrorIs(t, g.Set(t.Context(), limits{MemoryMax: want.MemoryMax, PidsMax: cgroupslib.Max(6)}), cgroupslib.ErrUnavailable)
	must.Eq(t, want.PidsMax, limitsOf(t, g).PidsMax)
	must.NoError(t, g.Set(t.Context(), limits{MemoryMax: unlimited, SwapMax: cgroupslib.Max(0), Swappiness: new(0)}))
	must.Eq(t, cgroupslib.MemoryStats{}, statsOf(t, g).Memory)
	must.True(t, statsOf(t, g).Pids.Current.Valid)
}

func TestMissingController(t *testing.T) {
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		checkWithoutMemory(t, cgrouptest.New(t, mode, cgrouptest.Without("memory")).Host(), "made without it")
	}
	testenv.Guest(t)
	checkWithoutMemory(t, testcg.Host(t, cgroupslib.WithControllers("pids", "freezer")), "left out")
}

//ci:guest nomemory
func TestControllerDisabledAtBoot(t *testing.T) {
	testenv.Guest(t)
	if cmdline, _ := os.ReadFile("/proc/cmdline"); !strings.Contains(string(cmdline), "cgroup_disable=memory") {
		t.Skip("memory is not disabled")
	}
	checkWithoutMemory(t, testcg.Host(t), "disabled at boot")
}

func TestEnforceableAtTheRoot(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		if k.Fake == nil {
			testenv.Guest(t)
		}
		root, err := k.Host.Open("/")
		must.NoError(t, err)
		before := childrenOf(t, root)
		_, skipped, err := root.Enforceable(everyLimitOn(t, k.Host, k.Parent))
		must.NoError(t, err)
		must.SliceEmpty(t, skipped)
		must.Eq(t, before, childrenOf(t, root))
	}, "hugetlb")
}

// checkPlainUser checks what a user with nothing delegated gets.
func checkPlainUser(t must.T, host *cgroupslib.Host) {
	t.Helper()
	ctx := context.Background()
	_, err := host.Claim(ctx, testenv.Name())
	must.ErrorIs(t, err, cgroupslib.ErrNotDelegated)
	must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
	must.False(t, feature(t, host, "writable").Available)
	self, err := host.Self()
	must.NoError(t, err)
	must.True(t, statsOf(t, self).CPU.Total.Valid)
	must.ErrorIs(t, failure(self.Create(ctx, testenv.Name(), none)), cgroupslib.ErrNotDelegated)
	kept, skipped, err := self.Enforceable(limits{MemoryMax: cgroupslib.Max(mib), PidsMax: cgroupslib.Max(1)})
	must.NoError(t, err)
	must.Eq(t, none, kept)
	must.Eq(t, []string{"MemoryMax", "PidsMax"}, fields(t, skipped))
	_, skipped, err = self.Settable(limits{MemoryMax: cgroupslib.Max(mib)})
	must.NoError(t, err)
	must.Len(t, 1, skipped)
	_, err = host.OpenAt(self.Location())
	must.True(t, cgfs.Denied(err) && !errors.Is(err, cgroupslib.ErrUnavailable), must.Sprint(err))
}

func TestPlainUserOnAFake(t *testing.T) {
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		checkPlainUser(t, cgrouptest.New(t, mode, cgrouptest.Unprivileged()).Host())
	}
}
