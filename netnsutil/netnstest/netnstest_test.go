package netnstest_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnstest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func nothing(context.Context) ([]string, error) { return nil, nil }

func TestAdvancePassesTheGracePeriod(t *testing.T) {
	t.Parallel()
	host, ctx := netnstest.New(t), testenv.Context(t)
	path, err := host.Store("driver").Create(ctx, "a")
	must.NoError(t, err)
	must.FileExists(t, path)

	host.Advance(time.Hour)
	report, err := host.Store("driver").Reconcile(ctx, nothing, netnsutil.WithGrace(2*time.Hour))
	must.NoError(t, err)
	must.Eq(t, netnsutil.Report{Kept: []string{"a"}}, report)
	report, err = host.Store("driver").Reconcile(ctx, nothing)
	must.NoError(t, err)
	must.Eq(t, netnsutil.Report{Removed: []string{"a"}}, report)
	must.SliceEmpty(t, host.Names())
	must.FileNotExists(t, path)
}

func TestInjectedFailures(t *testing.T) {
	t.Parallel()
	host, ctx := netnstest.New(t), testenv.Context(t)
	s := host.Store("driver")
	host.FailCreate("a", syscall.ENOSPC)
	_, err := s.Create(ctx, "a")
	must.ErrorIs(t, err, syscall.ENOSPC)
	report, err := s.Reconcile(ctx, nothing)
	must.NoError(t, err)
	must.Eq(t, netnsutil.Report{}, report)

	host.FailCreate("a", nil)
	_, err = s.Create(ctx, "a")
	must.NoError(t, err)
	host.FailDelete("a", syscall.EBUSY)
	must.ErrorIs(t, s.Delete(ctx, "a"), syscall.EBUSY)
	must.Eq(t, []string{"a"}, host.Names())

	// An unfinished delete has no grace period.
	host.FailDelete("a", nil)
	report, err = s.Reconcile(ctx, nothing)
	must.NoError(t, err)
	must.Eq(t, []string{"a"}, report.Removed)
}

func TestEnteringAFakeSaysWhatToDo(t *testing.T) {
	t.Parallel()
	path, err := netnstest.New(t).Store("driver").Create(testenv.Context(t), "a")
	must.NoError(t, err)
	err = netnsutil.Do(path, func() error { return nil })
	must.ErrorContains(t, err, "use-netnstest.Sandbox")
	must.True(t, errors.Is(err, netnsutil.ErrNotNamespace) || runtime.GOOS != "linux")
}

func TestSandboxHasRealNamespacesAndLeavesNone(t *testing.T) {
	t.Parallel()
	t.Run("a (odd) name+", func(t *testing.T) {
		netnstest.Sandbox(t, func() {
			run, err := os.ReadDir("/run")
			must.NoError(t, err)
			must.SliceEmpty(t, run)
			s, err := netnsutil.NewStore("driver")
			must.NoError(t, err)
			// Left behind on purpose, so not under a name that the leak check knows.
			path, err := s.Create(testenv.Context(t), "netnstest-left-behind")
			must.NoError(t, err)
			must.NoError(t, netnsutil.Do(path, func() error { return nil }))
		})
	})
	if os.Getenv("CORRAL_NETNSTEST_SANDBOX") == "" {
		_, err := os.Stat("/run/netns/netnstest-left-behind")
		must.ErrorIs(t, err, fs.ErrNotExist)
	}
}

func TestSandboxPassesOnTheResult(t *testing.T) {
	if how := os.Getenv("END_WITH"); how != "" {
		netnstest.Sandbox(t, func() {
			if how == "SKIP" {
				t.Skip("from within")
			}
			t.Error("from within")
		})
		return
	}
	t.Parallel()
	self, err := os.Executable()
	must.NoError(t, err)
	for _, how := range []string{"FAIL", "SKIP"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command(self, "-test.v", "-test.run=^TestSandboxPassesOnTheResult$")
			cmd.Env = append(os.Environ(), "END_WITH="+how, "GORACE=atexit_sleep_ms=0")
			raw, err := cmd.CombinedOutput()
			out := string(raw)
			if strings.Contains(out, "no sandbox here") {
				t.Skip(out)
			}
			must.StrContains(t, out, "\n--- "+how+": TestSandboxPassesOnTheResult")
			must.StrContains(t, out, "from within")
			must.Eq(t, how == "FAIL", err != nil)
		})
	}
}
