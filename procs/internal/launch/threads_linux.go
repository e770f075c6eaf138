package launch

import (
	"runtime"
	"sync"
)

// spareThreads covers a wait for a child, one for the disk, and the poller.
const spareThreads = 3

// startSpareThreads makes the runtime start threads now, which it keeps. Go crashes when it
// is refused one, as under a pids limit, and a supervisor must not once its task runs.
func startSpareThreads() {
	var locked, done sync.WaitGroup
	locked.Add(spareThreads)
	for range spareThreads {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}
