package shortage

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

// These tell a process which test it was started for, and what was prepared for it.
const testVar, dirVar = "CORRAL_SHORTAGE_TEST", "CORRAL_SHORTAGE_DIR"

// Isolated runs a subtest in a new process, which has a mount namespace of its own.
func Isolated(t *testing.T, f func(*testing.T)) {
	t.Helper()
	isolate(t, "isolated", func(*testing.T) string { return "" }, func(t *testing.T, _ string) { f(t) })
}

// isolate is Isolated, with a directory that prepare makes in the first process.
func isolate(t *testing.T, name string, prepare func(*testing.T) string, f func(t *testing.T, dir string)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		if os.Getenv(testVar) == t.Name() {
			f(t, os.Getenv(dirVar))
			return
		}
		testenv.Root(t)
		self, err := os.Executable()
		must.NoError(t, err)
		pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
		cmd := exec.CommandContext(testenv.Context(t), self, "-test.v", "-test.run="+pattern)
		cmd.Env = append(os.Environ(), testVar+"="+t.Name(), dirVar+"="+prepare(t), "GORACE=atexit_sleep_ms=0")
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		output, err := cmd.CombinedOutput()
		if cmd.Process == nil && os.IsPermission(err) {
			t.Skipf("cannot make a mount namespace: %v", err)
		}
		// The margin keeps test2json from taking these lines for the test's own.
		text := "| " + strings.ReplaceAll(string(output), "\n", "\n| ")
		switch {
		case err == nil && strings.Contains(text, "--- SKIP: "+t.Name()):
			t.Skip(text)
		case err == nil && strings.Contains(text, "--- PASS: "+t.Name()+" "):
			t.Log(text)
		default:
			t.Fatalf("in a process of its own: %v\n%s", err, text)
		}
	})
}
