// Package nettest is what the tests of netnsutil and its sub-packages share.
package nettest

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil/internal/sandbox"
)

// noSandbox is why this run cannot use the kernel, or nil.
var noSandbox error

// Main is testenv.Main, with the whole run in a sandbox. Its network is the "host"
// side of every link, and its /run/netns is nobody else's. For a plain user that also
// runs every test in a user namespace.
func Main(m *testing.M) {
	isProgram := slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "-testenv.") })
	inside, err := sandbox.Enter()
	if !inside && !isProgram {
		err = rerunInSandbox()
	}
	noSandbox = err
	testenv.Main(m)
}

// rerunInSandbox returns only if it could not.
func rerunInSandbox() error {
	cmd, err := sandbox.Command(os.Args[1:]...)
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := cmd.Wait(); err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
	os.Exit(0)
	return nil
}

// NeedKernel skips the test unless it is in a sandbox.
func NeedKernel(t testing.TB) {
	t.Helper()
	if noSandbox != nil {
		t.Skipf("needs root or user namespaces on Linux: %v", noSandbox)
	}
}

// RealRoot skips the test unless it is in a sandbox and root outside it too.
func RealRoot(t testing.TB) {
	t.Helper()
	NeedKernel(t)
	if users, _ := os.ReadFile("/proc/self/uid_map"); !strings.Contains(string(users), "4294967295") {
		t.Skip("needs root outside a user namespace")
	}
}
