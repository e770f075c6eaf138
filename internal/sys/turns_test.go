package sys

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

func TestTurnsBoundTheCallsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := NewTurns(2)
		first, second := turns.Take(), turns.Take()
		var began atomic.Bool
		var waiting sync.WaitGroup
		waiting.Go(func() { turns.Do(func() { began.Store(true) }) })
		synctest.Wait()
		must.False(t, began.Load())
		first()
		synctest.Wait()
		must.True(t, began.Load())
		second()
		waiting.Wait()
	})
}

func TestStuckTurnsDelayOnlyOneCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns, start := NewTurns(2), time.Now()
		defer turns.Take()()
		defer turns.Take()()
		for range 10 {
			turns.Do(func() {})
		}
		must.Eq(t, turnTimeout, time.Since(start))
	})
}

func TestDescriptorLimitEndsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		err := AwaitDescriptors(WithDescriptorLimit(t.Context(), limit), func() error { return syscall.EMFILE })
		must.ErrorIs(t, err, syscall.EMFILE)
		must.ErrorIs(t, err, context.DeadlineExceeded)
		must.Between(t, time.Minute, time.Since(start), time.Minute+maxPause)
	})
}
