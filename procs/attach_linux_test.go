package procs_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

// A job is what the program "driver" is told to start.
type job struct {
	Script, StateDir, Log string
	Cgroup                *cgroupslib.Location
	Timeout, CPUTime      time.Duration
	Rotate                *procs.Log // in place of Log
}

func init() {
	// It says when it begins, prints the handle, and waits to be killed.
	testenv.Program("driver", func() {
		var j job
		check(json.Unmarshal([]byte(os.Args[1]), &j))
		out, err := procs.OpenLog(j.Log)
		check(err)
		spec := procs.Spec{Argv: sh(j.Script), StateDir: j.StateDir, Stdout: out, Timeout: j.Timeout, CPUTime: j.CPUTime}
		if j.Rotate != nil {
			spec.Stdout, spec.StdoutLog = nil, j.Rotate
		}
		if j.Cgroup != nil {
			host, err := cgroupslib.Detect()
			check(err)
			spec.Cgroup, err = host.OpenAt(*j.Cgroup)
			check(err)
		}
		fmt.Print(" ")
		task, err := procs.Start(context.Background(), spec)
		check(err)
		check(json.NewEncoder(os.Stdout).Encode(task.Handle()))
		time.Sleep(10 * time.Minute)
	})
}

// startDriver returns once the driver, run from binary if that is set, calls Start.
func startDriver(t *testing.T, binary string, j job) (handle io.Reader, kill func()) {
	t.Helper()
	arg, err := json.Marshal(j)
	must.NoError(t, err)
	argv := testenv.Command("driver", string(arg))
	if binary != "" {
		argv[0] = binary
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	handle, err = cmd.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, cmd.Start())
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(kill)
	_, err = handle.Read(make([]byte, 1))
	must.NoError(t, err)
	return handle, kill
}

// orphan returns a task whose driver was killed.
func orphan(t *testing.T, binary string, j job) (h procs.Handle) {
	t.Helper()
	handle, kill := startDriver(t, binary, j)
	must.NoError(t, json.NewDecoder(handle).Decode(&h))
	kill()
	return h
}

func killSupervisor(t *testing.T, task *procs.Task) {
	t.Helper()
	supervisor := find(t, stat(t, task.PID()).Parent)
	must.Eq(t, "corral/super", stat(t, supervisor.PID).Name)
	must.NoError(t, unix.Kill(supervisor.PID, unix.SIGKILL))
	testenv.Eventually(t, "the supervisor to die", func() bool { return !running(supervisor) })
}

// onUSR1 is a script that says it is ready, and runs then when it gets SIGUSR1.
func onUSR1(then string) string {
	return "trap 'kill $!; " + then + "' USR1; sleep 600 & echo ready; wait"
}

func TestExitIsKeptWhileNoDriverRuns(t *testing.T) {
	for then, want := range map[string]string{"exit 7": "7 false", "exec " + hog: "137 true"} {
		t.Run(want, func(t *testing.T) {
			out := newLog(t)
			j := job{Script: onUSR1("echo meanwhile; " + then), StateDir: stateDir(t), Log: out.Name()}
			var g *cgroupslib.Group
			if strings.Contains(then, hog) {
				g = smallGroup(t)
				j.Cgroup = new(g.Location())
			}
			h := orphan(t, "", j)
			await(t, out, "ready", 1)
			supervisor := find(t, stat(t, h.Process().PID).Parent)
			must.NoError(t, unix.Kill(h.Process().PID, unix.SIGUSR1))
			testenv.Eventually(t, "the supervisor to finish", func() bool { return !running(supervisor) })
			if g != nil {
				must.NoError(t, g.Remove(testenv.Context(t))) // the verdict does not need it
			}
			exit, ended := attach(t, h).Exit()
			must.True(t, ended)
			must.Eq(t, want, fmt.Sprint(exit.Code, exit.OOMKilled))
			must.True(t, exit.Ended.After(exit.Started))
			must.Eq(t, "ready\nmeanwhile\n", out.String())
		})
	}
}

func TestAttachAfterBinaryWasReplaced(t *testing.T) {
	self, err := os.Executable()
	must.NoError(t, err)
	old, out := copyFile(t, self, t.TempDir()+"/driver"), newLog(t)
	// A child forked after the trap is set can swallow the signal before its exec.
	h := orphan(t, old, job{Script: "sleep 600 & trap 'exit 3' TERM; echo ready; wait", StateDir: stateDir(t), Log: out.Name()})
	must.NoError(t, os.Remove(old))
	must.NoError(t, os.WriteFile(old, []byte("something else"), 0o755))
	await(t, out, "ready", 1)
	task := attach(t, h)
	must.Eq(t, procs.BySupervisor, task.Containment())
	must.Eq(t, 3, stop(t, task, forever).Code)
}

func TestDriverDiesDuringStart(t *testing.T) {
	ctx, random := testenv.Context(t), rand.New(rand.NewPCG(1, 2))
	parent := t.TempDir()
	begin := time.Now()
	wait(t, start(t, procs.Spec{Argv: sh(":"), StateDir: stateDir(t)}))
	took, found := time.Since(begin), 0
	for range rounds(2, 20, 500) {
		out, dir := newLog(t), parent+"/task"
		_, kill := startDriver(t, "", job{Script: "echo ready $$; exec sleep 600", StateDir: dir, Log: out.Name()})
		time.Sleep(time.Duration(random.Int64N(int64(took))))
		kill()
		task, err := procs.Recover(ctx, dir)
		if err == nil {
			found++
			await(t, out, fmt.Sprint("ready ", task.PID()), 1)
			must.NoError(t, task.Close())
		} else {
			must.ErrorIs(t, err, fs.ErrNotExist)
			t.Cleanup(func() { must.Eq(t, "", out.String()) }) // it never starts late
		}
		must.NoError(t, procs.Destroy(ctx, dir))
		must.DirNotExists(t, dir)
		mustBeDead(t, task.Handle().Process())
	}
	t.Log(found, "tasks had started")
}

func TestSupervisorReapsOrphansAndPassesOnSIGTERM(t *testing.T) {
	task, out := startLogged(t, procs.Spec{Argv: sh("(setsid " + stubborn + " &); exec sleep 600"), StateDir: stateDir(t)}, 1)
	daemon, supervisor := announced(t, out)[0], stat(t, task.PID()).Parent
	testenv.Eventually(t, "the daemon to be adopted", func() bool { return stat(t, daemon.PID).Parent == supervisor })
	must.NoError(t, unix.Kill(daemon.PID, unix.SIGKILL))
	testenv.Eventually(t, "the daemon to be reaped", func() bool {
		_, err := proc.ReadStat(daemon.PID)
		return errors.Is(err, proc.ErrGone)
	})
	must.NoError(t, unix.Kill(supervisor, unix.SIGTERM))
	must.Eq(t, unix.SIGTERM, wait(t, task).Signal)
}

func TestSupervisorCgroup(t *testing.T) {
	parent := testcg.Parent(t)
	g, home := testcg.Child(t, parent, "task", cgroupslib.Limits{}), testcg.Child(t, parent, "supervisors", cgroupslib.Limits{})
	spec := procs.Spec{Argv: sleeper(), Cgroup: g, StateDir: stateDir(t), SupervisorCgroup: g}
	mustFail(t, t.Context(), spec, "check spec", fs.ErrInvalid)
	spec.SupervisorCgroup = home
	task := start(t, spec)
	supervisor := stat(t, task.PID()).Parent
	must.Eq(t, []int{task.PID()}, members(t, g))
	must.Eq(t, []int{supervisor}, members(t, home))
	threads, err := proc.Threads(supervisor)
	must.NoError(t, err)
	for _, tid := range threads {
		must.FileContains(t, fmt.Sprintf("/proc/%d/cgroup", tid), home.String())
	}

	again := attach(t, task.Handle())
	must.Eq(t, g.Location(), again.Cgroup().Location())
	must.True(t, again.Cgroup().Owned())
	stop(t, again, forever)
	must.SliceEmpty(t, members(t, home))
	must.NoError(t, again.Cgroup().Remove(testenv.Context(t)))
}

func TestSupervisorKilled(t *testing.T) {
	support, err := procs.Probe(testenv.Context(t))
	must.NoError(t, err)
	check := func(t *testing.T, spec procs.Spec) {
		spec.Argv, spec.StateDir = sh("trap 'exit 3' TERM; "+stubborn+" & wait"), stateDir(t)
		task, out := startLogged(t, spec, 1)
		child := announced(t, out)
		killSupervisor(t, task)
		again := attach(t, task.Handle())
		must.NotEq(t, procs.BySupervisor, again.Containment())
		must.NoError(t, again.Signal(unix.SIGTERM))
		for _, task := range []*procs.Task{task, again} {
			if code := wait(t, task).Code; code != 3 || !support.ForeignExit {
				must.Eq(t, -1, code)
			}
		}
		if spec.Cgroup != nil {
			// What the main process left can still be found, and stopped.
			again = attach(t, task.Handle())
			must.Eq(t, -1, wait(t, again).Code)
			stop(t, again, 0)
			mustBeDead(t, child...)
		}
		task.Close()
		must.NoError(t, procs.KillTree(testenv.Context(t), child[0]))

		task = start(t, procs.Spec{Argv: sleeper(), StateDir: stateDir(t), Cgroup: spec.Cgroup})
		killSupervisor(t, task)
		must.NotEq(t, 0, stop(t, attach(t, task.Handle()), forever).Code)
		mustBeDead(t, task.Handle().Process())
	}
	t.Run("tree", func(t *testing.T) { check(t, procs.Spec{}) })
	t.Run("cgroup", func(t *testing.T) { check(t, procs.Spec{Cgroup: testcg.Group(t, cgroupslib.Limits{})}) })
}

func TestAttachToAnotherHolderOfThePID(t *testing.T) {
	other := bystander(t)
	thread := stat(t, otherThread(t))
	impostors := []procs.Process{
		{BootID: other.BootID, PID: other.PID, StartTicks: other.StartTicks - 1},
		{BootID: "an earlier boot", PID: other.PID, StartTicks: other.StartTicks},
		{BootID: other.BootID, PID: thread.PID, StartTicks: thread.Start},
	}
	if other.Inode != 0 {
		impostors = append(impostors, procs.Process{BootID: other.BootID, PID: other.PID, StartTicks: other.StartTicks, Inode: other.Inode - 1})
	}
	plain, supervised := start(t, procs.Spec{Argv: sh("exit 7")}), start(t, procs.Spec{Argv: sh("exit 7"), StateDir: stateDir(t)})
	wait(t, plain)
	wait(t, supervised)
	for _, p := range impostors {
		_, err := procs.Attach(t.Context(), edit(t, plain.Handle(), func(h map[string]any) { h["process"] = p }))
		must.ErrorIs(t, err, procs.ErrGone)

		task := attach(t, edit(t, supervised.Handle(), func(h map[string]any) {
			h["process"], h["supervisor"].(map[string]any)["process"] = p, p
		}))
		must.ErrorIs(t, task.Signal(unix.SIGKILL), procs.ErrGone)
		must.Eq(t, 7, stop(t, task, 0).Code)
	}
}

func TestAttachAfterRealPIDReuse(t *testing.T) {
	testenv.Guest(t)
	var task *procs.Task
	// A new thread may take the PID first and keep it, so each try frees another.
	testenv.Eventually(t, "the PID to be reused", func() bool {
		task = start(t, procs.Spec{Argv: sleeper()})
		testenv.Eventually(t, "a clock tick", func() bool { return bystander(t).StartTicks > task.Handle().Process().StartTicks })
		stop(t, task, forever)
		must.NoError(t, os.WriteFile("/proc/sys/kernel/ns_last_pid", []byte(strconv.Itoa(task.PID()-1)), 0))
		return bystander(t).PID == task.PID()
	})
	_, err := procs.Attach(t.Context(), task.Handle())
	must.ErrorIs(t, err, procs.ErrGone)
	must.ErrorIs(t, task.Signal(unix.SIGKILL), procs.ErrGone)
	stop(t, task, 0)
	must.NoError(t, procs.KillTree(t.Context(), task.Handle().Process()))
}

func TestUnsafeStateDirIsRefused(t *testing.T) {
	dir := stateDir(t)
	task := start(t, procs.Spec{Argv: sh(":"), StateDir: dir})
	wait(t, task)
	refused := func(dir string, cause error) {
		t.Helper()
		_, err := procs.Start(t.Context(), procs.Spec{Argv: sleeper(), StateDir: dir})
		must.ErrorIs(t, err, cause)
		_, err = procs.Recover(t.Context(), dir)
		must.ErrorIs(t, err, cause)
		must.ErrorIs(t, procs.Destroy(t.Context(), dir), cause)
	}
	must.NoError(t, os.Symlink(dir, dir+".link"))
	refused(dir+".link/", unix.ENOTDIR)
	for _, mode := range []os.FileMode{0o720, 0o702, 0o777 | os.ModeSticky} {
		must.NoError(t, os.Chmod(dir, mode))
		refused(dir, fs.ErrPermission)
		_, err := procs.Attach(t.Context(), task.Handle())
		must.ErrorIs(t, err, fs.ErrPermission)
	}
	if must.NoError(t, os.Chmod(dir, 0o700)); os.Chown(dir, 70001, -1) == nil {
		refused(dir, fs.ErrPermission)
	}
}

func TestStateDirServesOneTaskAtATime(t *testing.T) {
	spec := procs.Spec{Argv: sleeper(), StateDir: stateDir(t)}
	first := start(t, spec)
	_, err := procs.Start(t.Context(), spec)
	must.ErrorIs(t, err, procs.ErrOccupied)
	recovered, err := procs.Recover(t.Context(), spec.StateDir)
	must.True(t, keep(t, recovered, err).Handle().Equal(first.Handle()))

	spec.IfOccupied, spec.Argv = procs.Evict, sh("exit 7")
	second := start(t, spec)
	mustBeDead(t, first.Handle().Process())
	must.Eq(t, 7, wait(t, second).Code)
	_, err = procs.Attach(t.Context(), first.Handle()) // which must not get the second's exit
	must.ErrorIs(t, err, procs.ErrGone)
}

func TestListAndDestroy(t *testing.T) {
	ctx, parent := testenv.Context(t), t.TempDir()
	live, out := startLogged(t, procs.Spec{Argv: sh("(setsid " + stubborn + " &); exec sleep 600"), StateDir: parent + "/a-live"}, 1)
	daemon := announced(t, out)[0]
	ended := start(t, procs.Spec{Argv: sh("exit 7"), StateDir: parent + "/b-ended"})
	exit := wait(t, ended)
	must.NoError(t, os.WriteFile(parent+"/b-ended/notes", nil, 0o600))
	must.NoError(t, os.Mkdir(parent+"/c-empty", 0o700))
	must.NoError(t, os.Mkdir(parent+"/d-damaged", 0o700))
	must.NoError(t, os.WriteFile(parent+"/d-damaged/task.json", []byte(`{"version":1,`), 0o600))
	must.NoError(t, os.WriteFile(parent+"/e-file", nil, 0o600))

	states, err := procs.List(ctx, parent)
	must.NoError(t, err)
	must.Len(t, 4, states)
	must.Eq(t, procs.State{Dir: parent + "/a-live", Handle: live.Handle(), Running: true}, states[0])
	must.Eq(t, procs.State{Dir: parent + "/b-ended", Handle: ended.Handle(), Exit: &exit}, states[1])
	must.ErrorIs(t, states[2].Err, fs.ErrNotExist)
	must.ErrorIs(t, states[3].Err, procs.ErrBadHandle)

	supervisor := find(t, stat(t, live.PID()).Parent)
	for _, state := range states[:3] {
		must.NoError(t, procs.Destroy(ctx, state.Dir))
		must.NoError(t, procs.Destroy(ctx, state.Dir))
	}
	must.ErrorIs(t, procs.Destroy(ctx, states[3].Dir), procs.ErrBadHandle)
	mustBeDead(t, live.Handle().Process(), daemon, supervisor)
	left, err := filepath.Glob(parent + "/[abc]*/*")
	must.NoError(t, err)
	must.Eq(t, []string{parent + "/b-ended/notes"}, left)
	must.DirNotExists(t, states[0].Dir)

	states, err = procs.List(ctx, parent+"/missing")
	must.NoError(t, err)
	must.SliceEmpty(t, states)
}

func TestAdoptProcess(t *testing.T) {
	bystander(t) // in the same session
	out := newLog(t)
	cmd := exec.Command("sh", "-c", "trap 'exit 3' TERM; "+polite+" & wait")
	cmd.Stdout = out.File
	begin := time.Now()
	must.NoError(t, cmd.Start())
	await(t, out, "ready", 1)
	child, p := announced(t, out), find(t, cmd.Process.Pid)

	task, err := procs.Adopt(t.Context(), p, nil)
	task = attach(t, keep(t, task, err).Handle())
	_, err = task.Exec(t.Context(), procs.Command{Argv: sleeper()})
	must.ErrorIs(t, err, errors.ErrUnsupported)
	exit := stop(t, task, forever)
	must.Eq(t, 3, exit.Code) // which is still there for its owner to reap
	must.True(t, exit.Started.After(begin.Add(-time.Second)) && exit.Started.Before(exit.Ended))
	mustBeDead(t, child...)
	must.EqError(t, cmd.Wait(), "exit status 3")
	_, err = procs.Adopt(t.Context(), p, nil)
	must.ErrorIs(t, err, procs.ErrGone)
}

func TestAdoptCgroup(t *testing.T) {
	other := bystander(t)
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		_, err := procs.Adopt(t.Context(), procs.Process{}, g)
		must.ErrorIs(t, err, procs.ErrGone)

		old, out := startLogged(t, procs.Spec{Argv: sh("sleep 0.02; (setsid " + stubborn + " &); exec sleep 600"), Cgroup: g, IfOccupied: procs.Share}, 1)
		old.Close()
		_, err = procs.Adopt(t.Context(), other, g)
		must.ErrorIs(t, err, fs.ErrInvalid)
		task, err := procs.Adopt(t.Context(), procs.Process{}, g)
		keep(t, task, err)
		must.Eq(t, old.PID(), task.PID())
		must.Eq(t, procs.ByCgroup, task.Containment())
		daemon := announced(t, out)
		must.NotEq(t, 0, stop(t, attach(t, task.Handle()), 0).Code)
		must.NotEq(t, 0, wait(t, task).Code)
		mustBeDead(t, daemon...)
	})
}

func TestStateFromBeforeAReboot(t *testing.T) {
	dir := stateDir(t)
	must.NoError(t, os.Mkdir(dir, 0o700))
	must.NoError(t, os.WriteFile(dir+"/task.json", goldenTask, 0o600))
	_, err := procs.Recover(t.Context(), dir)
	must.ErrorIs(t, err, procs.ErrGone)

	must.NoError(t, os.WriteFile(dir+"/exit.json", goldenExit[:len(goldenExit)/2], 0o600))
	_, err = procs.Recover(t.Context(), dir)
	must.ErrorIs(t, err, procs.ErrBadHandle)

	must.NoError(t, os.WriteFile(dir+"/exit.json", goldenExit, 0o600))
	task, err := procs.Recover(t.Context(), dir)
	must.Eq(t, procs.Exit{
		Code: 137, Signal: unix.SIGKILL, OOMKilled: true, OOMKills: 1,
		Started: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), Ended: time.Date(2026, 1, 2, 4, 5, 6, 0, time.UTC),
	}, wait(t, keep(t, task, err)))
	must.Nil(t, task.Cgroup())
	must.NoError(t, procs.Destroy(t.Context(), dir))
	must.DirNotExists(t, dir)
}
