package procs_test

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

const spin = "while :; do :; done"

// aWhile is a Timeout in which a shell gets ready, even on a busy machine.
func aWhile() time.Duration { return time.Duration(rounds(3, 1, 1)) * time.Second }

func TestTimeout(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		t.Parallel()
		daemon := "(setsid " + stubborn + " &)"
		if spec.Cgroup == nil && spec.StateDir == "" {
			daemon = "(" + stubborn + " &)" // a tree loses one that leaves the session too
		}
		spec.Argv, spec.Timeout = sh("trap '' TERM; "+daemon+"; sleep 600; exit 0"), aWhile()
		task, out := startLogged(t, spec, 1)
		left := announced(t, out)
		exit := agreed(t, task, spec.StateDir)
		must.Eq(t, procs.TimedOut, exit.Reason)
		must.GreaterEq(t, spec.Timeout, exit.Ended.Sub(exit.Started))
		mustBeDead(t, left...)

		// What outlives the main process is killed too, also after Close.
		spec.Argv = sh(daemon + "; exit 3")
		task, out = startLogged(t, spec, 1)
		left = announced(t, out)
		must.Eq(t, "exited 3", why(wait(t, task)))
		must.NoError(t, task.Close())
		testenv.Eventually(t, "the daemon to be killed", func() bool { return !running(left[0]) })
	})
}

func TestTimeoutSparesASuccessor(t *testing.T) {
	spec := procs.Spec{Argv: sh("sleep 600 &"), Cgroup: testcg.Group(t, cgroupslib.Limits{}), Timeout: aWhile(), IfOccupied: procs.Evict}
	wait(t, start(t, spec))
	spec.Argv, spec.Timeout = sleeper(), spec.Timeout+100*time.Millisecond
	must.Eq(t, "timed_out 137", why(wait(t, start(t, spec))))
}

func TestLimitGrace(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		t.Parallel()
		spec.Timeout, spec.TimeLimitGrace, spec.TimeLimitSignal = aWhile(), forever, unix.SIGUSR1
		spec.Argv = sh(onUSR1("exit 0"))
		must.Eq(t, "timed_out 0", why(agreed(t, start(t, spec), spec.StateDir)))

		spec.TimeLimitGrace, spec.TimeLimitSignal = 100*time.Millisecond, nil
		spec.Argv, spec.IfOccupied = sh("exec "+stubborn), procs.Evict
		exit := wait(t, start(t, spec))
		must.Eq(t, "timed_out 137", why(exit))
		must.GreaterEq(t, spec.Timeout+spec.TimeLimitGrace, exit.Ended.Sub(exit.Started))
	})
}

func TestCPUTime(t *testing.T) {
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		withAndWithoutSupervisor(t, func(t *testing.T, spec procs.Spec) { // the second begins with a used cgroup
			spec.Argv, spec.Cgroup, spec.CPUTime = sh("(setsid sh -c '"+spin+"' &); ("+spin+") & sleep 600"), g, 200*time.Millisecond
			exit := agreed(t, start(t, spec), spec.StateDir)
			must.Eq(t, "out_of_cpu_time 137", why(exit))
			must.GreaterEq(t, spec.CPUTime, exit.Usage.CPUTime.Value)
			must.SliceEmpty(t, members(t, g))

			spec.Argv, spec.CPUTime, spec.Timeout = sleeper(), aWhile()/2, aWhile()
			must.Eq(t, procs.TimedOut, wait(t, start(t, spec)).Reason)
		})
	})
}

func TestLimitsAndLogsWithNoDriver(t *testing.T) {
	for want, j := range map[procs.Reason]job{procs.TimedOut: {Timeout: aWhile()}, procs.OutOfCPUTime: {CPUTime: aWhile()}} {
		t.Run(string(want), func(t *testing.T) {
			if j.CPUTime > 0 {
				j.Cgroup = new(testcg.Group(t, cgroupslib.Limits{}).Location())
			}
			j.Script, j.StateDir, j.Log = "trap 'seq 1000' USR1; echo ready; "+spin, stateDir(t), newLog(t).Name()
			j.Rotate = &procs.Log{Path: j.Log, MaxBytes: 1000}
			h := orphan(t, "", j)
			await(t, logText(j.Log), "ready", 1)
			must.NoError(t, unix.Kill(h.Process().PID, unix.SIGUSR1))
			testenv.Eventually(t, "the limit", func() bool { return !running(h.Process()) })
			must.Eq(t, want, wait(t, attach(t, h)).Reason)
			must.Eq(t, "ready\n"+seq(1, 1000), logText(j.Log).String())
		})
	}
}

func TestBadLimits(t *testing.T) {
	for _, spec := range []procs.Spec{{Timeout: -1}, {CPUTime: -1}, {TimeLimitGrace: -1}, {TimeLimitSignal: os.Interrupt}, {TimeLimitSignal: unix.Signal(999), TimeLimitGrace: 1}} {
		spec.Argv = sleeper()
		mustFail(t, t.Context(), spec, "check spec", fs.ErrInvalid)
	}
	mustFail(t, t.Context(), procs.Spec{Argv: sleeper(), CPUTime: 1, StateDir: stateDir(t)}, "check spec", cgroupslib.ErrUnavailable)
	shared := procs.Spec{Argv: sleeper(), CPUTime: 1, Cgroup: testcg.Group(t, cgroupslib.Limits{}), IfOccupied: procs.Share}
	mustFail(t, t.Context(), shared, "check spec", errors.ErrUnsupported)
}

// BenchmarkCPUTimeOvershoot keeps every core busy, and reports the worst overshoot for each.
func BenchmarkCPUTimeOvershoot(b *testing.B) {
	bench := func(name string, host func(testing.TB) *cgroupslib.Host, supervised bool) {
		b.Run(name, func(b *testing.B) {
			spec := procs.Spec{CPUTime: 300 * time.Millisecond, Cgroup: testcg.Child(b, testcg.ParentOn(b, host(b)), "task", cgroupslib.Limits{})}
			spec.Argv = sh(strings.Repeat("("+spin+") & ", runtime.NumCPU()) + "wait")
			if supervised {
				spec.StateDir = stateDir(b)
			}
			var worst time.Duration
			for b.Loop() {
				worst = max(worst, wait(b, start(b, spec)).Usage.CPUTime.Value-spec.CPUTime)
			}
			b.ReportMetric(worst.Seconds()*1000/float64(runtime.NumCPU()), "worst-ms/core")
		})
	}
	own := func(t testing.TB) *cgroupslib.Host { return testcg.Host(t) }
	bench("host-cgroup", own, false)
	bench("host-cgroup-supervised", own, true)
	bench("v2", testcg.Unified, false)
	bench("v2-supervised", testcg.Unified, true)
}

func TestIsolatedJob(t *testing.T) {
	eachParent(t, func(t *testing.T, spec procs.Spec, _ *sandbox.Isolation) {
		spec.Argv, spec.Timeout = sh("trap '' TERM; (setsid sleep 600 &); echo ready >/dev/stderr; sleep 600; exit 0"), 2*aWhile()
		spec.StderrLog = &procs.Log{Path: t.TempDir() + "/err"}
		task := start(t, spec)
		must.Eq(t, "timed_out 137", why(agreed(t, task, spec.StateDir)))
		left, err := task.Processes()
		must.NoError(t, err)
		must.SliceEmpty(t, left)
		must.Eq(t, "ready\n", logText(spec.StderrLog.Path).String())
		stop(t, task, 0)

		spec.Argv, spec.Timeout, spec.Cgroup = sh(hog+"; exit $?"), 0, smallGroup(t)
		task = start(t, spec)
		must.Eq(t, "out_of_memory 137", why(agreed(t, task, spec.StateDir)))
		stop(t, task, 0)

		spec.Argv, spec.CPUTime = sh("("+spin+") & wait"), 100*time.Millisecond
		exit := agreed(t, start(t, spec), spec.StateDir)
		must.Eq(t, procs.OutOfCPUTime, exit.Reason)
		must.GreaterEq(t, spec.CPUTime, exit.Usage.CPUTime.Value)
	})
}
