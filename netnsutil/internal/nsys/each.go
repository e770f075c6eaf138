package nsys

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
)

// Each calls f(0) to f(n-1), up to workers at a time, or fewer if limits are tight.
// Calls that fail for lack of descriptors may have been starved by the others, so it
// repeats those one by one. Keeping the results is up to f.
func Each(n, workers int, f func(i int) error) {
	if min(n, workers) > 1 {
		workers = max(1, min(workers, affordableWorkers()))
	}
	starved := make([]bool, n)
	spread(n, workers, func(i int) {
		err := f(i)
		starved[i] = errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
	})
	if min(n, workers) > 1 {
		spread(n, 1, func(i int) {
			if starved[i] {
				_ = f(i) // f has kept the error
			}
		})
	}
}

func spread(n, workers int, f func(i int)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(n, workers) {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
				f(int(i))
			}
		})
	}
	wg.Wait()
}
