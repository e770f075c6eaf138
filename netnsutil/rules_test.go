package netnsutil_test

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnstest"
)

// A machine is the kernel or the fake. The tests in this file hold both to the
// same rules.
type machine interface {
	Store(owner string, opts ...netnsutil.Option) *netnsutil.Store
	Names() []string
	Add(name string)
	Remove(name string)
	SetInUse(name string, inUse bool)
}

type report = netnsutil.Report

func onBoth(t *testing.T, test func(t *testing.T, m machine, s *netnsutil.Store)) {
	t.Parallel()
	t.Run("kernel", func(t *testing.T) { m := realMachine(t); test(t, m, m.Store("driver")) })
	t.Run("fake", func(t *testing.T) { m := netnstest.New(t); test(t, m, m.Store("driver")) })
}

func list(names ...string) []string { return names }

func create(t testing.TB, s *netnsutil.Store, names ...string) (lastPath string) {
	t.Helper()
	for _, name := range names {
		path, err := s.Create(testenv.Context(t), name)
		must.NoError(t, err)
		lastPath = path
	}
	return lastPath
}

// reconcile runs a pass that has no grace period unless opts give one.
func reconcile(t testing.TB, s *netnsutil.Store, wanted []string, opts ...netnsutil.ReconcileOption) report {
	t.Helper()
	r, err := s.Reconcile(testenv.Context(t), want(wanted...), slices.Insert(opts, 0, netnsutil.WithGrace(0))...)
	must.NoError(t, err)
	return r
}

var adoptOld = netnsutil.WithAdoption(func(name string) bool { return strings.HasPrefix(name, "old") })

func TestCreateEnsureDelete(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, s *netnsutil.Store) {
		ctx := testenv.Context(t)
		path := create(t, s, "a")
		_, err := s.Create(ctx, "a")
		must.ErrorIs(t, err, fs.ErrExist)

		again, created, err := s.Ensure(ctx, "a")
		must.NoError(t, err)
		must.False(t, created)
		must.Eq(t, path, again)
		located, err := s.Path("a")
		must.NoError(t, err)
		must.Eq(t, path, located)
		_, created, err = s.Ensure(ctx, "b")
		must.NoError(t, err)
		must.True(t, created)

		must.NoError(t, s.Delete(ctx, "a"))
		must.NoError(t, s.Delete(ctx, "a"))
		must.Eq(t, list("b"), m.Names())
	})
}

func TestStrangersAreLeftAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, s *netnsutil.Store) {
		ctx := testenv.Context(t)
		create(t, m.Store("rival"), "rivals")
		create(t, s, "reused", "retaken")
		m.Add("tools")
		m.Remove("reused")
		m.Add("reused")
		m.Remove("retaken")
		create(t, m.Store("rival"), "retaken")
		all := list("retaken", "reused", "rivals", "tools")

		infos, err := s.List(ctx)
		must.NoError(t, err)
		var owners []string
		for _, info := range infos {
			owners = append(owners, info.Name+":"+info.Owner)
		}
		must.Eq(t, list("retaken:rival", "reused:", "rivals:rival", "tools:"), owners)

		must.Eq(t, report{}, reconcile(t, s, nil, netnsutil.KillInUse()))
		must.Eq(t, report{Missing: all}, reconcile(t, s, all))
		for _, name := range all {
			must.ErrorIs(t, s.Delete(ctx, name), netnsutil.ErrNotOwned)
			_, _, err := s.Ensure(ctx, name)
			must.ErrorIs(t, err, netnsutil.ErrNotOwned)
			must.ErrorIs(t, err, fs.ErrExist)
		}
		must.Eq(t, all, m.Names())
	})
}

func TestReportAndDryRun(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, s *netnsutil.Store) {
		create(t, s, "busy", "leaked", "lost", "vanished", "wanted")
		m.SetInUse("busy", true)
		m.Remove("lost")
		m.Remove("vanished")
		wanted := list("wanted", "lost", "never", "wanted")
		expect := report{
			Removed: list("leaked", "vanished"), Kept: list("wanted"),
			InUse: list("busy"), Missing: list("lost", "never"),
		}
		var hooked []string
		hook := netnsutil.WithTearDown(func(_ context.Context, name, path string) error {
			if path == "" {
				name += " (gone)"
			}
			hooked = append(hooked, name)
			return nil
		})

		must.Eq(t, expect, reconcile(t, s, wanted, hook, netnsutil.DryRun()))
		must.Eq(t, list("busy", "leaked", "vanished"),
			reconcile(t, s, wanted, hook, netnsutil.DryRun(), netnsutil.KillInUse()).Removed)
		must.Eq(t, list("busy", "leaked", "wanted"), m.Names())
		must.SliceEmpty(t, hooked)

		must.Eq(t, expect, reconcile(t, s, wanted, hook, netnsutil.WithConcurrency(1)))
		must.Eq(t, list("leaked", "vanished (gone)"), hooked)
		must.Eq(t, list("busy"), reconcile(t, s, wanted, netnsutil.KillInUse()).Removed)
		must.Eq(t, list("wanted"), m.Names())
	})
}

func TestYoungAndNewAreKept(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, s *netnsutil.Store) {
		ctx := testenv.Context(t)
		create(t, s, "ensured", "remade")
		r, err := s.Reconcile(ctx, want(), netnsutil.WithGrace(time.Hour))
		must.NoError(t, err)
		must.Eq(t, report{Kept: list("ensured", "remade")}, r)

		r, err = m.Store("driver", adoptOld).Reconcile(ctx, func(context.Context) ([]string, error) {
			must.NoError(t, s.Delete(ctx, "remade"))
			create(t, s, "new", "remade")
			m.Add("old-but-new")
			_, _, err := s.Ensure(ctx, "ensured")
			return nil, err
		}, netnsutil.WithGrace(0))
		must.NoError(t, err)
		must.Eq(t, report{Kept: list("ensured", "new", "remade")}, r)
		must.Len(t, 4, m.Names())
	})
}

func TestNothingGoesWhenWantedFails(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, s *netnsutil.Store) {
		path := create(t, s, "a")
		broken := errors.New("state is unreadable")
		ctx, cancel := context.WithCancel(testenv.Context(t))
		defer cancel()
		for _, c := range []struct {
			wanted func(context.Context) ([]string, error)
			err    error
		}{
			{func(context.Context) ([]string, error) { return list("b"), broken }, broken},
			{want(path), fs.ErrInvalid},
			{func(context.Context) ([]string, error) { cancel(); return nil, nil }, context.Canceled},
		} {
			r, err := s.Reconcile(ctx, c.wanted, netnsutil.WithGrace(0))
			must.ErrorIs(t, err, c.err)
			must.SliceEmpty(t, r.Removed)
			must.Eq(t, list("a"), m.Names())
		}
	})
}

func TestFailedHookKeepsOnlyItsNamespace(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, s *netnsutil.Store) {
		create(t, s, "a", "b", "c", "entered")
		broken := errors.New("CNI DEL failed")
		r, err := s.Reconcile(testenv.Context(t), want(), netnsutil.WithGrace(0),
			netnsutil.WithTearDown(func(_ context.Context, name, _ string) error {
				switch name {
				case "b":
					return broken
				case "entered":
					m.SetInUse(name, true)
				}
				return nil
			}))
		must.ErrorIs(t, err, broken)
		must.MapLen(t, 1, r.Failed)
		must.ErrorIs(t, r.Failed["b"], broken)
		must.Eq(t, list("a", "c"), r.Removed)
		must.Eq(t, list("entered"), r.InUse)
		m.SetInUse("entered", false)
		must.Eq(t, report{Removed: list("b", "entered")}, reconcile(t, s, nil))
	})
}

func TestHookThatNeverReturnsIsAFailure(t *testing.T) {
	onBoth(t, func(t *testing.T, _ machine, s *netnsutil.Store) {
		create(t, s, "a", "b")
		r, err := s.Reconcile(testenv.Context(t), want(), netnsutil.WithGrace(0), netnsutil.WithConcurrency(1),
			netnsutil.WithTearDown(func(context.Context, string, string) error { runtime.Goexit(); return nil }))
		must.Error(t, err)
		must.MapContainsKeys(t, r.Failed, list("a", "b"))
		must.Eq(t, report{Removed: list("a", "b")}, reconcile(t, s, nil))
	})
}

func TestAdoption(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, plain *netnsutil.Store) {
		create(t, m.Store("rival"), "old-rivals")
		for _, name := range list("old-busy", "old-deleted", "old-leaked", "old-wanted", "other") {
			m.Add(name)
		}
		m.SetInUse("old-busy", true)
		s := m.Store("driver", adoptOld)
		must.NoError(t, s.Delete(testenv.Context(t), "old-deleted"))
		must.Eq(t, report{Kept: list("old-busy", "old-leaked", "old-wanted")},
			reconcile(t, s, nil, netnsutil.WithGrace(time.Hour)))
		must.Eq(t, report{Removed: list("old-leaked"), Kept: list("old-wanted"), InUse: list("old-busy")},
			reconcile(t, s, list("old-wanted"), netnsutil.KillInUse()))

		// What was wanted is on record now, and needs the predicate no more.
		must.Eq(t, report{Removed: list("old-wanted")}, reconcile(t, plain, nil))
		must.Eq(t, list("old-busy", "old-rivals", "other"), m.Names())
	})
}

func TestOneOfManyCreatorsWins(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, _ *netnsutil.Store) {
		ctx := testenv.Context(t)
		errs := make([]error, 8)
		var wg sync.WaitGroup
		for i := range errs {
			s := m.Store(list("driver", "rival")[i%2])
			wg.Go(func() { _, errs[i] = s.Create(ctx, "a") })
		}
		wg.Wait()
		winner := slices.Index(errs, nil)
		must.NonNegative(t, winner)
		for _, err := range slices.Delete(errs, winner, winner+1) {
			must.ErrorIs(t, err, fs.ErrExist)
		}
		must.Eq(t, list("a"), reconcile(t, m.Store(list("driver", "rival")[winner%2]), nil).Removed)
	})
}

func TestConcurrentPassesRemoveEachOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, m machine, s *netnsutil.Store) {
		create(t, s, "a", "b", "c", "d", "e", "f")
		ctx := testenv.Context(t)
		var removed, failures atomic.Int64
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				r, err := s.Reconcile(ctx, want(), netnsutil.WithGrace(0))
				removed.Add(int64(len(r.Removed)))
				if err != nil {
					failures.Add(1)
				}
			})
		}
		wg.Wait()
		must.Zero(t, failures.Load())
		must.Eq(t, 6, removed.Load())
		must.SliceEmpty(t, m.Names())
	})
}

// Whatever two owners and a foreign tool do, a name holds what a map predicts.
func TestOwnershipModel(t *testing.T) {
	t.Parallel()
	ctx := testenv.Context(t)
	rapid.Check(t, func(rt *rapid.T) {
		m := netnstest.New(t)
		model := map[string]string{}
		for range rapid.IntRange(1, 25).Draw(rt, "steps") {
			name := rapid.SampledFrom(list("a", "b", "c")).Draw(rt, "name")
			owner := rapid.SampledFrom(list("one", "two")).Draw(rt, "owner")
			s, holder := m.Store(owner), model[name]
			switch rapid.IntRange(0, 3).Draw(rt, "op") {
			case 0:
				_, err := s.Create(ctx, name)
				must.Eq(rt, holder == "", err == nil)
				if err == nil {
					model[name] = owner
				}
			case 1:
				must.Eq(rt, holder == "" || holder == owner, s.Delete(ctx, name) == nil)
				if holder == owner {
					delete(model, name)
				}
			case 2:
				_, err := s.Reconcile(ctx, want(name), netnsutil.WithGrace(0))
				must.NoError(rt, err)
				maps.DeleteFunc(model, func(n, o string) bool { return o == owner && n != name })
			case 3:
				if holder == "" {
					m.Add(name)
					model[name] = "tool"
				} else {
					m.Remove(name)
					delete(model, name)
				}
			}
			must.Eq(rt, slices.Sorted(maps.Keys(model)), m.Names())
		}
	})
}
