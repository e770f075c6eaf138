package helper

import (
	"runtime"
	"sync"
)

// lasting is a thread that lives for as long as any child that it forked. The
// kernel sends the parent-death signal when the forking thread ends, and the
// runtime may end any thread that is not locked.
var lasting struct {
	sync.Mutex
	work  chan func()
	users int
}

// onLastingThread runs f on a thread that stays until release is called.
func onLastingThread(f func()) (release func()) {
	lasting.Lock()
	if lasting.users++; lasting.users == 1 {
		lasting.work = make(chan func())
		go serve(lasting.work)
	}
	work := lasting.work
	lasting.Unlock()

	done := make(chan struct{})
	work <- func() {
		defer close(done)
		f()
	}
	<-done
	return func() {
		lasting.Lock()
		defer lasting.Unlock()
		if lasting.users--; lasting.users == 0 {
			close(work)
		}
	}
}

func serve(work <-chan func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for f := range work {
		f()
	}
}
