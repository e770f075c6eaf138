package procs_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

// A sweptSpec is one way to run a task. Its spec may use dir, an empty directory.
type sweptSpec struct {
	name  string
	quick bool // swept without CORRAL_FULL too; a guest then takes one spec for each call
	spec  func(t *testing.T, dir string) procs.Spec
}

func inGroup(t *testing.T) *cgroupslib.Group { return testcg.Group(t, cgroupslib.Limits{}) }

func inNamespaces(t *testing.T) *sandbox.Policy {
	support, err := hostSupport()
	must.NoError(t, err)
	if !support.Isolation {
		t.Skip("needs Linux 5.12 and root")
	}
	return &sandbox.Policy{Isolation: &sandbox.Isolation{PID: true, IPC: true, UTS: true}}
}

var sweptSpecs = []sweptSpec{
	{"tree", true, func(*testing.T, string) procs.Spec { return procs.Spec{} }},
	{"cgroup", true, func(t *testing.T, _ string) procs.Spec { return procs.Spec{Cgroup: inGroup(t)} }},
	{"unified", false, func(t *testing.T, _ string) procs.Spec { return procs.Spec{Cgroup: unifiedGroup(t)} }},
	{"pipe", false, func(*testing.T, string) procs.Spec { return procs.Spec{Stdin: bytes.NewReader(make([]byte, 2<<20))} }},
	{"helper", true, func(*testing.T, string) procs.Spec { return procs.Spec{Helper: viaHelper} }},
	{"helper-cgroup", false, func(t *testing.T, _ string) procs.Spec { return procs.Spec{Helper: viaHelper, Cgroup: inGroup(t)} }},
	{"isolated", true, func(t *testing.T, _ string) procs.Spec { return procs.Spec{Sandbox: inNamespaces(t)} }},
	{"isolated-cgroup", false, func(t *testing.T, _ string) procs.Spec {
		return procs.Spec{Sandbox: inNamespaces(t), Cgroup: inGroup(t)}
	}},
	{"supervised-isolated", false, func(t *testing.T, dir string) procs.Spec {
		return procs.Spec{Sandbox: inNamespaces(t), StateDir: dir + "/state"}
	}},
	{"supervised", true, func(_ *testing.T, dir string) procs.Spec { return procs.Spec{StateDir: dir + "/state"} }},
	{"supervised-cgroup", false, func(t *testing.T, dir string) procs.Spec {
		return procs.Spec{StateDir: dir + "/state", Cgroup: inGroup(t)}
	}},
	{"supervised-unified", false, func(t *testing.T, dir string) procs.Spec {
		return procs.Spec{StateDir: dir + "/state", Cgroup: unifiedGroup(t), SupervisorCgroup: unifiedGroup(t)}
	}},
}

// A trial is one round of a sweep.
type trial struct {
	*testing.T
	spec  procs.Spec
	under shortage.Under
	cause string // a pattern for what the shortage may be reported as
}

// try runs op under the shortage, and reports whether it succeeded.
func (r trial) try(op func(context.Context) error) bool {
	r.Helper()
	err := r.under(op)
	if err != nil {
		// A busy machine can use up the short context.
		must.RegexMatch(r, regexp.MustCompile(r.cause+"|deadline exceeded"), err.Error())
		must.False(r, errors.Is(err, procs.ErrGone) || errors.Is(err, fs.ErrNotExist), must.Sprint(err))
		must.StrNotContains(r, err.Error(), "roll back")
	}
	return err == nil
}

// tryTwice runs op again, with no shortage, if it fails. It calls between before that.
func (r trial) tryTwice(op func(context.Context) error, between func()) {
	r.Helper()
	if !r.try(op) {
		between()
		must.NoError(r, op(testenv.Context(r)))
	}
}

// sweepAll runs round for each spec, or each supervised one, under each shortage that concerns
// it. Most is how many free descriptors the package comment asks for.
//
// After each round nothing may have leaked, and a bystander must be untouched.
func sweepAll(t *testing.T, supervisedOnly bool, most int, round func(trial)) {
	for _, s := range sweptSpecs {
		supervised := strings.HasPrefix(s.name, "supervised")
		quick := s.quick && (!testenv.InGuest() || s.name == "cgroup" || supervisedOnly)
		if !quick && testenv.Rounds(0, 1) == 0 || supervisedOnly && !supervised {
			continue
		}
		onDisk := func(cause string) func(*testing.T, string, shortage.Under) {
			return func(t *testing.T, dir string, under shortage.Under) {
				other, before := bystander(t), holdings()
				t.Cleanup(func() {
					if !t.Failed() {
						testenv.Eventually(t, "all to be released", func() bool { return holdings() == before })
					}
					must.NotEq(t, 'T', stat(t, other.PID).State)
				})
				round(trial{t, s.spec(t, dir), under, cause})
			}
		}
		anywhere := func(cause string) shortage.Round {
			return func(t *testing.T, under shortage.Under) { onDisk(cause)(t, t.TempDir(), under) }
		}
		t.Run(s.name, func(t *testing.T) {
			free, needed := 0, 0
			shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
				free++
				anywhere("too many open files")(t, func(op func(context.Context) error) error {
					err := under(op)
					if errors.Is(err, syscall.EMFILE) {
						needed = free
					}
					return err
				})
			})
			if needed > 0 {
				t.Logf("it needs %d descriptors", needed)
			}
			if s.name == "supervised-unified" && strings.HasPrefix(t.Name(), "TestSweepStart") {
				needed -= 12 // for its SupervisorCgroup
			}
			must.LessEq(t, most, needed)
			if testenv.InGuest() && testenv.Rounds(0, 1) == 0 {
				return // the rest do not depend on the kernel, and take a process each
			}
			shortage.Pids(t, anywhere("temporarily unavailable|pids limit"))
			if supervised {
				shortage.FullDisk(t, onDisk("no space left"))
				shortage.ReadOnlyDisk(t, onDisk("read-only file system"))
			}
		})
	}
}

// whereAmI prints what confines a process, with no fork, which a pids limit would refuse.
const whereAmI = `read s </proc/self/oom_score_adj; echo "score $s"; while read l; do echo "$l"; done </proc/self/cgroup; echo ready; exec sleep 600`

// mustAllBeConfined checks that whatever ran during a failed start was where the last run is.
func mustAllBeConfined(r trial, tried, last logFile) {
	r.Helper()
	want := await(r, last, "ready", 1)
	must.StrContains(r, want, "score 321\n")
	if g := r.spec.Cgroup; g != nil {
		must.StrContains(r, want, g.String()+"\n")
	}
	must.StrHasPrefix(r, tried.String(), want)
}

func TestSweepStart(t *testing.T) {
	sweepAll(t, false, 16, func(r trial) {
		spec, tried := r.spec, newLog(r)
		spec.Argv, spec.OOMScoreAdj, spec.Stdout = sh(whereAmI), new(321), tried.File
		var task *procs.Task
		last, before := tried, holdings()
		if r.try(func(ctx context.Context) (err error) {
			task, err = procs.Start(ctx, spec)
			return err
		}) {
			keep(r, task, nil)
		} else {
			testenv.Eventually(r, "the rollback", func() bool { return holdings() == before })
			if spec.StateDir != "" {
				must.DirNotExists(r, spec.StateDir)
			}
			if spec.Cgroup != nil {
				must.SliceEmpty(r, members(r, spec.Cgroup))
			}
			last = newLog(r)
			spec.Stdout = last.File
			task = start(r, spec)
		}
		await(r, last, "ready", 1)
		mustAllBeConfined(r, tried, last)
		must.Eq(r, wantedContainment(spec), task.Containment())
		must.Eq(r, syscall.SIGTERM, stop(r, task, forever).Signal)
	})
}

func wantedContainment(spec procs.Spec) procs.Containment {
	switch {
	case spec.Cgroup != nil:
		return procs.ByCgroup
	case spec.Sandbox != nil:
		return procs.ByNamespace
	case spec.StateDir != "":
		return procs.BySupervisor
	}
	return procs.ByTree
}

func TestSweepExec(t *testing.T) {
	sweepAll(t, false, 16, func(r trial) {
		r.spec.Argv, r.spec.OOMScoreAdj = sleeper(), new(321)
		task, tried := start(r, r.spec), newLog(r)
		var cmd *procs.Task
		last, before := tried, holdings()
		r.tryTwice(func(ctx context.Context) (err error) {
			cmd, err = task.Exec(ctx, procs.Command{Argv: sh(whereAmI), Stdout: last.File})
			return err
		}, func() {
			testenv.Eventually(r, "the rollback", func() bool { return holdings() == before })
			last = newLog(r)
		})
		keep(r, cmd, nil)
		mustAllBeConfined(r, tried, last)
		must.Eq(r, syscall.SIGTERM, stop(r, task, 0).Signal)
		mustBeDead(r, cmd.Handle().Process())
	})
}

// startThree starts a task with a child and an orphan, which all ignore SIGTERM.
func (r trial) startThree() (*procs.Task, []procs.Process) {
	r.Helper()
	r.spec.Argv = sh("(" + stubborn + " &); " + stubborn + " & exec " + stubborn)
	task, out := startLogged(r, r.spec, 3)
	if r.spec.Sandbox == nil {
		return task, announced(r, out)
	}
	list, err := task.Processes() // they know only their PIDs in the namespace
	must.NoError(r, err)
	must.Len(r, 3, list)
	return task, []procs.Process{list[0].Process, list[1].Process, list[2].Process}
}

func mustRun(t testing.TB, list ...procs.Process) {
	t.Helper()
	for _, p := range list {
		must.True(t, running(p) && stat(t, p.PID).State != 'T', must.Sprintf("process %d is dead or stopped", p.PID))
	}
}

func TestSweepStop(t *testing.T) {
	sweepAll(t, false, 4, func(r trial) {
		task, all := r.startThree()
		var exit procs.Exit
		r.tryTwice(func(ctx context.Context) (err error) {
			exit, err = task.Stop(ctx, nil, time.Millisecond)
			return err
		}, func() {
			must.Eq(r, -1, exit.Code)
			testenv.Eventually(r, "the main process to die", func() bool { return !running(task.Handle().Process()) })
		})
		must.Eq(r, syscall.SIGKILL, exit.Signal)
		must.False(r, exit.OOMKilled)
		mustBeDead(r, all...)
	})
}

// sweepTakeover sweeps a call that gives a new Task for one that runs.
func sweepTakeover(t *testing.T, supervisedOnly bool, most int, take func(context.Context, procs.Spec, *procs.Task) (*procs.Task, error)) {
	sweepAll(t, supervisedOnly, most, func(r trial) {
		task, all := r.startThree()
		var again *procs.Task
		r.tryTwice(func(ctx context.Context) (err error) {
			again, err = take(ctx, r.spec, task)
			return err
		}, func() { must.Eq(r, wantedContainment(r.spec), task.Containment()) })
		keep(r, again, nil)
		mustRun(r, all...)
		must.Eq(r, task.PID(), again.PID())
		stop(r, again, 0)
		mustBeDead(r, all...)
		must.Eq(r, syscall.SIGKILL, wait(r, task).Signal)
	})
}

func TestSweepAttach(t *testing.T) {
	sweepTakeover(t, false, 4, func(ctx context.Context, _ procs.Spec, task *procs.Task) (*procs.Task, error) {
		return procs.Attach(ctx, task.Handle())
	})
}

func TestSweepRecover(t *testing.T) {
	sweepTakeover(t, true, 4, func(ctx context.Context, spec procs.Spec, _ *procs.Task) (*procs.Task, error) {
		return procs.Recover(ctx, spec.StateDir)
	})
}

func TestSweepAdopt(t *testing.T) {
	sweepTakeover(t, false, 4, func(ctx context.Context, spec procs.Spec, task *procs.Task) (*procs.Task, error) {
		return procs.Adopt(ctx, task.Handle().Process(), spec.Cgroup)
	})
}

func TestSweepRecoverAnEndedTask(t *testing.T) {
	sweepAll(t, true, 4, func(r trial) {
		r.spec.Argv = sh("exit 7")
		wait(r, start(r, r.spec))
		var again *procs.Task
		r.tryTwice(func(ctx context.Context) (err error) {
			again, err = procs.Recover(ctx, r.spec.StateDir)
			return err
		}, func() {})
		must.Eq(r, 7, wait(r, keep(r, again, nil)).Code)
	})
}

func TestSweepList(t *testing.T) {
	sweepAll(t, true, 4, func(r trial) {
		parent := filepath.Dir(r.spec.StateDir)
		wait(r, start(r, procs.Spec{Argv: sh("exit 7"), StateDir: parent + "/ended"}))
		_, all := r.startThree()
		var states []procs.State
		r.tryTwice(func(ctx context.Context) (err error) {
			states, err = procs.List(ctx, parent)
			for _, s := range states {
				err = errors.Join(err, s.Err)
			}
			return err
		}, func() {})
		must.Len(r, 2, states)
		must.NotNil(r, states[0].Exit)
		must.Eq(r, 7, states[0].Exit.Code)
		must.True(r, states[1].Running)
		mustRun(r, all...)
	})
}

func TestSweepDestroy(t *testing.T) {
	sweepAll(t, true, 6, func(r trial) {
		_, all := r.startThree()
		r.tryTwice(func(ctx context.Context) error { return procs.Destroy(ctx, r.spec.StateDir) }, func() {
			_, err := os.Stat(r.spec.StateDir + "/task.json") // which is how to find what is left
			must.NoError(r, err)
		})
		mustBeDead(r, all...)
		must.DirNotExists(r, r.spec.StateDir)
	})
}

func TestSweepKillTree(t *testing.T) {
	sweepAll(t, false, 2, func(r trial) {
		task, all := r.startThree()
		r.tryTwice(func(ctx context.Context) error { return procs.KillTree(ctx, task.Handle().Process()) }, func() {})
		mustBeDead(r, all...)
	})
}

func TestSupervisorOutlastsAPidsLimit(t *testing.T) {
	shortage.Pids(t, func(t *testing.T, under shortage.Under) {
		for range rounds(2, 20, 200) {
			ctx, dir := testenv.Context(t), stateDir(t)
			task := start(t, procs.Spec{Argv: sleeper(), StateDir: dir, Timeout: forever})
			must.NoError(t, under(func(context.Context) error {
				_, err := task.Stop(ctx, nil, forever)
				return err
			}))
			_, err := os.Stat(dir + "/exit.json")
			must.NoError(t, err)
		}
	})
}
