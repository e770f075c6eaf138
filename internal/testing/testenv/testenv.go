// Package testenv is what every test package shares: a leak check, unique
// names, skips, generous deadlines and workloads. Start with
//
//	func TestMain(m *testing.M) { testenv.Main(m) }
//
// It imports none of the packages that it helps to test.
package testenv

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// runVar hands the prefix of a run's names down to its children.
const runVar = "CORRAL_TEST_RUN"

// prefix starts every name of this process. It extends the parent's, so that
// the parent's leak check sees a child's names and not the other way round.
var prefix = sync.OnceValue(func() string {
	inherited := os.Getenv(runVar)
	if _, run, ok := selectedProgram(); ok {
		inherited = run
	}
	if inherited == "" {
		inherited = "crl"
	}
	return inherited + fmt.Sprintf("%06x", rand.N(1<<24))
})

var names atomic.Uint64

// Name returns a short unique name for a cgroup or a namespace. [Main] fails
// the run if a name that contains it is left at the end.
func Name() string {
	return prefix() + "-" + strconv.FormatUint(names.Add(1), 10)
}

// Main runs the tests and exits. The run fails if it leaves a descriptor, a
// goroutine, a child process, a process started from [Command], or a cgroup,
// mount or network namespace named after [Name].
//
// In a process started from [Command] it runs that [Program] instead.
func Main(m *testing.M) {
	if err := os.Setenv(runVar, prefix()); err != nil {
		fatal(err)
	}
	runProgram()
	tameRapid()
	flag.Parse()

	before, err := resources()
	if err != nil {
		fatal(err)
	}
	code := m.Run()
	removeBinaries()
	if !fuzzing() {
		for _, leak := range awaitLeaks(before) {
			fmt.Fprintln(os.Stderr, "testenv: leaked", leak)
			code = 1
		}
	}
	os.Exit(code)
}

func fatal(err error) {
	fmt.Fprintln(os.Stderr, "testenv:", err)
	os.Exit(2)
}

// tameRapid makes property tests repeatable and quick. It runs before the
// command line is parsed, so -rapid.seed and -rapid.checks still win.
func tameRapid() {
	checks := 100
	if InGuest() {
		checks = 20
	}
	for name, value := range map[string]string{
		"rapid.seed":       "1",
		"rapid.nofailfile": "true",
		"rapid.checks":     strconv.Itoa(Rounds(checks, 10*checks)),
	} {
		if f := flag.Lookup(name); f != nil {
			if err := f.Value.Set(value); err != nil {
				fatal(err)
			}
		}
	}
}

// fuzzing reports whether the fuzzing engine, which keeps goroutines and
// descriptors of its own, is running.
func fuzzing() bool {
	return flag.Lookup("test.fuzz").Value.String() != "" ||
		flag.Lookup("test.fuzzworker").Value.String() == "true"
}

var inGuest = sync.OnceValue(func() bool {
	line, _ := os.ReadFile("/proc/cmdline") // unreadable: not a guest
	return slices.Contains(strings.Fields(string(line)), "corral.guest=1")
})

// InGuest reports whether this is one of the throwaway guests of .ci/vm, where
// a test may change the whole machine.
func InGuest() bool { return inGuest() }

// Guest skips the test unless it runs as root in a throwaway guest.
func Guest(t testing.TB) {
	t.Helper()
	if !InGuest() {
		t.Skip("needs a throwaway guest: see .ci/vm")
	}
	Root(t)
}

// Root skips the test unless it runs as root on Linux.
func Root(t testing.TB) {
	t.Helper()
	if !isLinux || os.Geteuid() != 0 {
		t.Skip("needs root on Linux")
	}
}

// Processes skips the test where no process can be started, as in WebAssembly.
func Processes(t testing.TB) {
	t.Helper()
	if runtime.GOARCH == "wasm" {
		t.Skip("needs processes")
	}
}

// Rounds returns full if CORRAL_FULL is 1, and quick otherwise.
func Rounds(quick, full int) int {
	if os.Getenv("CORRAL_FULL") == "1" {
		return full
	}
	return quick
}

// patience is how long a test waits for something that ought to happen.
func patience() time.Duration {
	if InGuest() {
		return 2 * time.Minute
	}
	return time.Minute
}

// Context returns a context with a generous deadline. Unlike t.Context it is
// still good in the cleanups that are registered after the call.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(Rounds(1, 20))*patience())
	t.Cleanup(cancel)
	return ctx
}

// Eventually polls cond until it holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	if !poll(patience(), cond) {
		t.Fatalf("gave up after %v waiting for: %s", patience(), what)
	}
}

func poll(limit time.Duration, cond func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
