package cgroupslib_test

import (
	"context"
	"io/fs"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
)

func TestExtendThatFailsHalfWayLeavesNothing(t *testing.T) {
	k := testcg.On(t, cgrouptest.New(t, cgroupslib.V1).Host())
	borrowed, err := k.Host.Open(k.Create("job", cgroupslib.Limits{}).Dir("freezer"))
	must.NoError(t, err)
	parent := testcg.ParentOn(t, k.Host)
	last := (*cgroupslib.Group)((*cgfs.Group)(parent).Without(cgfs.All &^ cgfs.Cpuset))
	must.NoError(t, last.Remove(t.Context()))

	_, err = borrowed.Extend(t.Context(), parent, "job")
	must.ErrorIs(t, err, cgroupslib.ErrGone)
	left, err := parent.Children()
	must.NoError(t, err)
	must.SliceEmpty(t, left)
}

func TestExtendRefusesAnotherGroupsName(t *testing.T) {
	k := testcg.On(t, cgrouptest.New(t, cgroupslib.V1).Host())
	borrowed, err := k.Host.Open(k.Create("job", cgroupslib.Limits{}).Dir("freezer"))
	must.NoError(t, err)
	parent := testcg.ParentOn(t, k.Host)
	k.CreateIn(parent, "supervisors", cgroupslib.Limits{})

	_, err = borrowed.Extend(t.Context(), parent, "supervisors")
	must.ErrorIs(t, err, fs.ErrExist)
}

// The freezer, which the group lacks, would come first in the choice of its primary cgroup.
func TestExtendedGroupStaysBorrowed(t *testing.T) {
	ctx, fake := t.Context(), cgrouptest.New(t, cgroupslib.V1)
	k := testcg.On(t, fake.Host())
	job := k.Create("job", cgroupslib.Limits{})
	inner := k.CreateIn(job, "inner", cgroupslib.Limits{})
	stranger := fake.AddProcess(inner)
	borrowed, err := k.Host.Open(job.Dir("memory"))
	must.NoError(t, err)
	parent := testcg.ParentOn(t, k.Host)
	g, err := borrowed.Extend(ctx, parent, "job")
	must.NoError(t, err)

	nothing := func(context.Context) ([]string, error) { return nil, nil }
	_, err = g.Reconcile(ctx, nothing, cgroupslib.WithGrace(0), cgroupslib.KillInUse())
	must.ErrorIs(t, err, cgroupslib.ErrBorrowed)
	must.ErrorIs(t, g.Remove(ctx), cgroupslib.ErrBorrowed)
	must.NoError(t, g.Retract(ctx))
	must.SliceEmpty(t, childrenOf(t, parent))
	left, err := g.Procs()
	must.NoError(t, err)
	must.Eq(t, []int{stranger}, left)

	_, err = borrowed.Extend(ctx, parent, "job")
	must.NoError(t, err)
	must.NoError(t, g.Retract(ctx)) // those are other cgroups
	must.Eq(t, []string{"job"}, childrenOf(t, parent))
}
