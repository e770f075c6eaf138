package proc

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

// Those who come during a scan need a later one, and one is enough for all of them.
func TestCallersShareAScan(t *testing.T) {
	const callers = 50
	var scans atomic.Int32
	finish := make(chan struct{})
	index := &sessionIndex{list: func() ([]int, error) {
		scans.Add(1)
		<-finish
		return nil, nil
	}}
	var done sync.WaitGroup
	get := func() { _, _ = index.get() } // the list cannot fail
	done.Go(get)
	testenv.Eventually(t, "the first scan", func() bool { return scans.Load() == 1 })
	for range callers {
		done.Go(get)
	}
	testenv.Eventually(t, "all to wait", func() bool { return index.waiting.Load() == callers+1 })
	close(finish)
	done.Wait()
	must.Eq(t, 2, scans.Load())
}

func TestProberKeepsOldProcessesAndFindsNewOnes(t *testing.T) {
	var p prober
	for range 2 {
		_, id := startTree(t)
		pids, err := p.list()
		must.NoError(t, err)
		must.SliceContainsSubset(t, pids, []int{1, os.Getpid(), id.PID})
	}
}
