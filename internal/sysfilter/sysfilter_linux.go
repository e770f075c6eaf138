package sysfilter

import (
	"fmt"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

var known sync.Map // system call number to bool

// Survives reports whether the caller lives through the system call. Under a filter it
// has a child try, once, with every argument -1, which must make the call harmless.
func Survives(number uintptr) (bool, error) {
	if mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); mode == 0 || err == unix.EINVAL {
		return true, nil
	}
	if survives, ok := known.Load(number); ok {
		return survives.(bool), nil
	}
	status, err := try(number)
	if err == nil && !status.Exited() && status.Signal() != unix.SIGSYS {
		err = fmt.Errorf("the child died: %v", status.Signal())
	}
	if err != nil {
		return false, fmt.Errorf("try system call %d under the seccomp filter: %w", number, err)
	}
	known.Store(number, status.Exited())
	return status.Exited(), nil
}

func try(number uintptr) (syscall.WaitStatus, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The child must not run Go's signal handlers. SIGSYS kills it even so.
	var all, old unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &old); err != nil {
		return 0, err
	}
	pid, errno := forkAndCall(number)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil) // worked a moment ago
	if errno != 0 {
		return 0, errno
	}
	var status syscall.WaitStatus
	for {
		if _, err := syscall.Wait4(int(pid), &status, syscall.WALL, nil); err != syscall.EINTR {
			return status, err
		}
	}
}

// forkAndCall makes a child that sends no SIGCHLD, so an ordinary wait does not take it.
//
//go:nosplit
//go:norace
func forkAndCall(number uintptr) (pid uintptr, errno syscall.Errno) {
	if pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, 0, 0, 0, 0, 0, 0); pid != 0 || errno != 0 {
		return pid, errno
	}
	const bad = ^uintptr(0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0, 0, 0, 0, 0) // leave no core
	_, _, _ = syscall.RawSyscall6(number, bad, bad, bad, bad, bad, bad)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
	}
}
