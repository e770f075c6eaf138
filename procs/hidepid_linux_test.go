package procs_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

// unreadableShellVar names a shell that may be run but not read, so that /proc hides it.
const unreadableShellVar = "CORRAL_UNREADABLE_SHELL"

func init() {
	// As PID 1, it mounts /proc with the options in its first argument, and runs the rest as a plain user.
	testenv.Program("hide-processes", func() {
		check(unix.Mount("proc", "/proc", "proc", 0, os.Args[1]))
		pid, err := syscall.ForkExec(os.Args[2], os.Args[2:], &syscall.ProcAttr{
			Dir: "/", Env: os.Environ(), Files: []uintptr{0, 1, 2},
			Sys: &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}},
		})
		check(err)
		for {
			var status unix.WaitStatus
			if ended, _ := unix.Wait4(-1, &status, 0, nil); ended == pid {
				os.Exit(status.ExitStatus())
			}
		}
	})
}

// underHidepid runs the calling subtest again, as a plain user in new PID and mount namespaces.
func underHidepid(t *testing.T, options string) {
	testenv.Root(t)
	self, err := os.Executable()
	must.NoError(t, err)
	shell, err := exec.LookPath("sh")
	must.NoError(t, err)
	dir := publicDir(t)
	must.NoError(t, os.Chmod(copyFile(t, shell, dir+"/sh"), 0o711))
	must.NoError(t, os.Chmod(copyFile(t, self, dir+"/test"), 0o755))
	argv := testenv.Command("hide-processes", options, dir+"/test", "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd := exec.CommandContext(testenv.Context(t), argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), unreadableShellVar+"="+dir+"/sh", "TMPDIR=/tmp")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS}
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil && os.IsPermission(err) {
		t.Skipf("cannot make namespaces: %v", err)
	}
	text := strings.ReplaceAll("\n"+string(out), "\n", "\n| ")
	must.NoError(t, err, must.Sprint(text))
	must.StrContains(t, text, "--- PASS: "+t.Name()+" ")
}

// startHidden starts a hidden process with a hidden child that ignores SIGTERM, each with
// a child that is not hidden. The function that it returns checks that all have ended.
func startHidden(t *testing.T, spec procs.Spec) (task *procs.Task, mustBeGone func()) {
	const rest = `sleep 600 & echo ready $$ $!; wait`
	spec.Argv = []string{os.Getenv(unreadableShellVar), "-c", `"$0" -c 'trap "" TERM; ` + rest + `' & ` + rest}
	task, out := startLogged(t, spec, 2)
	_, err := os.ReadFile("/proc/" + strconv.Itoa(task.PID()) + "/stat")
	must.Error(t, err)
	return task, func() {
		for word := range strings.FieldsSeq(out.String()) {
			if pid, err := strconv.Atoi(word); err == nil {
				testenv.Eventually(t, "process "+word+" to be reaped", func() bool { return unix.Kill(pid, 0) != nil })
			}
		}
	}
}

func mustSayHidden(t *testing.T, err error) {
	t.Helper()
	must.ErrorIs(t, err, fs.ErrPermission)
	must.ErrorContains(t, err, "hidepid")
}

func TestHiddenProcessIsNotGone(t *testing.T) {
	for _, options := range []string{"hidepid=2", "hidepid=1"}[:rounds(1, 2, 2)] {
		t.Run(options, func(t *testing.T) {
			if os.Getenv(unreadableShellVar) == "" {
				underHidepid(t, options)
				return
			}
			t.Run("Stop", func(t *testing.T) { eachPath(t, stopsHiddenTask) })
			t.Run("Attach", func(t *testing.T) { eachPath(t, attachesToHiddenTask) })
			t.Run("Destroy", destroysHiddenTask)
		})
	}
}

func stopsHiddenTask(t *testing.T, spec procs.Spec) {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		task, mustBeGone := startHidden(t, spec)
		_, err := task.Processes()
		mustSayHidden(t, err)
		_, err = procs.Find(task.PID())
		mustSayHidden(t, err)
		_, err = task.Exec(testenv.Context(t), procs.Command{Argv: sleeper()})
		mustSayHidden(t, err)

		exit, err := task.Stop(testenv.Context(t), sig, time.Second/2)
		must.NoError(t, err)
		must.NotEq(t, 0, exit.Signal)
		mustBeGone()
	}
}

func attachesToHiddenTask(t *testing.T, spec procs.Spec) {
	task, mustBeGone := startHidden(t, spec)
	again, err := procs.Attach(testenv.Context(t), edit(t, task.Handle(), nil))
	if spec.StateDir == "" && task.Handle().Process().Inode == 0 {
		mustSayHidden(t, err) // nothing tells it from a later holder of the PID
		return
	}
	stop(t, keep(t, again, err), 0)
	mustBeGone()

	// A hidden process that merely has the PID is left alone.
	task, _ = startHidden(t, procs.Spec{})
	stranger := task.Handle().Process()
	stranger.Inode++
	if err := procs.KillTree(testenv.Context(t), stranger); err != nil {
		mustSayHidden(t, err)
	}
	must.NoError(t, task.Signal(syscall.Signal(0)))
}

func destroysHiddenTask(t *testing.T) {
	ctx, dir := testenv.Context(t), stateDir(t)
	_, mustBeGone := startHidden(t, procs.Spec{StateDir: dir})
	states, err := procs.List(ctx, filepath.Dir(dir))
	must.NoError(t, err)
	must.NoError(t, states[0].Err)
	must.True(t, states[0].Running)
	_, err = procs.Start(ctx, procs.Spec{Argv: sleeper(), StateDir: dir})
	must.ErrorIs(t, err, procs.ErrOccupied)
	must.NoError(t, procs.Destroy(ctx, dir))
	mustBeGone()
}
