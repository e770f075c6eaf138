package main

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/procs"
)

func TestTimeoutAndLogs(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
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

func TestCPUTimeNeedsACgroup(t *testing.T) {
	r := newRig(t, cgroupslib.V2, cgrouptest.Unprivileged())
	r.fails("CPUTime", "start", "-cpu-time=1s", "c", "true")
	must.Len(t, 1, decode[Status](t, r.ok("start", "-json", "-best-effort", "-cpu-time=1s", "c", "true")).Skipped)
}
