// Package osthread runs code that changes per-thread kernel state, such as a
// namespace, on a thread that no other goroutine meets in that state.
package osthread

import (
	"runtime"
	"runtime/debug"
)

// Run calls f on a thread of its own, never the main one, and waits for it.
// No other goroutine runs on that thread again; it ends soon after Run returns.
// A panic or runtime.Goexit in f continues in the caller.
func Run(f func()) {
	Borrow(func() bool { f(); return false })
}

// Borrow is Run, except that the thread goes back to the runtime if f reports that
// it has undone its changes. That matters at a limit on threads: the runtime ends the
// program if it cannot start one to replace a discarded thread.
func Borrow(f func() (restored bool)) {
	c := call{f: f, done: make(chan struct{})}
	go c.run(nil)
	<-c.done
	switch {
	case c.panicked:
		// The second panic replaces the first, so recover sees only f's value.
		// A crash prints both.
		defer func() { panic(c.value) }()
		panic("the panic below began on another thread, in " + string(c.stack))
	case !c.returned:
		runtime.Goexit()
	}
}

// Prepare makes the runtime start enough threads for a later Borrow and a few blocking
// system calls, in case no more are allowed by then. The runtime never ends an idle thread.
func Prepare() { occupy(3) }

// occupy holds n threads at once.
func occupy(n int) {
	if n > 0 {
		Borrow(func() bool { occupy(n - 1); return true })
	}
}

type call struct {
	f        func() bool
	done     chan struct{}
	returned bool
	panicked bool
	value    any
	stack    []byte // of the panic
}

// run calls f. Unless f restored the thread, the goroutine ends with it locked, which makes
// the runtime discard it. run closes started, if not nil, once it is on a suitable thread.
func (c *call) run(started chan<- struct{}) {
	runtime.LockOSThread()
	if onMainThread() {
		// The main thread cannot be discarded, and /proc/self shows its state.
		// While it is held here, the next goroutine has to get another.
		next := make(chan struct{})
		go c.run(next)
		<-next
		runtime.UnlockOSThread()
		return
	}
	if started != nil {
		close(started)
	}
	defer close(c.done)
	func() {
		defer func() {
			if c.value = recover(); c.value != nil {
				c.stack = debug.Stack()
			}
		}()
		if c.f() {
			runtime.UnlockOSThread()
		}
		c.returned = true
	}()
	c.panicked = !c.returned // Goexit does not get this far
}
