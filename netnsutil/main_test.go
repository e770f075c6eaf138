package netnsutil_test

import (
	"context"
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

// TestMain moves the whole run into a sandbox. Its network is the "host" side of
// every link, and its /run/netns is nobody else's. For a plain user that also
// runs every test in a user namespace.
func TestMain(m *testing.M) {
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

func needKernel(t testing.TB) {
	t.Helper()
	if noSandbox != nil {
		t.Skipf("needs root or user namespaces on Linux: %v", noSandbox)
	}
}

func want(names ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return names, nil }
}
