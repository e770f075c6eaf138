package launch

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/job"
)

// A supervisor is born with job.StopSignal blocked, and Go keeps it so in every thread. Once
// it is sent it stays pending, where any thread can see it at once. A handler might run on
// one thread only after another had seen the task end.

// stopSet holds job.StopSignal alone.
var stopSet = func() (set unix.Sigset_t) {
	set.Val[0] = 1 << (job.StopSignal - 1)
	return set
}()

// blockStopSignal blocks it for the children that this goroutine forks, until undo is called.
func blockStopSignal() (undo func()) {
	runtime.LockOSThread()
	var old unix.Sigset_t
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &stopSet, &old) // fails only for a bad argument
	return func() {
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil)
		runtime.UnlockOSThread()
	}
}

// stopSignalSent reports whether this supervisor has been sent it.
func stopSignalSent() bool {
	var pending unix.Sigset_t
	_, _, _ = unix.RawSyscall(unix.SYS_RT_SIGPENDING, uintptr(unsafe.Pointer(&pending)), uintptr(signalCount()/8), 0) // cannot fail
	return pending.Val[0]&stopSet.Val[0] != 0
}
