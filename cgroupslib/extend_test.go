package cgroupslib_test

import (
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
