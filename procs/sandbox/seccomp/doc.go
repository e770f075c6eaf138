// Package seccomp builds system call filters for the Seccomp field of
// [sandbox.Policy]: from Docker's default profile ([Default]), from a profile in
// Docker's JSON ([Parse]), or from a list of calls ([Deny]). It needs no cgo.
//
// A filter holds from the task's first instruction, for all its descendants and for
// the commands that Exec runs beside it. Build one once, on the host that will use it,
// and share it between tasks that keep the same capabilities.
//
// # Capabilities
//
// A profile may open calls to a task that keeps a capability, as Docker's opens mount
// for CAP_SYS_ADMIN. So [Default] and [Parse] take the policy's Capabilities. The
// filter records what it assumed, and a policy that keeps anything else that matters
// to it is refused. Nil counts as none, even for a task that has all of root's.
//
// # 32-bit programs
//
// A process can also enter the kernel as i386 or x32 on amd64, and as arm on arm64,
// where the calls have other numbers. [Default] and [Deny] cover these. A profile covers
// those that it lists under "architectures" or "archMap", and a process that uses
// another is killed. There only the low 32 bits of an argument count, and a rule
// without arguments for a socket or System V IPC call also applies to that call
// through i386's socketcall or ipc, unless a rule for those matches.
//
// # Privilege and kernel
//
// A filter needs no privilege, and sets no_new_privs. It works on Linux on amd64,
// arm64, 386 and arm; elsewhere errors match [errors.ErrUnsupported]. As in Docker,
// a profile is read for the caller's GOARCH. A task with a filter starts through the helper.
//
// Importing this package builds tables of 164 KB when the program starts, and so in each
// supervisor that is a copy of it. A dedicated helper binary (procs.Spec.Helper) has none.
//
// # What it does not promise
//
// A filter sees the number of a call and six registers, never a path or other memory.
// It does not see what io_uring does for a task, and the kernel often has several calls
// for one purpose, so a list to deny is a guard against mistakes: confine what you do
// not trust with a list to allow, such as [Default]. That one, like Docker, lets a task
// open any kind of socket through i386's socketcall.
//
// A 64-bit argument is compared whole, even if the kernel reads only its low half.
// A rule that denies one value of an int should use SCMP_CMP_MASKED_EQ.
package seccomp
