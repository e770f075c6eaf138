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
// it has undone its changes. The runtime then needs no new thread in its place,
// which it would die for the lack of.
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

// Prepare has the runtime start now the threads that a later Borrow and a few blocking
// system calls need, in case no more are allowed by then. It keeps idle threads for good.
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

// run discards its thread, unless f restored it, by ending with the thread locked.
// It closes placed, if not nil, once it has one.
func (c *call) run(placed chan<- struct{}) {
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
	if placed != nil {
		close(placed)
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
