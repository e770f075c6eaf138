// Package pid1 is the init of a task's PID namespace. It takes over, in an init function,
// a binary that was started as PID 1 with [Marker] in its environment.
//
// The task cannot trace it, or follow its links under /proc, without CAP_SYS_PTRACE on the
// host: it is not dumpable. It holds nothing of the caller's, and gives up the host's root.
// It runs no program and takes no orders, so it is harmless in a setuid binary too.
//
// The package imports only syscall. The language then initialises it before nearly all
// others, whose init functions would delay every isolated task, and might fail.
package pid1

const (
	// Marker is the name of a variable of the environment.
	Marker = "_CORRAL_INIT"

	// Socket is the descriptor on which the init gets the namespace's /proc. It answers
	// with one byte once the task may run.
	Socket = 3
)
