package cgroupslib_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

// A sweptCall prepares a call in an empty parent. Failed checks what a failure has left, and
// done what a success has. Either may be nil.
type sweptCall func(t *testing.T, k *testcg.Kernel) (call func(context.Context) error, failed, done func())

// busyTree makes a group with processes at two depths.
func busyTree(t *testing.T, k *testcg.Kernel) (g *cgroupslib.Group, pids []int) {
	g = k.Create("task", none)
	shallow := k.CreateIn(g, "shallow", none)
	deep := k.CreateIn(k.CreateIn(k.CreateIn(g, "a", none), "b", none), "c", none)
	pids = []int{k.Idle(shallow), k.Idle(deep)}
	t.Cleanup(func() { _ = (*cgfs.Group)(g).ThawTree() }) // or they could not be reaped
	return g, pids
}

// enforceable returns those of some usual limits that the parent's children can have.
func enforceable(k *testcg.Kernel, n int64) limits {
	if k.Parent.Dir("memory") == "" {
		return none
	}
	return limits{CPUWeight: cgroupslib.Weight(n), MemoryMax: cgroupslib.Max(n * mib), PidsMax: cgroupslib.Max(n)}
}

func childless(t *testing.T, k *testcg.Kernel) func() {
	return func() { must.SliceEmpty(t, childrenOf(t, k.Parent)) }
}

var sweptCalls = map[string]sweptCall{
	"Detect": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		var host *cgroupslib.Host
		return func(context.Context) (err error) { host, err = cgroupslib.Detect(); return err },
			nil, func() { must.Len(t, len((*cgfs.Host)(testcg.Host(t)).Hierarchies()), (*cgfs.Host)(host).Hierarchies()) }
	},
	"Self": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		var g *cgroupslib.Group
		return func(context.Context) (err error) { g, err = k.Host.Self(); return err },
			nil, func() { must.Len(t, len((*cgfs.Group)(k.Parent).Nodes()), (*cgfs.Group)(g).Nodes()) }
	},
	"OpenAt, Child and Resolve": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		g := k.Create("task", none)
		var found *cgfs.Group
		return func(context.Context) error {
			parent, err := k.Host.OpenAt(k.Parent.Location())
			if err != nil {
				return err
			}
			child, err := parent.Child("task")
			if err == nil {
				found, err = cgfs.Resolve((*cgfs.Group)(child).Ref())
			}
			return err
		}, nil, func() { must.Eq(t, g.Location(), (*cgroupslib.Group)(found).Location()) }
	},
	"Claim": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		at := k.Create("inner", none).Location()
		must.NoError(t, failure(k.Parent.Reconcile(t.Context(), wanting(), now)))
		var g *cgroupslib.Group
		return func(ctx context.Context) (err error) {
			g, err = k.Host.Claim(ctx, "inner", cgroupslib.At(at))
			return err
		}, childless(t, k), func() { must.Eq(t, at, g.Location()) }
	},
	"Create": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		want := enforceable(k, 40)
		var g *cgroupslib.Group
		return func(ctx context.Context) (err error) { g, err = k.Parent.Create(ctx, "task", want); return err },
			childless(t, k), func() {
				got := limitsOf(t, g)
				must.Eq(t, want.CPUWeight, got.CPUWeight)
				must.Eq(t, want.MemoryMax, got.MemoryMax)
				must.Len(t, len((*cgfs.Group)(k.Parent).Nodes()), (*cgfs.Group)(g).Nodes())
			}
	},
	"Enforceable": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		asked := limits{MemoryMax: cgroupslib.Max(40 * mib), MemoryLow: cgroupslib.Max(mib), SwapMax: cgroupslib.Max(0), IOWeight: 50}
		want, _, err := k.Parent.Enforceable(asked)
		must.NoError(t, err)
		var got limits
		return func(context.Context) (err error) { got, _, err = k.Parent.Enforceable(asked); return err },
			childless(t, k), func() { must.Eq(t, want, got) }
	},
	"Set": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		g, want := k.Create("task", enforceable(k, 40)), enforceable(k, 50)
		before := limitsOf(t, g)
		return func(ctx context.Context) error { return g.Set(ctx, want) },
			func() { must.Eq(t, before, limitsOf(t, g)) }, func() { must.Eq(t, want.MemoryMax, limitsOf(t, g).MemoryMax) }
	},
	"Procs": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		g, want := busyTree(t, k)
		var got []int
		return func(context.Context) (err error) { got, err = g.Procs(); return err },
			nil, func() { must.SliceContainsAll(t, want, got) }
	},
	"Freeze": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		g, _ := busyTree(t, k)
		return g.Freeze, func() { must.False(t, frozen(t, g)) }, func() { must.True(t, frozen(t, g)) }
	},
	"Thaw": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		g := k.Create("task", none)
		must.NoError(t, g.Freeze(t.Context()))
		return g.Thaw, nil, func() { must.False(t, frozen(t, g)) }
	},
	"Kill": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		g, _ := busyTree(t, k)
		must.NoError(t, g.Freeze(t.Context()))
		return g.Kill, nil, func() {
			must.SliceEmpty(t, procsOf(t, g))
			must.False(t, frozen(t, g))
		}
	},
	"Remove": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		g, _ := busyTree(t, k)
		return g.Remove, nil, childless(t, k)
	},
	"Reconcile": func(t *testing.T, k *testcg.Kernel) (func(context.Context) error, func(), func()) {
		k.Create("leaked", none)
		k.Idle(k.Create("busy", none))
		pid := k.Idle(k.Create("wanted", none))
		var report cgroupslib.Report
		spared := func() {
			must.SliceEmpty(t, report.Missing)
			must.SliceContains(t, procsOf(t, k.Parent), pid)
		}
		return func(ctx context.Context) (err error) {
				report, err = k.Parent.Reconcile(ctx, wanting("wanted"), now, cgroupslib.KillInUse())
				return err
			}, spared, func() {
				spared()
				must.Eq(t, []string{"wanted"}, childrenOf(t, k.Parent))
			}
	},
}

func (prepare sweptCall) round(host *cgroupslib.Host) shortage.Round {
	return func(t *testing.T, under shortage.Under) {
		call, failed, done := prepare(t, testcg.On(t, host))
		if err := under(call); err != nil {
			for _, untrue := range []error{cgroupslib.ErrGone, cgroupslib.ErrUnavailable, fs.ErrNotExist} {
				must.False(t, errors.Is(err, untrue), must.Sprint(err))
			}
			must.True(t, errors.Is(err, syscall.EMFILE) || errors.Is(err, context.DeadlineExceeded), must.Sprint(err))
			if failed != nil {
				failed()
			}
			must.NoError(t, call(testenv.Context(t)))
		}
		done()
	}
}

func TestShortageOfDescriptors(t *testing.T) {
	testcg.EachReal(t, func(t *testing.T, k *testcg.Kernel) {
		for name, call := range sweptCalls {
			t.Run(name, func(t *testing.T) {
				needed := shortage.Descriptors(t, call.round(k.Host))
				t.Log("needs", needed)
				if !testenv.InGuest() { // where a call can also run out of time
					must.LessEq(t, cgfs.StepDescriptors, needed)
				}
			})
		}
	})
}

// No call starts a process or uses a thread up, so all work at the limit.
func TestShortageOfPids(t *testing.T) {
	shortage.Pids(t, func(t *testing.T, under shortage.Under) {
		for name, call := range sweptCalls {
			t.Run(name, func(t *testing.T) {
				call.round(testcg.Host(t))(t, func(op func(context.Context) error) error {
					must.NoError(t, under(func(context.Context) error { return op(testenv.Context(t)) }))
					return nil
				})
			})
		}
	})
}

func TestKillAndRemoveWaitForDescriptors(t *testing.T) {
	testcg.EachReal(t, func(t *testing.T, k *testcg.Kernel) {
		g, _ := busyTree(t, k)
		ctx := testenv.Context(t)
		for _, call := range []func(context.Context) error{g.Kill, g.Remove} {
			lift := shortage.LimitDescriptors(t, 0)
			brief, cancel := context.WithTimeout(ctx, 10*ms)
			err := call(brief)
			cancel()
			must.ErrorIs(t, err, syscall.EMFILE)
			must.ErrorIs(t, err, context.DeadlineExceeded)
			time.AfterFunc(20*ms, lift)
			must.NoError(t, call(ctx))
			lift()
			must.SliceEmpty(t, procsOf(t, k.Parent))
		}
		childless(t, k)()
	})
}

// Each caller holds its group while it kills, as the Stop of a task does.
func TestManyKillsShareAFewDescriptors(t *testing.T) {
	count := testenv.Rounds(100, 800)
	if testenv.InGuest() {
		count /= 5
	}
	testcg.EachReal(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		var groups []*cgfs.Group
		for i := range count {
			g := k.Create(fmt.Sprint("task", i), none)
			k.Idle(g)
			groups = append(groups, (*cgfs.Group)(g))
		}
		lift := shortage.LimitDescriptors(t, 12)
		results := make(chan error)
		for _, g := range groups {
			go func() {
				hold, err := g.Hold(ctx, time.Second)
				if err == nil {
					err = hold.Kill(ctx)
					hold.Release()
				}
				results <- errors.Join(err, g.Remove(ctx))
			}()
		}
		var failures []error
		for range groups {
			failures = append(failures, <-results)
		}
		lift()
		must.NoError(t, errors.Join(failures...))
		childless(t, k)()
	})
}

func TestKillManyProcessesWithFewDescriptors(t *testing.T) {
	k := testcg.On(t, testcg.Host(t), "pids")
	ctx := testenv.Context(t)
	for _, count := range []int{20, 50} { // in batches, and one by one
		g := k.Create(fmt.Sprint("task", count), limits{PidsMax: cgroupslib.Max(60)})
		testcg.Shell(t, g, `i=1; while [ $i -lt $1 ]; do sleep 1000 & i=$((i+1)); done; wait`, fmt.Sprint(count))
		testenv.Eventually(t, "all have started", func() bool { return len(procsOf(t, g)) == count })
		lift := shortage.LimitDescriptors(t, 3)
		must.NoError(t, (*cgfs.Group)(g).Signal(syscall.SIGKILL))
		must.NoError(t, (*cgfs.Group)(g).WaitEmpty(ctx))
		lift()
	}
}

func TestDeepTree(t *testing.T) {
	depth := testenv.Rounds(30, 300)
	testcg.EachReal(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		g := k.Create("task", none)
		pid := k.Idle(g)
		name := strings.Repeat("n", 200) // so that no system call would take the whole path
		for _, n := range (*cgfs.Group)(g).Nodes() {
			h, err := n.Open()
			for range depth {
				must.NoError(t, err)
				must.NoError(t, h.Raw.Mkdir("sibling"))
				parent := h
				h, err = parent.Mkdir(name)
				parent.Close()
			}
			must.NoError(t, err)
			must.NoError(t, h.Write("cgroup.procs", fmt.Sprint(pid)))
			h.Close()
		}
		defer shortage.LimitDescriptors(t, cgfs.StepDescriptors)()
		must.Eq(t, []int{pid}, procsOf(t, g))
		must.NoError(t, g.Freeze(ctx))
		must.NoError(t, g.Remove(ctx))
		childless(t, k)()
	})
}

func TestHugeNamesGiveShortErrors(t *testing.T) {
	host := cgrouptest.New(t, cgroupslib.V1).Host()
	k, ctx := testcg.On(t, host), t.Context()
	for _, huge := range []string{strings.Repeat("x", mib), strings.Repeat("a/", 2000), strings.Repeat("../", 1000) + "x", filepath.Join(k.Parent.Dir("cpu"), strings.Repeat("x", mib))} {
		at := cgroupslib.Location{V1: map[string]string{"memory": huge}}
		for i, err := range []error{
			failure(cgroupslib.Detect(cgroupslib.WithMountPoint(huge))),
			failure(cgroupslib.Detect(cgroupslib.WithControllers(huge))),
			failure(host.Open(huge)),
			failure(host.OpenAt(at)),
			failure(host.OpenAt(cgroupslib.Location{V2: huge})),
			failure(host.OpenAt(cgroupslib.Location{V1: map[string]string{huge: "/"}})),
			failure(host.Claim(ctx, huge)),
			failure(host.Claim(ctx, "parent", cgroupslib.Under(huge))),
			failure(host.Claim(ctx, "parent", cgroupslib.At(at))),
			failure(host.ClaimLocation(huge)),
			failure(k.Parent.Child(huge)),
			failure(k.Parent.Create(ctx, huge, none)),
			failure(k.Parent.Reconcile(ctx, wanting(huge+"/"))),
			failure(cgfs.Resolve(cgfs.Ref{Boot: (*cgfs.Group)(k.Parent).Ref().Boot, Nodes: []cgfs.NodeRef{{Path: huge}}})),
		} {
			must.Error(t, err, must.Sprint("call ", i))
			must.Less(t, 1000, len(err.Error()), must.Sprint("call ", i))
		}
	}
}
