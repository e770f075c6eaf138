package netnstest_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnstest"
	"github.com/corral/corral/procs"
)

func TestSandboxStartsTasks(t *testing.T) {
	t.Parallel()
	netnstest.Sandbox(t, func() {
		ctx := testenv.Context(t)
		s, err := netnsutil.NewStore("driver")
		must.NoError(t, err)
		path, err := s.Create(ctx, "a")
		must.NoError(t, err)
		var st syscall.Stat_t
		must.NoError(t, syscall.Stat(path, &st))

		// A score makes the start go through the helper process.
		for _, score := range []*int{nil, new(500)} {
			var out strings.Builder
			task, err := procs.Start(ctx, procs.Spec{
				Argv: []string{"readlink", "/proc/self/ns/net"}, Stdout: &out, NetNS: path, OOMScoreAdj: score,
			})
			must.NoError(t, err)
			exit, err := task.Wait(ctx)
			must.NoError(t, err)
			must.NoError(t, task.Close())
			must.Zero(t, exit.Code)
			must.Eq(t, fmt.Sprintf("net:[%d]\n", st.Ino), out.String())
		}
		must.NoError(t, s.Delete(ctx, "a"))
	})
}

func TestPlainUsersSandboxStartsTasks(t *testing.T) {
	testenv.Root(t)
	t.Parallel()
	// The binary's own path may lead through a directory that only root can search.
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run=^TestSandboxStartsTasks$")
	cmd.Dir = "/"
	cmd.Env = append(os.Environ(), "TMPDIR=/tmp", "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	out, err := cmd.CombinedOutput()
	if !testenv.InGuest() && (cmd.Process == nil || strings.Contains(string(out), "no sandbox here")) {
		t.Skipf("needs another user, who may make user namespaces: %v\n%s", err, out)
	}
	must.NoError(t, err, must.Sprint(string(out)))
	must.StrContains(t, string(out), "\n--- PASS: TestSandboxStartsTasks")
}
