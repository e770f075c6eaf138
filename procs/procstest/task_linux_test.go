package procstest_test

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/procstest"
)

func TestExample(t *testing.T) { stopLeavesNothing(t) }

func TestMemoryEaterMeetsItsLimit(t *testing.T) {
	procstest.CheckLeaks(t)
	ctx := testenv.Context(t)
	group := testcg.Group(t, cgroupslib.Limits{MemoryMax: cgroupslib.Max(64 << 20), SwapMax: cgroupslib.Max(0)})
	w := procstest.New(t, procstest.Behavior{Memory: 256 << 20})
	task, err := procs.Start(ctx, procs.Spec{Argv: w.Argv(), Cgroup: group})
	must.NoError(t, err)
	defer task.Close()

	_, err = w.Ready(ctx)
	must.ErrorIs(t, err, procstest.ErrExited)
	exit, err := task.Wait(ctx)
	must.NoError(t, err)
	must.True(t, exit.OOMKilled)
}
