package netnstest

import (
	"bytes"
	"flag"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/netnsutil/internal/sandbox"
)

// Sandbox runs f with real network namespaces at its disposal, even for a plain
// user. It starts the test binary again, for this test alone, in a process with
// an empty /run and a network that has only loopback. There a [netnsutil.Store]
// needs no options, and its paths can be entered and given to procs.Start. A
// plain user is root of a user namespace there, which gives no more right to
// cgroups or files than before.
//
// The test passes, fails or is skipped as it does in that process. It is also
// skipped, with the reason, if the system allows no sandbox. Code outside f
// runs in both processes, so make Sandbox the whole body of a test or subtest.
// Mounts, namespaces and links end with the sandbox's last process; f must stop
// those that it starts. Benchmarks and fuzzing are not supported.
func Sandbox(t testing.TB, f func()) {
	t.Helper()
	if _, ok := t.(*testing.B); ok || f == nil {
		t.Fatal("netnstest: Sandbox needs a test and a function")
	}
	if inside, err := sandbox.Enter(); err != nil {
		t.Skipf("netnstest: no sandbox here: %v", err)
	} else if inside {
		f()
		return
	}

	cmd, err := sandbox.Command(argsFor(t)...)
	if err != nil {
		t.Skipf("netnstest: no sandbox here: %v", err)
	}
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	cmd.WaitDelay = 10 * time.Second // a process that f left behind may hold the pipe
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		t.Skipf("netnstest: no sandbox here (it needs root or user namespaces): %v", err)
	}
	err = cmd.Wait()
	ended := func(how string) bool { return strings.Contains(out.String(), "--- "+how+": "+t.Name()+" (") }
	// The prefix keeps go test -json from taking these lines for results of this process.
	log := "| " + strings.ReplaceAll(strings.TrimSpace(out.String()), "\n", "\n| ")
	switch {
	case err != nil:
		t.Fatalf("netnstest: in the sandbox: %v\n%s", err, log)
	case ended("SKIP"):
		t.Skipf("netnstest: in the sandbox:\n%s", log)
	case !ended("PASS"):
		t.Fatalf("netnstest: the test did not run in the sandbox:\n%s", log)
	}
	t.Logf("netnstest: in the sandbox:\n%s", log)
}

// argsFor selects t alone, and passes on the flags that bear on how it runs.
func argsFor(t testing.TB) []string {
	parts := strings.Split(t.Name(), "/")
	for i, part := range parts {
		parts[i] = "^" + regexp.QuoteMeta(part) + "$"
	}
	args := []string{"-test.v", "-test.run=" + strings.Join(parts, "/")}
	flag.Visit(func(f *flag.Flag) {
		switch f.Name {
		case "test.short", "test.timeout", "test.gocoverdir":
			args = append(args, "-"+f.Name+"="+f.Value.String())
		}
	})
	return args
}
