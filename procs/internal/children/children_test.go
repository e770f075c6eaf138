package children

import (
	"context"
	"errors"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// settled reports whether Settle has nothing to wait for.
func settled() bool {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return Settle(ctx) == nil
}

func TestForkHasNoWindow(t *testing.T) {
	pid, err := Fork(func() (int, error) {
		must.False(t, settled())
		return 7, nil
	})
	must.NoError(t, err)
	must.Eq(t, 7, pid)
	must.True(t, settled())
	must.True(t, Owned(7))
	Release(7)
	must.False(t, Owned(7))
}

func TestFailedForkOwnsNothing(t *testing.T) {
	_, err := Fork(func() (int, error) { return 7, errors.ErrUnsupported })
	must.ErrorIs(t, err, errors.ErrUnsupported)
	must.False(t, Owned(7))
	must.Panic(t, func() { _, _ = Fork(func() (int, error) { panic("fork") }) })
	must.True(t, settled())
}

// waitingContext says when Settle has chosen what to wait for.
type waitingContext struct {
	context.Context
	waiting chan struct{}
}

func (c waitingContext) Done() <-chan struct{} {
	close(c.waiting)
	return c.Context.Done()
}

func TestForksWaitForNobodyAndStarveNobody(t *testing.T) {
	resumeFirst := Pause()
	ctx := waitingContext{testenv.Context(t), make(chan struct{})}
	result := make(chan error)
	go func() { result <- Settle(ctx) }()
	<-ctx.waiting

	_, err := Fork(func() (int, error) {
		resumeFirst()
		return 7, <-result
	})
	must.NoError(t, err)
	Release(7)
}

func TestOwnersAreCounted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		released := make(chan struct{}, 1)
		defer Watch(released)()
		owners := map[int]int{}
		defer clear(registry.owners)

		for _, pid := range rapid.SliceOf(rapid.IntRange(1, 3)).Draw(t, "pids") {
			if owners[pid] == 0 || rapid.Bool().Draw(t, "claim") {
				Claim(pid)
				owners[pid]++
			} else {
				Release(pid)
				owners[pid]--
			}
			reaped := false
			IfUnowned(pid, func() { reaped = true })
			must.Eq(t, owners[pid] == 0, reaped)
			must.Eq(t, reaped, len(released) == 1)
			if reaped {
				<-released
			}
		}
	})
}
