package procstest_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/procstest"
)

// stopLeavesNothing is the body of a driver's test.
func stopLeavesNothing(t *testing.T) {
	procstest.CheckLeaks(t)
	w := procstest.New(t, procstest.Behavior{IgnoreSignals: true, Daemon: true, Children: 1})

	task, err := procs.Start(t.Context(), procs.Spec{Argv: w.Argv(), StateDir: t.TempDir() + "/task"})
	if err != nil {
		t.Fatal(err)
	}
	defer task.Close()
	if _, err := w.Ready(t.Context()); err != nil {
		t.Fatal(err)
	}

	exit, err := task.Stop(t.Context(), syscall.SIGTERM, 10*time.Millisecond)
	if err != nil || exit.Signal != syscall.SIGKILL {
		t.Errorf("Stop gave %+v, %v", exit, err)
	}
	if pids := w.Running(); len(pids) > 0 {
		t.Errorf("%v survived", pids)
	}
}

func Example() {
	_ = func(t *testing.T) { t.Run("stop", stopLeavesNothing) }
}
