package sandbox_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

const nobody = "65534"

// A job is a task whose output a test wants.
type job struct {
	Argv   []string
	User   string
	Policy *sandbox.Policy
	Cgroup *cgroupslib.Location
}

func (j job) run(ctx context.Context) (string, error) {
	spec := procs.Spec{Argv: j.Argv, User: j.User, Sandbox: j.Policy}
	if j.Cgroup != nil {
		host, err := cgroupslib.Detect()
		if err == nil {
			spec.Cgroup, err = host.OpenAt(*j.Cgroup)
		}
		if err != nil {
			return "", err
		}
	}
	return runSpec(ctx, spec)
}

func runSpec(ctx context.Context, spec procs.Spec) (string, error) {
	var out strings.Builder
	spec.Stdout, spec.Stderr = &out, &out
	task, err := procs.Start(ctx, spec)
	if err != nil {
		return "", err
	}
	defer task.Close()
	exit, err := task.Wait(ctx)
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("exit code %d", exit.Code)
	}
	return out.String(), err
}

func (j job) output(t *testing.T) string {
	t.Helper()
	out, err := j.run(testenv.Context(t))
	must.NoError(t, err, must.Sprint(out))
	return out
}

func init() {
	testenv.Program("driver", func() {
		var j job
		if err := json.Unmarshal([]byte(os.Args[1]), &j); err != nil {
			panic(err)
		}
		out, err := j.run(context.Background())
		fmt.Print(out)
		if err != nil {
			fmt.Print(err)
		}
	})
}

// outputFromPlainUser has a driver that is not root run j, and returns the
// output or the error. Only root can give that driver capabilities.
func (j job) outputFromPlainUser(t *testing.T, caps ...uintptr) string {
	t.Helper()
	encoded, err := json.Marshal(j)
	must.NoError(t, err)
	argv := ownProgram("driver", string(encoded))
	cmd := exec.CommandContext(testenv.Context(t), argv[0], argv[1:]...)
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}, AmbientCaps: caps}
	}
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	must.NoError(t, err)
	return string(out)
}

// ownProgram is testenv.Command for a user who cannot reach the test binary.
func ownProgram(name string, args ...string) []string {
	argv := testenv.Command(name, args...)
	argv[0] = "/proc/self/exe"
	return argv
}

// publicDir is t.TempDir for every user.
func publicDir(t *testing.T) string {
	dir := t.TempDir()
	must.NoError(t, os.Chmod(dir, 0o755))
	must.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	return dir
}
