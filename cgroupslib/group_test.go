package cgroupslib_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestLifeCycle(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		g := k.Create("a b:c", none)
		must.ErrorIs(t, failure(k.Parent.Create(ctx, "a b:c", none)), fs.ErrExist)
		must.ErrorIs(t, failure(k.Parent.Child("other")), fs.ErrNotExist)
		found, err := k.Parent.Child("a b:c")
		must.NoError(t, err)
		must.True(t, found.Owned())
		must.Eq(t, g.Location(), found.Location())
		must.Eq(t, "", g.Dir("no such controller"))

		left, right := k.CreateIn(g, "left", none), k.CreateIn(g, "right", none)
		pids := []int{k.Idle(right), k.Idle(left), k.Idle(k.CreateIn(k.CreateIn(g, "x", none), "y", none))}
		bystander := k.Idle(k.Create("bystander", none))
		must.Eq(t, slices.Sorted(slices.Values(pids)), procsOf(t, g))
		must.Eq(t, []string{"left", "right", "x"}, childrenOf(t, g))

		must.NoError(t, left.Kill(ctx))
		must.SliceEmpty(t, procsOf(t, left))
		must.Len(t, 2, procsOf(t, g))
		must.NoError(t, found.Remove(ctx))
		must.NoError(t, g.Remove(ctx))
		must.Eq(t, []string{"bystander"}, childrenOf(t, k.Parent))
		must.Eq(t, []int{bystander}, procsOf(t, k.Parent))
	})
}

func TestClaimFindsTheSameParent(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		place := k.Create("place", none).Location()
		for c, dir := range place.V1 {
			place.V1[c] = dir + "/mine"
		}
		if k.V2 {
			place.V2 += "/mine"
		}
		var wg sync.WaitGroup
		claimed := make([]*cgroupslib.Group, 4)
		errs := make([]error, len(claimed))
		for i := range claimed {
			wg.Go(func() { claimed[i], errs[i] = k.Host.Claim(ctx, "mine", cgroupslib.At(place)) })
		}
		wg.Wait()
		must.NoError(t, errors.Join(errs...))
		pid := k.Idle(k.CreateIn(claimed[0], "task", none))
		for _, g := range claimed {
			must.Eq(t, place, g.Location())
			must.Eq(t, []int{pid}, procsOf(t, g))
		}
		must.ErrorIs(t, failure(k.Host.Claim(ctx, "other", cgroupslib.At(place))), fs.ErrInvalid)
		must.ErrorIs(t, failure(k.Host.Claim(ctx, "mine", cgroupslib.Under(k.Parent.String()+"/missing"))), fs.ErrNotExist)

		beneath := cgroupslib.Under(k.Parent.String())
		planned, err := k.Host.ClaimLocation("under", beneath)
		must.NoError(t, err)
		must.ErrorIs(t, failure(k.Host.Claim(ctx, "under", beneath, cgroupslib.Existing())), fs.ErrNotExist)
		under, err := k.Host.Claim(ctx, "under", beneath)
		must.NoError(t, err)
		must.Eq(t, planned, under.Location())
		must.NoError(t, failure(k.Host.Claim(ctx, "under", cgroupslib.At(planned), cgroupslib.Existing())))
		must.Eq(t, k.Parent.String()+"/under", under.String())
	})
}

func TestClaimLeavesAStrangersCgroupAlone(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx, under := testenv.Context(t), cgroupslib.Under(k.Parent.String())
		k.Idle(k.CreateIn(k.Create("theirs", none), "task", none))
		must.ErrorIs(t, failure(k.Host.Claim(ctx, "theirs", under)), cgroupslib.ErrBorrowed)
		must.NoError(t, failure(k.Host.Claim(ctx, "theirs", under, cgroupslib.Adopt())))
		must.NoError(t, failure(k.Host.Claim(ctx, "theirs", under)))
		k.Create("prepared", none)
		must.NoError(t, failure(k.Host.Claim(ctx, "prepared", under)))
	})
}

func TestFileSystemPathOpensOneHierarchy(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", none)
		opened, err := k.Host.Open(g.Dir("pids"))
		must.NoError(t, err)
		must.Eq(t, pick(k.V2, "", g.Dir("pids")), opened.Dir("freezer"))
	}, "pids", "freezer")
}

func TestFreezeRacingThawOrKill(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx, g := testenv.Context(t), k.Create("task", none)
		for i := range testenv.Rounds(10, 500) {
			k.Idle(g)
			var wg sync.WaitGroup
			wg.Go(func() { _ = g.Freeze(ctx) }) // either may lose
			wg.Go(func() { _ = pick(i%2 == 0, g.Thaw, g.Kill)(ctx) })
			wg.Wait()
			must.NoError(t, ctx.Err())
			must.NoError(t, g.Kill(ctx))
		}
	})
}

func TestBadNames(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		for _, name := range []string{
			"", ".", "..", "../x", "a/b", "/a", "a\x00", "a\nb", strings.Repeat("x", 256),
			"tasks", "cgroup.procs", "memory.max", "cpu.later", "blkio.x", "rdma.max", "release_agent",
		} {
			must.ErrorIs(t, failure(k.Parent.Create(ctx, name, none)), fs.ErrInvalid, must.Sprint(name))
			must.ErrorIs(t, failure(k.Parent.Child(name)), fs.ErrInvalid)
			must.ErrorIs(t, failure(k.Host.Claim(ctx, name)), fs.ErrInvalid)
		}
		must.SliceEmpty(t, childrenOf(t, k.Parent))
		for _, name := range []string{"cpu", "memory-hog.scope", ".hidden", "-", "é", strings.Repeat("x", 255)} {
			must.NoError(t, k.Create(name, none).Remove(ctx))
		}
	})
}

func TestBorrowedIsNeverRemoved(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		g := k.Create("task", none)
		pid := k.Idle(g)
		for _, path := range []string{g.String(), g.String()[1:], g.String() + "/", g.Dir("freezer"), g.String() + "/x/.."} {
			opened, err := k.Host.Open(path)
			must.NoError(t, err)
			must.ErrorIs(t, opened.Remove(ctx), cgroupslib.ErrBorrowed)
			must.Eq(t, []int{pid}, procsOf(t, opened))
		}
		parent, err := k.Host.Open(k.Parent.String())
		must.NoError(t, err)
		child, err := parent.Child("task")
		must.NoError(t, err)
		must.ErrorIs(t, child.Remove(ctx), cgroupslib.ErrBorrowed)
		must.NoError(t, k.CreateIn(parent, "ours", none).Remove(ctx))
		must.NoError(t, child.Kill(ctx))
		must.SliceEmpty(t, procsOf(t, g))

		for _, path := range []string{"", "..", "/..", "a/../../b", g.Dir("freezer") + strings.Repeat("/..", 30), "a\x00"} {
			must.ErrorIs(t, failure(k.Host.Open(path)), fs.ErrInvalid, must.Sprint(path))
		}
		must.ErrorIs(t, failure(k.Host.Open(g.String()+"/missing")), fs.ErrNotExist)
	})
}

func TestOverrides(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", none)
		pid := k.Idle(g)
		at := func(v2 bool, path string) cgroupslib.Location {
			return pick(v2, cgroupslib.Location{V1: map[string]string{"freezer": path}}, cgroupslib.Location{V2: path})
		}
		for _, loc := range []cgroupslib.Location{g.Location(), at(k.V2, g.String()), at(k.V2, g.String()[1:])} {
			opened, err := k.Host.OpenAt(loc)
			must.NoError(t, err)
			must.False(t, opened.Owned())
			must.Eq(t, []int{pid}, procsOf(t, opened))
		}
		bad := []cgroupslib.Location{
			{}, at(!k.V2, g.String()), at(k.V2, "../x"), {V2: g.String(), V1: map[string]string{"freezer": g.String()}},
			{V1: map[string]string{"nonsense": g.String()}}, {V1: map[string]string{"memory": g.Dir("freezer")}},
		}
		for _, loc := range bad {
			_, err := k.Host.OpenAt(loc)
			must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint(loc))
			must.False(t, errors.Is(err, cgroupslib.ErrUnavailable))
		}
		must.ErrorIs(t, failure(k.Host.OpenAt(at(k.V2, g.String()+"/missing"))), fs.ErrNotExist)
	})
}

// everyOperation returns what each method that acts on the cgroup says.
func everyOperation(ctx context.Context, g *cgroupslib.Group) map[string]error {
	errs := map[string]error{
		"Create": failure(g.Create(ctx, "child", none)), "Child": failure(g.Child("child")), "Children": failure(g.Children()),
		"Set": g.Set(ctx, limits{PidsMax: cgroupslib.Max(1)}), "Limits": failure(g.Limits()), "Procs": failure(g.Procs()),
		"Stats": failure(g.Stats()), "Freeze": g.Freeze(ctx), "Thaw": g.Thaw(ctx), "Frozen": failure(g.Frozen()), "Kill": g.Kill(ctx),
		"Reconcile": failure(g.Reconcile(ctx, wanting())),
	}
	for _, err := range g.Stream(ctx, 1) {
		errs["Stream"] = err
		break
	}
	return errs
}

func TestGroupNeverActsOnItsSuccessor(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		old := k.Create("task", none)
		ref := (*cgfs.Group)(old).Ref()
		must.NoError(t, old.Remove(ctx))
		successor := k.Create("task", none)
		pid, before := k.Idle(successor), limitsOf(t, successor)
		for name, err := range everyOperation(ctx, old) {
			must.ErrorIs(t, err, cgroupslib.ErrGone, must.Sprint(name))
		}
		must.ErrorIs(t, failure(cgfs.Resolve(ref)), cgroupslib.ErrGone)
		must.NoError(t, old.Remove(ctx))
		must.Eq(t, []int{pid}, procsOf(t, successor))
		must.Eq(t, before, limitsOf(t, successor))
		must.False(t, frozen(t, successor))
	})
}

func TestNilAndZeroValues(t *testing.T) {
	ctx := testenv.Context(t)
	for _, g := range []*cgroupslib.Group{nil, {}} {
		for name, err := range everyOperation(ctx, g) {
			must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint(name))
		}
		must.ErrorIs(t, g.Remove(ctx), fs.ErrInvalid)
		must.Eq(t, "", g.Dir("memory")+g.Dir("")+g.Location().String())
		kept, skipped, err := g.Enforceable(limits{MemoryMax: cgroupslib.Max(mib), SwapMax: cgroupslib.Max(0)})
		must.NoError(t, err)
		must.Eq(t, none, kept)
		must.Len(t, 2, skipped)
	}
	for _, host := range []*cgroupslib.Host{nil, {}} {
		must.Eq(t, cgroupslib.None, host.Mode())
		must.ErrorIs(t, failure(host.Self()), cgroupslib.ErrUnavailable)
		must.ErrorIs(t, failure(host.Claim(ctx, "x", nil)), cgroupslib.ErrUnavailable)
		must.ErrorIs(t, failure(host.Open("x")), cgroupslib.ErrUnavailable)
		must.False(t, feature(t, host, "writable").Available)
	}
	must.ErrorIs(t, failure(new(cgroupslib.Sampler).Sample()), fs.ErrClosed)
	must.ErrorIs(t, failure(cgroupslib.Detect(cgroupslib.WithControllers("memroy"))), fs.ErrInvalid)
}

func TestFreezeAndThaw(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		g := k.Create("task", none)
		inner := k.CreateIn(g, "inner", none)
		k.Idle(inner)
		must.NoError(t, g.Freeze(ctx))
		must.True(t, frozen(t, inner))
		must.ErrorIs(t, failure((*cgfs.Group)(inner).OpenEntry()), cgroupslib.ErrFrozen)
		must.ErrorIs(t, inner.Thaw(ctx), cgroupslib.ErrFrozen)
		must.NoError(t, g.Thaw(ctx))
		must.False(t, frozen(t, inner))

		// On v1 nothing dies until the child that froze by itself is thawed too.
		must.NoError(t, inner.Freeze(ctx))
		must.NoError(t, g.Freeze(ctx))
		must.NoError(t, g.Kill(ctx))
		must.SliceEmpty(t, procsOf(t, g))
		must.False(t, frozen(t, inner))

		k.Idle(inner)
		must.NoError(t, inner.Freeze(ctx))
		must.NoError(t, g.Remove(ctx))
	})
}

func TestKillSignalsEvenIfTheContextHasEnded(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", none)
		k.Idle(g)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		must.ErrorIs(t, failure(k.Parent.Create(ended, "late", none)), context.Canceled)
		must.ErrorIs(t, g.Freeze(ended), context.Canceled)
		must.False(t, frozen(t, g))
		if err := g.Kill(ended); err != nil {
			must.ErrorIs(t, err, context.Canceled)
		}
		must.NoError(t, (*cgfs.Group)(g).WaitEmpty(testenv.Context(t)))
	})
}

func TestConcurrentRemovers(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		for range testenv.Rounds(5, 200) {
			g := k.Create("task", none)
			k.Idle(k.CreateIn(k.CreateIn(g, "a", none), "b", none))
			errs := make(chan error)
			for range 4 {
				go func() { errs <- g.Remove(ctx) }()
			}
			must.NoError(t, errors.Join(<-errs, <-errs, <-errs, <-errs))
			must.SliceEmpty(t, childrenOf(t, k.Parent))
		}
	})
}

func TestRootAndCallerAreProtected(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		if k.Fake == nil {
			testenv.Guest(t)
		}
		ctx := testenv.Context(t)
		root, err := k.Host.Open("/")
		must.NoError(t, err)
		self, err := k.Host.Self()
		must.NoError(t, err)
		must.SliceContains(t, procsOf(t, self), os.Getpid())
		for _, g := range []*cgroupslib.Group{root, self} {
			must.ErrorIs(t, g.Kill(ctx), cgroupslib.ErrProtected)
			must.ErrorIs(t, g.Freeze(ctx), cgroupslib.ErrProtected)
			must.ErrorIs(t, g.Remove(ctx), cgroupslib.ErrBorrowed)
		}

		g := k.Create("task", none)
		inner := k.CreateIn(g, "inner", none)
		for _, pid := range pick(k.Fake == nil, []string{"0"}, []string{"0", "1"}) {
			move := func(h *cgfs.Handle) error { return h.Write("cgroup.procs", pid) }
			testcg.Raw(t, inner, cgfs.Freezer, move)
			errs := []error{g.Kill(ctx), g.Freeze(ctx), g.Remove(ctx)}
			testcg.Raw(t, self, cgfs.Freezer, move)
			for _, err := range errs {
				must.ErrorIs(t, err, cgroupslib.ErrProtected)
			}
		}
	})
}

func TestNoInternalProcesses(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		busy := k.Create("busy", none)
		k.Idle(busy)
		few := limits{PidsMax: cgroupslib.Max(5)}
		_, err := busy.Create(ctx, "child", few)
		if !k.V2 {
			must.NoError(t, err)
			return
		}
		must.ErrorIs(t, err, cgroupslib.ErrInternalProcesses)
		must.ErrorContains(t, err, "no-internal-process rule")
		must.ErrorIs(t, failure(k.Host.Claim(ctx, "child", cgroupslib.Under(busy.String()))), cgroupslib.ErrNotDelegated)
		must.SliceEmpty(t, childrenOf(t, busy))
		k.Idle(k.CreateIn(busy, "plain", none))
		must.Eq(t, "domain", testcg.Read(t, busy, cgfs.Pids, "cgroup.type"))
		// A group takes a task again once its children are gone.
		former := k.Create("former", none)
		child := k.CreateIn(former, "child", few)
		must.ErrorIs(t, failure((*cgfs.Group)(former).OpenEntry()), cgroupslib.ErrInternalProcesses)
		must.NoError(t, child.Remove(ctx))
		entry, err := (*cgfs.Group)(former).OpenEntry()
		must.NoError(t, err)
		entry.Close()
		k.Idle(former)
		// The other way round: no process may enter a parent.
		must.ErrorIs(t, failure((*cgfs.Group)(k.Parent).OpenEntry()), cgroupslib.ErrInternalProcesses)
	}, "pids")
}

func TestHalfMadeGroup(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		testcg.Raw(t, k.Parent, cgfs.Memory, func(h *cgfs.Handle) error { return h.Raw.Mkdir("task") })
		must.ErrorIs(t, failure(k.Parent.Create(ctx, "task", none)), fs.ErrExist)
		half, err := k.Parent.Child("task")
		must.NoError(t, err)
		if !k.V2 {
			must.Eq(t, "", half.Dir("freezer"))
			must.ErrorIs(t, failure((*cgfs.Group)(half).OpenEntry()), cgroupslib.ErrGone)
		}
		must.NoError(t, half.Remove(ctx))
		k.Create("task", none)
	}, "memory")
}

func TestCreateIsAllOrNothing(t *testing.T) {
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		fake := cgrouptest.New(t, mode)
		parent := testcg.ParentOn(t, fake.Host())
		all := limits{CPUWeight: cgroupslib.Shares(5), MemoryMax: cgroupslib.Max(mib), SwapMax: cgroupslib.Max(0), PidsMax: cgroupslib.Max(1)}
		before := len(fake.Writes())
		must.NoError(t, testcg.Child(t, parent, "task", all).Remove(t.Context()))
		must.GreaterEq(t, 4, len(fake.Writes())-before)
		for _, write := range fake.Writes()[before:] {
			restore := fake.Fail(cgrouptest.OpWrite, write.File, syscall.EIO)
			_, err := parent.Create(t.Context(), "task", all)
			must.ErrorIs(t, err, syscall.EIO)
			must.ErrorContains(t, err, write.File)
			must.SliceEmpty(t, childrenOf(t, parent))
			restore()
		}
	}
}

func TestFreezeThatFailsThaws(t *testing.T) {
	fake := cgrouptest.New(t, cgroupslib.V2)
	g := testcg.Child(t, testcg.ParentOn(t, fake.Host()), "task", none)
	restore := fake.Fail(cgrouptest.OpRead, "cgroup.events", syscall.EIO)
	must.ErrorIs(t, g.Freeze(t.Context()), syscall.EIO)
	restore()
	must.False(t, frozen(t, g))
}

func TestRemoveOutlastsEBUSY(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := cgrouptest.New(t, cgroupslib.V1)
		g := testcg.Child(t, testcg.ParentOn(t, fake.Host()), "task", none)
		time.AfterFunc(10*time.Second, fake.Fail(cgrouptest.OpRmdir, "task", syscall.EBUSY))
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := g.Remove(brief)
		must.ErrorIs(t, err, syscall.EBUSY)
		must.ErrorIs(t, err, context.DeadlineExceeded)
		must.NoError(t, g.Remove(t.Context()))
		must.ErrorIs(t, failure(g.Procs()), cgroupslib.ErrGone)
	})
}
