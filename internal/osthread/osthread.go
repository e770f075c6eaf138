// Package osthread runs code that changes per-thread kernel state, such as a
// namespace, on a thread that is thrown away afterwards.
package osthread

import "runtime"

// Run calls f on a thread of its own, never the main one, and waits for it.
// No other goroutine runs on that thread again; it ends soon after Run returns.
// A panic or runtime.Goexit in f continues in the caller.
func Run(f func()) {
	c := call{f: f, done: make(chan struct{})}
	go c.run(nil)
	<-c.done
	switch {
	case c.panicked:
		panic(c.value)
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
		defer func() { c.value = recover() }()
		c.f()
		c.returned = true
	}()
	c.panicked = !c.returned // Goexit does not get this far
}
