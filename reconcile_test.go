package corral_test

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnstest"
)

type (
	report     = cgroupslib.Report
	wantedFunc = func(context.Context) ([]string, error)
)

type policy struct {
	grace        time.Duration
	dryRun, kill bool
}

// A reconciler is one of the three things that have a Reconcile, on a fake host.
type reconciler struct {
	add       func(name string, inUse bool)
	remove    func(name string)
	jam       func(name string) // makes its removal fail with EIO
	reconcile func(context.Context, wantedFunc, policy) (report, error)
}

func options[O any](p policy, grace func(time.Duration) O, dryRun, kill O) []O {
	opts := []O{grace(p.grace)}
	if p.dryRun {
		opts = append(opts, dryRun)
	}
	if p.kill {
		opts = append(opts, kill)
	}
	return opts
}

func cgroupReconciler(t *testing.T, partitioned bool) reconciler {
	fake := cgrouptest.New(t, cgroupslib.V2)
	parent, err := fake.Host().Claim(t.Context(), "parent")
	must.NoError(t, err)
	create, find, reconcile := parent.Create, parent.Child, parent.Reconcile
	if partitioned {
		p, err := cpuset.OpenPartition(t.Context(), parent)
		must.NoError(t, err)
		create, find, reconcile = p.Share, p.Group, p.Reconcile
	}
	return reconciler{
		add: func(name string, inUse bool) {
			g, err := create(t.Context(), name, cgroupslib.Limits{})
			must.NoError(t, err)
			if inUse {
				fake.AddProcess(g)
			}
		},
		remove: func(name string) {
			g, err := find(name)
			must.NoError(t, err)
			must.NoError(t, g.Remove(t.Context()))
		},
		jam: func(name string) { fake.Fail(cgrouptest.OpRmdir, name, syscall.EIO) },
		reconcile: func(ctx context.Context, wanted wantedFunc, p policy) (report, error) {
			return reconcile(ctx, wanted, options(p, cgroupslib.WithGrace, cgroupslib.DryRun(), cgroupslib.KillInUse())...)
		},
	}
}

func namespaceReconciler(t *testing.T) reconciler {
	host := netnstest.New(t)
	store := host.Store("owner")
	return reconciler{
		add: func(name string, inUse bool) {
			must.NoError(t, failure(store.Create(t.Context(), name)))
			host.SetInUse(name, inUse)
		},
		remove: func(name string) { must.NoError(t, store.Delete(t.Context(), name)) },
		jam:    func(name string) { host.FailDelete(name, syscall.EIO) },
		reconcile: func(ctx context.Context, wanted wantedFunc, p policy) (report, error) {
			r, err := store.Reconcile(ctx, wanted, options(p, netnsutil.WithGrace, netnsutil.DryRun(), netnsutil.KillInUse())...)
			return report(r), err
		},
	}
}

func onEachReconciler(t *testing.T, test func(*testing.T, reconciler)) {
	t.Run("Group", func(t *testing.T) { test(t, cgroupReconciler(t, false)) })
	t.Run("Partition", func(t *testing.T) { test(t, cgroupReconciler(t, true)) })
	t.Run("Store", func(t *testing.T) { test(t, namespaceReconciler(t)) })
}

func TestReconcilesReportAlike(t *testing.T) {
	onEachReconciler(t, func(t *testing.T, r reconciler) {
		reports := func(want report, wanted wantedFunc, p policy) {
			t.Helper()
			got, err := r.reconcile(t.Context(), wanted, p)
			must.NoError(t, err)
			must.MapEmpty(t, got.Failed)
			got.Failed = nil
			must.Eq(t, want, got)
		}
		list := strings.Fields
		reports(report{}, wanting(), policy{})
		r.add("wanted", false)
		r.add("leaked", false)
		r.add("busy", true)
		wanted := wanting("wanted", "lost", "wanted")

		reports(report{Kept: list("busy leaked wanted"), Missing: list("lost")}, wanted, policy{grace: time.Hour, kill: true})
		reports(report{Removed: list("busy leaked"), Kept: list("wanted"), Missing: list("lost")}, wanted, policy{dryRun: true, kill: true})
		reports(report{Removed: list("leaked"), Kept: list("wanted"), InUse: list("busy"), Missing: list("lost")}, wanted, policy{})
		reports(report{Removed: list("busy"), Kept: list("wanted"), Missing: list("lost")}, wanted, policy{kill: true})

		// A wanted name is in one list, even if it comes or goes during the pass.
		reports(report{Kept: list("lost"), Missing: list("wanted")}, func(ctx context.Context) ([]string, error) {
			r.add("lost", false)
			r.remove("wanted")
			return wanted(ctx)
		}, policy{})
	})
}

func TestReconcilesFailAlike(t *testing.T) {
	onEachReconciler(t, func(t *testing.T, r reconciler) {
		for _, name := range []string{"a", "b", "c"} {
			r.add(name, false)
		}
		broken := errors.New("broken")
		for _, c := range []struct {
			wanted wantedFunc
			policy policy
			err    error
		}{
			{nil, policy{}, fs.ErrInvalid},
			{wanting(), policy{grace: -1}, fs.ErrInvalid},
			{wanting("parent/a"), policy{}, fs.ErrInvalid},
			{func(context.Context) ([]string, error) { return nil, broken }, policy{}, broken},
		} {
			got, err := r.reconcile(t.Context(), c.wanted, c.policy)
			must.ErrorIs(t, err, c.err)
			must.Eq(t, report{}, got)
		}

		ctx, cancel := context.WithCancel(t.Context())
		got, err := r.reconcile(ctx, func(context.Context) ([]string, error) { cancel(); return []string{"a"}, nil }, policy{})
		must.ErrorIs(t, err, context.Canceled)
		must.Eq(t, 1, strings.Count(err.Error(), context.Canceled.Error()), must.Sprint(err))
		must.Eq(t, []string{"a"}, got.Kept)
		must.Eq(t, []string{"b", "c"}, slices.Sorted(maps.Keys(got.Failed)))

		r.jam("b")
		got, err = r.reconcile(t.Context(), wanting(), policy{})
		must.ErrorIs(t, err, syscall.EIO)
		must.StrContains(t, err.Error(), " b: ")
		must.Eq(t, []string{"a", "c"}, got.Removed)
		must.MapLen(t, 1, got.Failed)
		must.ErrorIs(t, got.Failed["b"], syscall.EIO)
	})
}
