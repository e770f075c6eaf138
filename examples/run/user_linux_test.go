package main

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

// A helper would be the example's binary, executed a second time.
func TestAnotherUserNeedsNoHelper(t *testing.T) {
	testenv.Root(t)
	testcg.Group(t, cgroupslib.Limits{MemoryMax: cgroupslib.Max(64 << 20)})
	if s, err := procs.Probe(testenv.Context(t)); err != nil || !s.Direct {
		t.Skip("no direct clone here")
	}
	cmd := command(t, "-user", "nobody", "-oom-score-adj", "500", "-memory", "64MiB", "--", "sh", "-c", "id; cat /proc/self/oom_score_adj")
	var r result
	must.Eq(t, 1, testenv.CountOpens(t, cmd.Path, func() { r = output(t, cmd) }))
	r.is(t, 0)
	must.StrContains(t, r.stdout, "uid=65534(nobody)")
	must.StrHasSuffix(t, "\n500\n", r.stdout)
}
