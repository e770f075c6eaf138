// Package vfork creates a child that makes a list of system calls, the last of
// them execve, without running any Go code.
//
// syscall.ForkExec waits for its child without telling the scheduler. A child
// that is born into a frozen cgroup therefore stalls the whole program at the
// next garbage collection, including whoever might thaw it. Here the wait is an
// ordinary blocking system call, and a failure says which call failed.
//
// The package must import nothing: see [FileLimit].
package vfork

// A Call is one system call. Whatever its arguments point to must be on the
// heap, and be kept alive until [Clone] returns.
type Call struct {
	Number uintptr
	Args   [4]uintptr
}

// Args is the kernel's struct clone_args. Flags must hold CLONE_VM, CLONE_VFORK
// and CLONE_CLEAR_SIGHAND, as the child has no stack to run a handler on.
type Args struct {
	Flags, PidFD, ChildTID, ParentTID, ExitSignal    uint64
	Stack, StackSize, TLS, SetTID, SetTIDLen, Cgroup uint64
}

// Progress is written by the child.
type Progress struct {
	Begun uintptr // how many calls it began
	Errno uintptr // how the last of them failed, or 0
}

// Clone calls clone3, and returns when the child has called execve or ended. A
// child whose call fails exits with status 127.
func Clone(args *Args, calls []Call, progress *Progress) (pid int, errno uintptr) {
	result := clone(args, &calls[0], progress)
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
