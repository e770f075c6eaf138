package nettest

import (
	"context"
	"errors"
	"os"
	"runtime"
	"runtime/metrics"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/osthread"
	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testenv"
)

// SweepDescriptors is shortage.Descriptors for an operation that must name the true
// cause, and must not lack descriptors once most are free.
func SweepDescriptors(t *testing.T, most int, round shortage.Round) {
	t.Helper()
	free, needed := 0, 0
	shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
		round(t, func(op func(context.Context) error) error {
			err := under(op)
			if errors.Is(err, syscall.EMFILE) {
				needed = free + 1
			} else if err != nil {
				must.ErrorIs(t, err, context.DeadlineExceeded) // on a slow machine
			}
			return err
		})
		free++
	})
	if needed > 0 {
		t.Logf("it needs %d descriptors", needed)
	}
	must.LessEq(t, most, needed)
}

// SweepPids is shortage.Pids, with the runtime's idle threads there in good time. A
// thread that a locked goroutine asks for is started later, by another thread, and on
// a busy machine that can be after the limit is set.
func SweepPids(t *testing.T, round shortage.Round) {
	t.Helper()
	shortage.Pids(t, func(t *testing.T, under shortage.Under) {
		round(t, func(op func(context.Context) error) error {
			occupyThreads(runtime.GOMAXPROCS(0) + 12)
			testenv.Eventually(t, "the runtime's threads have started", func() bool {
				wanted := []metrics.Sample{{Name: "/sched/threads/total:threads"}}
				metrics.Read(wanted)
				started, err := os.ReadDir("/proc/self/task")
				return err == nil && uint64(len(started)) >= wanted[0].Value.Uint64()
			})
			return under(op)
		})
	})
}

func occupyThreads(n int) {
	if n > 0 {
		osthread.Borrow(func() bool { occupyThreads(n - 1); return true })
	}
}
