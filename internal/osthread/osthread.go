// Package osthread runs code that changes per-thread kernel state, such as a
// namespace, on a thread that is thrown away afterwards.
package osthread

import (
	"runtime"
	"runtime/debug"
)

// Run calls f on a thread of its own, never the main one, and waits for it.
// No other goroutine runs on that thread again; it ends soon after Run returns.
// A panic or runtime.Goexit in f continues in the caller.
func Run(f func()) {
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

type call struct {
	f        func()
	done     chan struct{}
	returned bool
	panicked bool
	value    any
	stack    []byte // of the panic
}

// run ends with its thread locked, which makes the runtime discard the thread.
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
		c.f()
		c.returned = true
	}()
	c.panicked = !c.returned // Goexit does not get this far
}
