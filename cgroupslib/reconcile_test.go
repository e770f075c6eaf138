package cgroupslib_test

import (
	"context"
	"errors"
	"io/fs"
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

func wanting(names ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return names, nil }
}

var now = cgroupslib.WithGrace(0)

func TestReconcile(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx := testenv.Context(t)
		pid := k.Idle(k.Create("wanted", none))
		k.Idle(k.Create("busy", none))
		k.CreateIn(k.Create("leaked", none), "inner", none)
		hold, err := (*cgfs.Group)(k.Create("starting", none)).Hold(ctx, 0)
		must.NoError(t, err)
		defer hold.Release()
		must.True(t, hold.Locked)
		all, wanted := childrenOf(t, k.Parent), wanting("wanted", "lost", "wanted")

		report, err := k.Parent.Reconcile(ctx, wanted, cgroupslib.KillInUse())
		must.NoError(t, err)
		must.Eq(t, all, report.Kept, must.Sprint("all are young"))
		_, err = k.Parent.Reconcile(ctx, func(context.Context) ([]string, error) { return nil, syscall.EIO }, now)
		must.ErrorIs(t, err, syscall.EIO)
		must.ErrorIs(t, failure(k.Parent.Reconcile(ctx, nil)), fs.ErrInvalid)
		borrowed, err := k.Host.OpenAt(k.Parent.Location())
		must.NoError(t, err)
		must.ErrorIs(t, failure(borrowed.Reconcile(ctx, wanted, now)), cgroupslib.ErrBorrowed)

		want := cgroupslib.Report{Removed: []string{"leaked"}, Kept: []string{"starting", "wanted"}, InUse: []string{"busy"}, Missing: []string{"lost"}, Failed: map[string]error{}}
		for _, dry := range []cgroupslib.ReconcileOption{cgroupslib.DryRun(), nil} {
			must.Eq(t, all, childrenOf(t, k.Parent))
			report, err = k.Parent.Reconcile(ctx, wanted, now, dry)
			must.NoError(t, err)
			must.Eq(t, want, report)
		}
		must.Len(t, 2, procsOf(t, k.Parent))
		report, err = k.Parent.Reconcile(ctx, wanted, now, cgroupslib.KillInUse())
		must.NoError(t, err)
		must.Eq(t, []string{"busy"}, report.Removed)
		must.Eq(t, []string{"starting", "wanted"}, childrenOf(t, k.Parent))
		must.Eq(t, []int{pid}, procsOf(t, k.Parent))
	})
}

func TestReconcileSparesWhatIsMadeDuringThePass(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		old := k.Create("again", none)
		report, err := k.Parent.Reconcile(testenv.Context(t), func(ctx context.Context) ([]string, error) {
			must.NoError(t, old.Remove(ctx))
			k.Create("again", none)
			k.Create("new", none)
			return nil, nil
		}, now, cgroupslib.KillInUse())
		must.NoError(t, err)
		must.SliceEmpty(t, report.Removed)
		must.Eq(t, []string{"again", "new"}, childrenOf(t, k.Parent))
	})
}

func TestReconcileGoesOnAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := cgrouptest.New(t, cgroupslib.V1)
		parent, err := fake.Host().Claim(t.Context(), "parent")
		must.NoError(t, err)
		for _, name := range []string{"a", "b", "c", "young"} {
			testcg.Child(t, parent, name, none)
			time.Sleep(40 * time.Second)
		}
		fake.Fail(cgrouptest.OpRmdir, "b", syscall.EIO)
		report, err := parent.Reconcile(t.Context(), wanting())
		must.ErrorIs(t, err, syscall.EIO)
		must.True(t, errors.Is(report.Failed["b"], syscall.EIO))
		must.Eq(t, []string{"a", "c"}, report.Removed)
		must.Eq(t, []string{"young"}, report.Kept)
	})
}
