package procs_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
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

func execIn(t *testing.T, task *procs.Task, cmd procs.Command) string {
	t.Helper()
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	second, err := task.Exec(testenv.Context(t), cmd)
	must.Eq(t, 0, wait(t, keep(t, second, err)).Code, must.Sprint(&out))
	return strings.TrimSpace(out.String())
}

func TestExecSharesTheTasksSetting(t *testing.T) {
	const describe = `pwd; ulimit -n; readlink /proc/self/ns/net; cat /proc/self/cgroup /proc/self/oom_score_adj
		grep -E '^(Uid|Gid|Groups|NoNewPrivs|Cap)' /proc/self/status`
	netns, name := newNetNS(t)
	policy := &sandbox.Policy{NoNewPrivs: true, Capabilities: &sandbox.Capabilities{}}
	task, out := startLogged(t, procs.Spec{
		Argv: sh(describe + "; echo ready; exec sleep 600"), Dir: "/proc", Cgroup: testcg.Group(t, cgroupslib.Limits{}), NetNS: netns,
		User: "70001", Groups: []string{"70002"}, OOMScoreAdj: new(1000), Rlimits: []procs.Rlimit{{"nofile", 77, 77}}, Sandbox: policy,
	}, 1)
	*policy = sandbox.Policy{}
	want := strings.TrimSuffix(out.String(), "\nready\n")
	must.StrContains(t, want, "/proc\n77\n"+name)
	must.StrContains(t, want, "NoNewPrivs:\t1")
	must.Eq(t, want, execIn(t, task, procs.Command{Argv: sh(describe)}))
	must.Eq(t, want, execIn(t, attach(t, task.Handle()), procs.Command{Argv: sh(describe)}))
	must.Eq(t, "/", execIn(t, task, procs.Command{Argv: sh("pwd"), Dir: "/"}))
}

func TestExecGetsTheEnvironmentThatIsNeverStored(t *testing.T) {
	eachPath(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv, spec.Env = sleeper(), []string{"TOKEN=hunter2"}
		if spec.StateDir != "" {
			spec.Argv = append([]string{"env", "-i", "/bin/sleep"}, "600") // only the supervisor knows it
		}
		task := start(t, spec)
		env := procs.Command{Argv: []string{"env"}}
		must.Eq(t, "TOKEN=hunter2", execIn(t, attach(t, task.Handle()), env))
		must.Eq(t, "TOKEN=hunter2", execIn(t, task, env))
		env.Env = []string{}
		must.Eq(t, "", execIn(t, task, env))

		stored, err := json.Marshal(task.Handle())
		must.NoError(t, err)
		if stop(t, task, forever); spec.StateDir != "" {
			files, _ := filepath.Glob(spec.StateDir + "/*")
			must.Len(t, 2, files)
			for _, file := range files {
				data, err := os.ReadFile(file)
				must.NoError(t, err)
				stored = append(stored, data...)
			}
		}
		must.StrNotContains(t, string(stored), "hunter2")
	})
}

func TestExecRefusesASettingFromALaterRelease(t *testing.T) {
	task := start(t, procs.Spec{Argv: sleeper(), Dir: "/"})
	stored, err := json.Marshal(task.Handle())
	must.NoError(t, err)
	var attached *procs.Task
	for _, added := range []string{`"from_the_future":{},`, `"sandbox":{"from_the_future":{}},`} {
		later := strings.Replace(string(stored), `"dir"`, added+`"dir"`, 1)
		var h procs.Handle
		must.NoError(t, json.Unmarshal([]byte(later), &h))
		attached = attach(t, h)
		_, err = attached.Exec(t.Context(), procs.Command{Argv: []string{"true"}})
		must.ErrorIs(t, err, procs.ErrBadHandle)
		must.ErrorIs(t, err, errors.ErrUnsupported)
		again, err := json.Marshal(attached.Handle())
		must.NoError(t, err)
		must.EqJSON(t, later, string(again))
	}
	stop(t, attached, 0)
	must.ErrorIs(t, task.Signal(os.Kill), unix.ESRCH)
}

func TestExecIsStoppedAloneOrWithTheTask(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = sleeper()
		task := start(t, spec)
		guarantee := task.Containment()
		second := func() (*procs.Task, []procs.Process) {
			out := newLog(t)
			cmd, err := task.Exec(testenv.Context(t), procs.Command{Argv: sh("(" + stubborn + " &); exec " + stubborn), Stdout: out.File})
			keep(t, cmd, err)
			await(t, out, "ready", 2)
			return cmd, announced(t, out)
		}
		cmd, tree := second()
		stop(t, cmd, 0)
		mustBeDead(t, tree...)
		must.Eq(t, guarantee, task.Containment())

		cmd, tree = second()
		must.Eq(t, unix.SIGTERM, stop(t, task, 0).Signal)
		mustBeDead(t, tree...)
		must.Eq(t, unix.SIGKILL, wait(t, cmd).Signal)

		_, err := task.Exec(t.Context(), procs.Command{Argv: sleeper()})
		must.ErrorIs(t, err, procs.ErrGone)
	})
}

func TestStopEndsWhatACommandLeftBehind(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = sleeper()
		task, out := start(t, spec), newLog(t)
		cmd, err := task.Exec(testenv.Context(t), procs.Command{Argv: sh(stubborn + " &"), Stdout: out.File})
		wait(t, keep(t, cmd, err))
		must.NoError(t, cmd.Close())
		await(t, out, "ready", 1)
		left := announced(t, out)
		stop(t, task, 0)
		mustBeDead(t, left...)
	})
}

func TestExecThatRacesWithStop(t *testing.T) {
	for i := range rounds(2, 20, 500) {
		task := start(t, procs.Spec{Argv: sleeper()})
		ctx, stopped := testenv.Context(t), make(chan error)
		go func() {
			time.Sleep(time.Duration(i%20) * 200 * time.Microsecond)
			_, err := task.Stop(ctx, nil, 0)
			stopped <- err
		}()
		cmd, err := task.Exec(ctx, procs.Command{Argv: sleeper()})
		must.NoError(t, <-stopped)
		if !errors.Is(err, procs.ErrGone) {
			mustBeDead(t, keep(t, cmd, err).Handle().Process())
		}
	}
}

func TestCommandKilledWithItsTaskIsNoOOMVictim(t *testing.T) {
	task, out := start(t, procs.Spec{Argv: sleeper(), Cgroup: smallGroup(t)}), newLog(t)
	cmd, err := task.Exec(testenv.Context(t), procs.Command{Argv: sh(hog + "; exec " + stubborn), Stdout: out.File})
	keep(t, cmd, err)
	await(t, out, "ready", 1)
	stop(t, task, 0)
	exit := wait(t, cmd)
	must.Eq(t, procs.Exit{Code: 137, Signal: unix.SIGKILL, OOMKills: 1, Started: exit.Started, Ended: exit.Ended, Reason: procs.Stopped, Usage: exit.Usage}, exit)
}
