package osthread

import (
	"fmt"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	// With one P, a goroutine started from the main thread runs there next.
	testenv.Program("from-main", func() {
		onMain, reused, seen := 0, 0, map[int]bool{}
		for range 20 {
			Run(func() {
				tid := syscall.Gettid()
				if tid == syscall.Getpid() {
					onMain++
				}
				if seen[tid] {
					reused++
				}
				seen[tid] = true
			})
		}
		fmt.Print(onMain, reused, len(seen))
	})
	testenv.Program("crash", func() { Run(culprit) })
	testenv.Main(m)
}

func culprit() { panic("boom") }

func TestCrashShowsWhereThePanicBegan(t *testing.T) {
	argv := testenv.Command("crash")
	out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	must.Error(t, err)
	must.StrContains(t, string(out), "osthread.culprit()")
	must.StrContains(t, string(out), "panic: boom")
}

func TestNeverTheMainThreadNorTheSameTwice(t *testing.T) {
	argv := testenv.Command("from-main")
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = []string{"GOMAXPROCS=1"}
	out, err := cmd.CombinedOutput()
	must.NoError(t, err)
	must.Eq(t, "0 0 20", string(out))
}

func TestBorrowedThreadsAreReused(t *testing.T) {
	const calls = 200
	seen := map[int]bool{}
	for range calls {
		Borrow(func() bool { seen[syscall.Gettid()] = true; return true })
	}
	must.MapNotContainsKey(t, seen, syscall.Getpid())
	must.Less(t, calls/4, len(seen))
}

func TestPanicAndGoexitContinueInTheCaller(t *testing.T) {
	for value, f := range map[any]func(){"boom": func() { panic("boom") }, nil: runtime.Goexit} {
		recovered := make(chan any)
		go func() {
			defer func() { recovered <- recover() }()
			Run(f)
			t.Error("Run returned")
		}()
		must.Eq(t, value, <-recovered)
	}
}
