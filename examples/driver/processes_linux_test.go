package main

// These tests have fake cgroups, but real processes and supervisors.

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnstest"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/procstest"
)

func newProcessRig(t *testing.T, mode cgroupslib.Mode) *rig {
	procstest.CheckLeaks(t)
	return newRig(t, nil, mode)
}

func withProcesses(t *testing.T, test func(*testing.T, *rig)) {
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		t.Run(string(mode), func(t *testing.T) { test(t, newProcessRig(t, mode)) })
	}
}

func (r *rig) startWorkload(name string, b procstest.Behavior, flags ...string) (*procstest.Workload, Status) {
	r.t.Helper()
	w := procstest.New(r.t, b)
	r.t.Cleanup(func() { r.ok("rm", "-f", name) })
	s := decode[Status](r.t, r.ok(slices.Concat([]string{"start", "-json"}, flags, []string{name}, w.Argv())...))
	pid, err := w.Ready(r.ctx)
	must.NoError(r.t, err)
	must.Eq(r.t, pid, s.PID)
	return w, s
}

func TestInterruptedStartLeavesNoProcess(t *testing.T) {
	withProcesses(t, func(_ *testing.T, r *rig) { r.interruptStarts(Config{Name: "a", Argv: []string{"true"}, Cores: 1}) })
}

func TestStopEndsRealProcesses(t *testing.T) {
	withProcesses(t, func(t *testing.T, r *rig) {
		w, _ := r.startWorkload("stubborn", procstest.Behavior{IgnoreSignals: true, Daemon: true, Children: 2})
		for range 2 {
			exit := decode[procs.Exit](t, r.ok("stop", "-json", "-grace=10ms", "stubborn"))
			must.Eq(t, syscall.SIGKILL, exit.Signal)
			must.False(t, exit.OOMKilled)
			must.SliceEmpty(t, w.Running())
		}
		r.startWorkload("meek", procstest.Behavior{})
		must.Eq(t, "129 (hangup)\n", r.ok("stop", "-signal=hup", "-grace=1h", "meek"))
	})
}

func TestLogsExecAndSignal(t *testing.T) {
	r := newProcessRig(t, cgroupslib.V2)
	t.Setenv("SECRET", "leaked")
	r.ok("start", "-env=GREETING=hello", "-dir=/", "a", "--", "sh", "-c", `echo $GREETING $SECRET $PWD; echo oops >&2; exec sleep 600`)
	testenv.Eventually(t, "the output", func() bool {
		stdout, stderr, _ := r.run("logs", "a")
		return stdout == "hello /\n" && stderr == "oops\n"
	})
	record, err := os.ReadFile(r.file("tasks/a/record.json"))
	must.NoError(t, err)
	must.StrNotContains(t, string(record), "hello")

	out, _, status := r.run("exec", "a", "sh", "-c", "echo $GREETING; exit 3")
	must.Eq(t, "hello\n", out)
	must.Eq(t, 3, status)

	r.ok("signal", "a", "usr1")
	_, _, status = r.run("wait", "a")
	must.Eq(t, 128+int(syscall.SIGUSR1), status)
	r.fails("", "signal", "a", "usr1")
	_, _, status = r.run("start", "-wait", "b", "sh", "-c", "exit 4")
	must.Eq(t, 4, status)
}

func TestTimeoutAndLogs(t *testing.T) {
	r := newProcessRig(t, cgroupslib.V2)
	r.ok("start", "-timeout=1s", "-log-size=1K", "-log-files=2", "a", "sh", "-c", "seq 1000; echo oops >&2; sleep 600")
	stdout, _, status := r.run("wait", "a")
	must.Eq(t, 137, status)
	must.Eq(t, "137 (timed out)\n", stdout)
	must.Eq(t, procs.TimedOut, r.ps()[0].Exit.Reason)
	must.True(t, decode[Usage](t, r.ok("stats", "-json", "a")).Final.CPUTime.Valid)
	must.Between(t, 1025, len(r.ok("logs", "a")), 2048)
	must.Eq(t, "999\n1000\n", r.ok("logs", "-n=2", "a"))

	r.ok("start", "b", "sh", "-c", "echo early; sleep 0.2; echo late; echo oops >&2")
	stdout, stderr, _ := r.run("logs", "-f", "b")
	must.Eq(t, "early\nlate\noops\n", stdout+stderr)
}

func TestNetNS(t *testing.T) {
	netnstest.Sandbox(t, func() {
		r := newProcessRig(t, cgroupslib.V2)
		r.machine.NetNS = nil
		_, s := r.startWorkload("a", procstest.Behavior{}, "-netns")
		path := "/run/netns/" + r.driver().netnsName("a")
		r.ok("gc")
		pids, err := netnsutil.Procs(path)
		must.NoError(t, err)
		must.Eq(t, []int{s.PID}, pids)
		r.ok("rm", "-f", "a")
		must.FileNotExists(t, path)
	})
}

func TestSupervisorWithADamagedRecordEnds(t *testing.T) {
	withProcesses(t, func(t *testing.T, r *rig) {
		w, s := r.startWorkload("a", procstest.Behavior{}, "-cores=1")
		supervisor := parentOf(s.PID)
		r.damage("tasks/a/procs/task.json")
		must.Eq(t, damaged, r.ps()[0].State)
		r.ok("rm", "-f", "a")
		must.SliceEmpty(t, w.Running())
		r.mustBeEmpty()
		testenv.Eventually(t, "the supervisor to end", func() bool { return !alive(supervisor) })
	})
}

func TestTaskThatIsBeingRemovedIsNotDamaged(t *testing.T) {
	r := newProcessRig(t, cgroupslib.V2)
	r.ok("start", "-wait", "a", "true")
	d := r.driver()
	record, err := os.ReadFile(r.file("tasks/a/record.json"))
	must.NoError(t, err)
	must.NoError(t, d.Destroy(r.ctx, "a", false))

	// Through a FIFO, the record is read whole although it has gone by the end.
	must.NoError(t, os.Mkdir(r.file("tasks/a"), 0o700))
	must.NoError(t, syscall.Mkfifo(r.file("tasks/a/record.json"), 0o600))
	removed := make(chan error)
	go func() {
		f, err := os.OpenFile(r.file("tasks/a/record.json"), os.O_WRONLY, 0)
		if err == nil {
			_, err = f.Write(record)
			err = errors.Join(err, os.RemoveAll(r.file("tasks/a")), f.Close())
		}
		removed <- err
	}()
	_, err = d.tasks.Recover(r.ctx, "a")
	must.NoError(t, <-removed)
	must.EqError(t, err, "no task is named a")
}

func TestDirectoryThatOthersCanWriteIsRefused(t *testing.T) {
	r := newProcessRig(t, cgroupslib.V2)
	r.ok("ps")
	must.NoError(t, os.Chmod(r.dir, 0o777))
	r.fails("another user can write", "ps")
	must.NoError(t, os.Chmod(r.dir, 0o700))
}
