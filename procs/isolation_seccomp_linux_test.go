package procs_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

// setUpCalls are what a start needs to isolate a task, and a command to join one.
var setUpCalls = []uint32{
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR,
	unix.SYS_FSOPEN, unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_SETHOSTNAME, unix.SYS_CHROOT, unix.SYS_CHDIR, unix.SYS_FCHDIR,
}

// confinedScript prints confinedOutput if it is both isolated and under a filter that denies chdir.
var confinedScript = "uname -n; test -e /etc || echo rooted; cd /tmp 2>&- || echo denied; " + status("NoNewPrivs", "Seccomp")

const confinedOutput = "box rooted denied 1 2"

func TestLaunchIsolatedUnderAFilterThatDeniesItsSetUp(t *testing.T) {
	eachIsolatedRoute(t, func(t *testing.T, r route, spec procs.Spec, _ *sandbox.Isolation) {
		spec.Sandbox.Seccomp = filterFor(unix.SECCOMP_RET_ALLOW, denials["errno"], setUpCalls...)
		must.Eq(t, confinedOutput, r.output(t, spec, confinedScript))
	})
}

func TestIsolatedTaskThatItsFilterKillsDiesOfSIGSYS(t *testing.T) {
	eachIsolatedRoute(t, func(t *testing.T, r route, spec procs.Spec, _ *sandbox.Isolation) {
		spec.Argv, spec.Rlimits = sh("cd /tmp"), []procs.Rlimit{{Resource: "core"}}
		spec.Sandbox.Seccomp = filterFor(unix.SECCOMP_RET_ALLOW, denials["kill process"], setUpCalls...)
		task, err := r.start(t, spec)
		exit := wait(t, keep(t, task, err))
		must.Eq(t, unix.SIGSYS, exit.Signal)
		must.Eq(t, procs.Signaled, exit.Reason)
	})
}

func TestIsolatedFailedExecIsReportedUnderTheTightestFilter(t *testing.T) {
	eachParent(t, func(t *testing.T, spec procs.Spec, _ *sandbox.Isolation) {
		spec.Argv = []string{"/no/such/program"}
		spec.Sandbox.Seccomp = filterFor(denials["kill process"], unix.SECCOMP_RET_ALLOW, unix.SYS_EXECVE, unix.SYS_EXIT_GROUP)
		_, err := procs.Start(testenv.Context(t), spec)
		must.ErrorIs(t, err, fs.ErrNotExist)
	})
}

func TestExecAfterRecoverIsIsolatedAndFiltered(t *testing.T) {
	spec, _ := isolated(t)
	spec.Sandbox.Seccomp = filterFor(unix.SECCOMP_RET_ALLOW, denials["errno"], setUpCalls...)
	dir := stateDir(t)
	arg, err := json.Marshal(map[string]any{"Argv": sleeper(), "Env": spec.Env, "Sandbox": spec.Sandbox, "StateDir": dir})
	must.NoError(t, err)
	inProcess(t, "isolating-driver", string(arg))

	task, err := procs.Recover(testenv.Context(t), dir)
	keep(t, task, err)
	must.Eq(t, confinedOutput, execIn(t, task, procs.Command{Argv: sh("echo $(" + confinedScript + ")")}))

	// A command must not run under less than its task's filter.
	later := attach(t, edit(t, task.Handle(), func(field map[string]any) {
		for _, name := range []string{"setting", "sandbox", "seccomp"} {
			field = field[name].(map[string]any)
		}
		field["from_the_future"] = true
	}))
	_, err = later.Exec(t.Context(), procs.Command{Argv: sh(":")})
	must.ErrorIs(t, err, errors.ErrUnsupported)
	must.Eq(t, procs.Stopped, stop(t, task, time.Second).Reason)
}
