package procs_test

import (
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/cbpf"
	"github.com/corral/corral/procs/sandbox"
)

// filterFor returns a filter with one action for the numbered calls, and one for others.
func filterFor(others, action uint32, numbers ...uint32) *sandbox.Filter {
	program := cbpf.Program{{Op: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, number := range numbers {
		program = append(program,
			cbpf.Instruction{Op: unix.BPF_JMP | unix.BPF_JEQ, K: number, IfFalse: 1},
			cbpf.Instruction{Op: unix.BPF_RET, K: action})
	}
	return (*sandbox.Filter)(cbpf.NewFilter(append(program, cbpf.Instruction{Op: unix.BPF_RET, K: others}), 0, nil))
}

// denials are the ways in which a filter can keep a call from running.
var denials = map[string]uint32{
	"errno":        unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM),
	"errno 0":      unix.SECCOMP_RET_ERRNO,
	"kill thread":  unix.SECCOMP_RET_KILL_THREAD,
	"kill process": unix.SECCOMP_RET_KILL_PROCESS,
	"trap":         unix.SECCOMP_RET_TRAP,
}

func TestSeccompFilterMustAllowExecveAndExit(t *testing.T) {
	for name, number := range map[string]uint32{"execve": unix.SYS_EXECVE, "exit_group": unix.SYS_EXIT_GROUP} {
		for _, action := range denials {
			policy := &sandbox.Policy{Seccomp: filterFor(unix.SECCOMP_RET_ALLOW, action, number)}
			_, err := route{}.start(t, procs.Spec{Argv: sh(":"), Sandbox: policy})
			must.ErrorIs(t, err, fs.ErrInvalid)
			must.ErrorContains(t, err, "must allow "+name)
		}
	}
}

func TestSeccompFailedExecEndsUnderTheTightestFilter(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		for name, action := range denials {
			if r.joined {
				return // no task could run under such a filter
			}
			policy := &sandbox.Policy{Seccomp: filterFor(action, unix.SECCOMP_RET_ALLOW, unix.SYS_EXECVE, unix.SYS_EXIT_GROUP)}
			_, err := r.start(t, procs.Spec{Argv: []string{"/no/such/program"}, Sandbox: policy})
			failure, ok := errors.AsType[*procs.StartError](err)
			must.True(t, ok, must.Sprint(name, err))
			must.Eq(t, procs.StepExec, failure.Step, must.Sprint(name, err))
			if !errors.Is(err, fs.ErrNotExist) { // a helper that runs in place cannot say why
				must.ErrorContains(t, err, "exit status 127", must.Sprint(name))
			}
		}
	})
}

func TestSeccompFailedExecIsExplainedUnderAnOrdinaryFilter(t *testing.T) {
	script := t.TempDir() + "/script"
	must.NoError(t, os.WriteFile(script, []byte("#!/no/such/shell\n"), 0o755))
	eachRoute(t, func(t *testing.T, r route) {
		policy := &sandbox.Policy{Seccomp: filterFor(unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_KILL_PROCESS, unix.SYS_ACCT)}
		_, err := r.start(t, procs.Spec{Argv: []string{script}, Sandbox: policy})
		must.ErrorIs(t, err, fs.ErrNotExist)
		must.ErrorContains(t, err, `interpreter "/no/such/shell"`)
	})
}

func TestSeccompOnAHostWithoutIt(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		filterCall(unix.SYS_SECCOMP, unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS))
		policy := &sandbox.Policy{Seccomp: filterFor(unix.SECCOMP_RET_ALLOW, 0)}
		r.joined = false // the task itself is refused
		_, err := r.start(t, procs.Spec{Argv: sh(":"), Sandbox: policy})
		must.ErrorIs(t, err, errors.ErrUnsupported)
		must.ErrorContains(t, err, "install the seccomp filter")
	})
}

func TestSeccompTakesTheHelper(t *testing.T) {
	spec := procs.Spec{Argv: sh("exit 7"), Sandbox: &sandbox.Policy{Seccomp: filterFor(unix.SECCOMP_RET_ALLOW, 0)}}
	must.Eq(t, 1, helpersRun(t, func() { must.Eq(t, 7, wait(t, start(t, spec)).Code) }))
}
