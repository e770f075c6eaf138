package cgroupslib_test

import (
	"io/fs"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

// These tests are of limits that are carried up or down the tree. Those in
// effects_linux_test.go show what that does for a workload.

func mebibytes(n int64) cgroupslib.Limit { return cgroupslib.Max(n * mib) }

func borrow(t *testing.T, k *testcg.Kernel, g *cgroupslib.Group) *cgroupslib.Group {
	t.Helper()
	borrowed, err := k.Host.OpenAt(g.Location())
	must.NoError(t, err)
	return borrowed
}

func onFake(t *testing.T, mode cgroupslib.Mode) *testcg.Kernel {
	t.Helper()
	if testenv.InGuest() {
		t.Skip("a fake is the same everywhere, and guests are slow")
	}
	fake := cgrouptest.New(t, mode)
	k := testcg.On(t, fake.Host())
	k.Fake = fake
	return k
}

// onVersion runs f on the fake of one version, and on the real kernel if it has that version.
func onVersion(t *testing.T, mode cgroupslib.Mode, f func(*testing.T, *testcg.Kernel), controllers ...string) {
	t.Run("fake", func(t *testing.T) { f(t, onFake(t, mode)) })
	t.Run("real", func(t *testing.T) { f(t, realOn(t, mode, controllers...)) })
}

func realOn(t *testing.T, mode cgroupslib.Mode, controllers ...string) *testcg.Kernel {
	t.Helper()
	k := testcg.On(t, testcg.Host(t), controllers...)
	if k.V2 != (mode == cgroupslib.V2) {
		t.Skipf("needs cgroup %s", mode)
	}
	return k
}

func TestAncestorsCoverProtection(t *testing.T) {
	onVersion(t, cgroupslib.V2, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		has := func(g *cgroupslib.Group, least, low int64) {
			t.Helper()
			l := limitsOf(t, g)
			must.Eq(t, [2]cgroupslib.Limit{mebibytes(least), mebibytes(low)}, [2]cgroupslib.Limit{l.MemoryMin, l.MemoryLow})
		}
		pool := k.Create("pool", limits{MemoryLow: mebibytes(5)})
		a := k.CreateIn(pool, "a", limits{MemoryMin: mebibytes(1), MemoryLow: mebibytes(4)})
		has(k.Parent, 1, 5)
		b := k.CreateIn(pool, "b", limits{MemoryMin: mebibytes(2), MemoryLow: mebibytes(4)})
		has(pool, 3, 8)
		has(k.Parent, 3, 8)
		must.NoError(t, pool.Set(ctx, limits{MemoryLow: mebibytes(6)}))
		has(pool, 3, 8)
		must.NoError(t, b.Set(ctx, limits{MemoryMin: unlimited}))
		must.Eq(t, unlimited, limitsOf(t, k.Parent).MemoryMin)
		must.NoError(t, b.Remove(ctx))
		has(k.Parent, 1, 6)

		if k.Fake != nil {
			restore := k.Fake.Fail(cgrouptest.OpWrite, "memory.high", syscall.EIO)
			failing := limits{MemoryMin: mebibytes(9), MemoryHigh: mebibytes(99)}
			must.ErrorIs(t, a.Set(ctx, failing), syscall.EIO)
			must.ErrorIs(t, pool.Set(ctx, failing), syscall.EIO)
			must.ErrorIs(t, failure(pool.Create(ctx, "c", failing)), syscall.EIO)
			restore()
			has(k.Parent, 1, 6)
		}

		var wg sync.WaitGroup
		for i := range 8 {
			wg.Go(func() {
				g, err := pool.Create(ctx, strconv.Itoa(i), limits{MemoryMin: mebibytes(1)})
				if err == nil && i%2 == 0 {
					err = g.Remove(ctx)
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		has(k.Parent, 5, 6)
		must.NoError(t, pool.Remove(ctx))
		has(k.Parent, 0, 0)
	}, "memory")
}

func TestProtectionPassesThroughAPartition(t *testing.T) {
	k := onFake(t, cgroupslib.V2)
	p, err := cpuset.OpenPartition(t.Context(), k.Parent)
	must.NoError(t, err)
	must.NoError(t, failure(p.Share(t.Context(), "task", limits{MemoryLow: mebibytes(4)})))
	must.Eq(t, mebibytes(4), limitsOf(t, k.Parent).MemoryLow)
	must.NoError(t, p.Release(t.Context(), "task"))
	must.Eq(t, mebibytes(0), limitsOf(t, k.Parent).MemoryLow)
}

func TestForeignAncestorWithoutProtectionIsReported(t *testing.T) {
	onVersion(t, cgroupslib.V2, func(t *testing.T, k *testcg.Kernel) {
		service, want := k.Create("service", none), limits{MemoryMin: mebibytes(4)}
		claimed, err := k.Host.Claim(t.Context(), "parent", cgroupslib.Under(service.String()))
		must.NoError(t, err)
		for _, parent := range []*cgroupslib.Group{claimed, k.CreateIn(borrow(t, k, service), "made", none)} {
			must.NoError(t, service.Set(t.Context(), limits{MemoryMin: mebibytes(1)}))
			g := k.CreateIn(parent, "task", want)
			must.Eq(t, want.MemoryMin, limitsOf(t, parent).MemoryMin)
			must.Eq(t, mebibytes(1), limitsOf(t, service).MemoryMin)
			for _, check := range []func(limits) (limits, []cgroupslib.Skipped, error){parent.Enforceable, g.Settable} {
				must.NoError(t, service.Set(t.Context(), limits{MemoryMin: mebibytes(1)}))
				kept, skipped, err := check(want)
				must.NoError(t, err)
				must.Eq(t, want, kept)
				must.Eq(t, []string{"MemoryMin"}, fields(t, skipped))
				must.ErrorContains(t, skipped[0].Err, service.Dir("memory")+" has a memory.min of 1048576")

				must.NoError(t, service.Set(t.Context(), want))
				_, skipped, err = check(want)
				must.NoError(t, err)
				must.SliceEmpty(t, skipped)
			}
			must.NoError(t, parent.Remove(t.Context()))
		}
	}, "memory")
}

func writeRate(l cgroupslib.Limit) limits {
	return limits{IOMax: []cgroupslib.IOMax{{Device: disk, WriteBPS: l}}}
}

func writeRateOf(t must.T, g *cgroupslib.Group) cgroupslib.Limit {
	t.Helper()
	if disks := limitsOf(t, g).IOMax; len(disks) > 0 {
		return disks[0].WriteBPS
	}
	return unlimited
}

// After any changes, each group in a chain has the lowest of the rates at and above it.
func TestRatesArePassedDownOnV1(t *testing.T) {
	k := onFake(t, cgroupslib.V1)
	rapid.Check(t, func(r *rapid.T) {
		const noRate = 5
		var chain []*cgroupslib.Group
		var own []int64
		asLimit := func(n int64) cgroupslib.Limit { return pick(n == noRate, mebibytes(n), unlimited) }
		defer func() { must.NoError(r, chain[0].Remove(t.Context())) }()
		chain, own = append(chain, k.Create("top", none)), append(own, noRate)
		for range 8 {
			i, rate := rapid.IntRange(0, len(chain)).Draw(r, "group"), rapid.Int64Range(1, noRate).Draw(r, "rate")
			switch {
			case i == len(chain):
				chain, own = append(chain, k.CreateIn(chain[i-1], "child", pick(rate == noRate, writeRate(asLimit(rate)), none))), append(own, rate)
			case rapid.Bool().Draw(r, "fails"):
				l := writeRate(asLimit(rate))
				l.MemoryMax = mebibytes(64)
				restore := k.Fake.Fail(cgrouptest.OpWrite, "memory.limit_in_bytes", syscall.EIO)
				must.ErrorIs(r, chain[i].Set(t.Context(), l), syscall.EIO)
				restore()
			default:
				own[i] = rate
				must.NoError(r, chain[i].Set(t.Context(), writeRate(asLimit(rate))))
			}
			lowest := int64(noRate)
			for i, g := range chain {
				lowest = min(lowest, own[i])
				must.Eq(r, asLimit(lowest), writeRateOf(r, g))
			}
		}
	})
}

func TestRatesSpareAStrangersChildren(t *testing.T) {
	k := onFake(t, cgroupslib.V1)
	g := k.Create("theirs", none)
	borrowed := borrow(t, k, g)
	theirs, ours := k.CreateIn(g, "child", none), k.CreateIn(k.CreateIn(borrowed, "ours", none), "inner", none)
	must.NoError(t, borrowed.Set(t.Context(), writeRate(mebibytes(1))))
	must.Eq(t, unlimited, writeRateOf(t, theirs))
	must.Eq(t, mebibytes(1), writeRateOf(t, ours))
}

func TestNoSwapHoldsSwappinessOnV1(t *testing.T) {
	onVersion(t, cgroupslib.V1, func(t *testing.T, k *testcg.Kernel) {
		if !feature(t, k.Host, "swap").Available {
			t.Skip("no swap limit")
		}
		g := k.Create("task", limits{MemoryMax: mebibytes(64), Swappiness: new(30)})
		groups := []*cgroupslib.Group{g, k.CreateIn(g, "before", limits{Swappiness: new(40)})}
		kernelHas := func(want ...string) {
			t.Helper()
			for i, g := range groups {
				must.Eq(t, want[i], testcg.Read(t, g, cgfs.Memory, "memory.swappiness"), must.Sprint(g))
			}
		}
		noSwap := limits{SwapMax: mebibytes(0)}
		must.ErrorIs(t, g.Set(t.Context(), limits{SwapMax: noSwap.SwapMax, IOMax: noSuchDisk}), fs.ErrInvalid)
		kernelHas("30", "40")
		must.NoError(t, g.Set(t.Context(), noSwap))
		groups = append(groups, k.CreateIn(g, "during", none), k.CreateIn(g, "asks", limits{Swappiness: new(50)}),
			k.CreateIn(g, "holds", limits{MemoryMax: mebibytes(8), SwapMax: noSwap.SwapMax}))
		must.NoError(t, g.Set(t.Context(), limits{Swappiness: new(20)}))
		kernelHas("0", "0", "0", "0", "0")
		must.Eq(t, 20, *limitsOf(t, g).Swappiness)
		must.NoError(t, g.Set(t.Context(), limits{MemoryMax: unlimited}))
		kernelHas("20", "40", "20", "50", "0")
	}, "memory", "io")
}
