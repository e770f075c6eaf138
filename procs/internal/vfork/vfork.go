// Package vfork creates a child that makes a list of system calls, one of them
// execve, without running any Go code.
//
// syscall.ForkExec waits for its child without telling the scheduler. A child
// that is born into a frozen cgroup therefore stalls the whole program at the
// next garbage collection, including whoever might thaw it. Here the wait is an
// ordinary blocking system call, and a failure says which call failed.
//
// The package must import nothing: see [FileLimit].
package vfork

// A Call is one system call. Whatever it points to must be on the heap, and be
// kept alive until [Clone] returns.
type Call struct {
	Args [6]uintptr
	Out  *int32 // if not nil, gets the result of a success

	Number uint32

	// These many calls are passed over after a result above zero, and after a
	// failure that is tolerated. A clone uses the first to part parent from child.
	SkipIfPositive, SkipOnError uint32

	Tolerate uint16 // the errno that does not end the list, or AnyErrno
	Indirect uint8  // if bit i is set, Args[i] points to the int32 to pass

	// The child writes these.
	Begun bool
	Errno uint16
}

const (
	// AnyErrno tolerates every failure.
	AnyErrno = 0xffff

	// Compare is a Number that stands for no system call. It fails with
	// Differ unless its two arguments point to the same eight bytes.
	Compare = 0xffffff
	Differ  = 0xfff
)

// Args is the kernel's struct clone_args. Flags must hold CLONE_VFORK and
// CLONE_CLEAR_SIGHAND, as the child has no stack to run a handler on.
type Args struct {
	Flags, PidFD, ChildTID, ParentTID, ExitSignal    uint64
	Stack, StackSize, TLS, SetTID, SetTIDLen, Cgroup uint64
}

// Clone calls clone3, and returns when the child has called execve or ended. The
// child must never get past the last call. After a failure that is not tolerated it
// sets failed, which must be on the heap, and exits with status 127; so does any
// process that it cloned, or was cloned by, at its next call.
func Clone(args *Args, calls []Call, failed *bool) (pid int, errno uintptr) {
	result := clone(args, &calls[0], failed)
	if result < 0 {
		return 0, uintptr(-result)
	}
	return result, 0
}

var softFiles, hardFiles = fileLimit()

// FileLimit returns the RLIMIT_NOFILE that the program was started with.
// Package syscall raises the soft limit for Go's own use and does not tell the
// old one. This package sees it because the language initialises packages in
// the order of their import paths, once their own imports are done.
func FileLimit() (soft, hard uint64) { return softFiles, hardFiles }
