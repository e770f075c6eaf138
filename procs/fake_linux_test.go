package procs_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

func TestFakeCgroup(t *testing.T) {
	if testenv.InGuest() {
		t.Skip("a fake is the same on any kernel")
	}
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		t.Run(string(mode), func(t *testing.T) {
			eachPath(t, func(t *testing.T, spec procs.Spec) { testFake(t, cgrouptest.New(t, mode), spec) })
		})
	}
}

func testFake(t *testing.T, fake *cgrouptest.Fake, spec procs.Spec) {
	ctx := testenv.Context(t)
	parent, err := fake.Host().Claim(ctx, "driver")
	must.NoError(t, err)
	g, err := parent.Create(ctx, "task", cgroupslib.Limits{MemoryMax: cgroupslib.Max(1 << 20)})
	must.NoError(t, err)
	spec.Cgroup, spec.Argv = g, sh("exit 7")
	for range 5 { // it may end before it is a member
		must.Eq(t, 7, wait(t, start(t, spec)).Code)
	}

	spec.Argv = sh("(" + stubborn + " &); exec sleep 600")
	task, out := startLogged(t, spec, 1)
	orphan := announced(t, out)
	must.SliceContainsSubset(t, members(t, g), []int{task.PID(), orphan[0].PID})
	_, err = procs.Start(ctx, spec)
	must.ErrorIs(t, err, procs.ErrOccupied)
	must.Eq(t, "ok", execIn(t, task, procs.Command{Argv: sh("echo ok")}))

	again := attach(t, task.Handle())
	must.Eq(t, procs.ByCgroup, again.Containment())
	fake.OOMKill(again.Cgroup())
	exit := wait(t, task)
	must.Eq(t, "137 true 1", fmt.Sprint(exit.Code, exit.OOMKilled, exit.OOMKills))
	if spec.StateDir != "" {
		must.Eq(t, exit, wait(t, again))
		must.Eq(t, exit, wait(t, attach(t, task.Handle())))
	}
	stop(t, task, 0)
	mustBeDead(t, orphan...)

	spec.Argv = sleeper()
	successor := start(t, spec)
	stop(t, task, 0)
	exit = stop(t, successor, forever)
	must.Eq(t, "143 false 0", fmt.Sprint(exit.Code, exit.OOMKilled, exit.OOMKills))

	// A time limit holds, and what a task leaves behind is stopped.
	spec.Timeout = time.Millisecond
	task = start(t, spec)
	must.Eq(t, procs.TimedOut, wait(t, task).Reason)
	stop(t, task, 0)

	spec.Argv, spec.Timeout = sh(stubborn+" & exit 0"), 0
	task, out = startLogged(t, spec, 1)
	orphan = announced(t, out)
	wait(t, task)
	stop(t, task, 0)
	mustBeDead(t, orphan...)

	spec.Argv = sleeper()
	if limited := spec; spec.StateDir != "" {
		limited.CPUTime, limited.StateDir = time.Hour, stateDir(t)
		_, err := procs.Start(ctx, limited)
		must.ErrorContains(t, err, "the supervisor cannot read the cgroup")
		must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
	}

	// A failure at the very last step is rolled back too.
	for _, file := range []string{"cgroup.procs", "tasks"} {
		defer fake.Fail(cgrouptest.OpWrite, file, unix.EIO)()
	}
	if spec.StateDir != "" {
		spec.StateDir = stateDir(t)
	}
	again.Close()
	mustFail(t, ctx, spec, "enter cgroup", unix.EIO)
}
