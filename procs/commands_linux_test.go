package procs_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

func init() {
	testenv.Program("become-helper", func() { check(unix.Exec(viaHelper, []string{"corral-helper"}, os.Environ())) })
	testenv.Program("destroy", func() { check(procs.Destroy(context.Background(), os.Args[1])) })
}

// eachOtherStop runs f, in each containment, with each way to stop a task without its first Task.
func eachOtherStop(t *testing.T, f func(t *testing.T, spec procs.Spec, stopIt func(*procs.Task))) {
	each := func(t *testing.T, spec procs.Spec) {
		spec.Argv = sleeper()
		t.Run("Attach", func(t *testing.T) {
			f(t, spec, func(task *procs.Task) { stop(t, attach(t, task.Handle()), 0) })
		})
		if spec.StateDir != "" {
			t.Run("Destroy", func(t *testing.T) {
				f(t, spec, func(*procs.Task) {
					inProcess(t, "destroy", spec.StateDir)
					must.DirNotExists(t, spec.StateDir)
				})
			})
		}
	}
	eachContainment(t, each)
	t.Run("supervised-cgroup", func(t *testing.T) { each(t, procs.Spec{StateDir: stateDir(t), Cgroup: inGroup(t)}) })
	t.Run("shared-cgroup", func(t *testing.T) {
		each(t, procs.Spec{StateDir: stateDir(t), Cgroup: testcg.Group(t, cgroupslib.Limits{}), IfOccupied: procs.Share})
	})
}

func TestSlowExecFailsOnceItsTaskWasStopped(t *testing.T) {
	eachOtherStop(t, func(t *testing.T, spec procs.Spec, stopIt func(*procs.Task)) {
		// This helper waits at a FIFO before it becomes the real one.
		gate, slow := filepath.Join(t.TempDir(), "gate"), filepath.Join(t.TempDir(), "slow")
		must.NoError(t, unix.Mkfifo(gate, 0o600))
		must.NoError(t, os.WriteFile(slow+".txt", fmt.Appendf(nil, "#!/bin/sh\nread x <%s\nexec %s\n", gate, strings.Join(testenv.Command("become-helper"), " ")), 0o755))
		copyFile(t, slow+".txt", slow)

		ctx, task := testenv.Context(t), start(t, spec)
		slowTask, err := procs.Attach(ctx, task.Handle(), procs.WithHelper(slow))
		keep(t, slowTask, err)
		result := make(chan error)
		go func() {
			_, err := slowTask.Exec(ctx, procs.Command{Argv: []string{"sleep", "601"}})
			result <- err
		}()
		open, err := os.OpenFile(gate, os.O_WRONLY, 0) // which returns once the helper waits
		must.NoError(t, err)
		stopIt(task)
		must.NoError(t, open.Close())
		must.ErrorIs(t, <-result, procs.ErrGone)
		testenv.Eventually(t, "all to be reaped", func() bool { return strings.HasSuffix(holdings(), " 0 descendants") })
	})
}

// An Exec that is admitted just before the main process dies leaves the same to do.
func TestCommandDiesWithItsTaskWhoeverStopsThat(t *testing.T) {
	eachOtherStop(t, func(t *testing.T, spec procs.Spec, stopIt func(*procs.Task)) {
		task, out := start(t, spec), newLog(t)
		cmd, err := task.Exec(testenv.Context(t), procs.Command{Argv: sh("(" + stubborn + " &); exec " + stubborn), Stdout: out.File})
		keep(t, cmd, err)
		await(t, out, "ready", 2)
		all := announced(t, out)
		stopIt(task)
		mustBeDead(t, all...)
	})
}

func TestEndedCommandLeavesNoFile(t *testing.T) {
	dir := stateDir(t)
	task := start(t, procs.Spec{Argv: sleeper(), StateDir: dir})
	cmd, err := task.Exec(testenv.Context(t), procs.Command{Argv: sleeper()})
	keep(t, cmd, err)
	files := func() []string {
		names, err := filepath.Glob(dir + "/command.*")
		must.NoError(t, err)
		return names
	}
	must.Len(t, 1, files())
	stop(t, cmd, 0)
	must.SliceEmpty(t, files())
}
