package taskstate

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/cgfs"
)

// A driver and its supervisors may be of different releases, and read each other's marks.
func TestStoredMarks(t *testing.T) {
	g, err := cgrouptest.New(t, cgroupslib.V2).Host().Claim(t.Context(), "task")
	must.NoError(t, err)
	cg := (*cgfs.Group)(g)
	for _, err := range []error{
		MarkKilled(cg, "A"), MarkKilled(cg, "B"), MarkEnding(cg, "A", Stopped), MarkEnding(cg, "B", TimedOut), MarkEnding(cg, "B", Stopped),
	} {
		must.NoError(t, err)
	}
	for name, want := range map[string]string{"killed": "A B", "ending": "A:stopped B:timed_out B:stopped"} {
		got, err := cg.Attr(name)
		must.NoError(t, err)
		must.Eq(t, want, got)
	}
	why, err := MarkedEnding(cg, "B")
	must.NoError(t, err)
	must.Eq(t, TimedOut, why)
}
