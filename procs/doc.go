// Package procs starts, waits for, stops and finds again the processes of a
// task, so that none is leaked, lost or mistaken for another.
//
// [Start] runs a program that is in its cgroup and network namespace, and has
// its user, limits and OOM score, from its first instruction. If it fails,
// nothing stays behind. The [Task] can be waited for by any number of
// goroutines without a thread each, and [Task.Stop] ends all its processes.
// Signals go through pidfds, so they never reach a later holder of a PID.
//
// [Spec.Timeout] and [Spec.CPUTime] bound a task, a [Log] bounds its output, and
// [Exit] says why it ended and what it used. [Spec.Sandbox] isolates it.
//
// # Surviving a restart
//
// With [Spec.StateDir] a small supervisor is the task's parent. It reaps
// orphans, enforces the time limits, writes the logs and records the exit, whatever
// becomes of the caller. Without one, all that ends with the caller. A later process
// gets the task back with [Attach] from its [Handle], or with [Recover] from
// the directory alone. [List] and [Destroy] clean up, and [Adopt] takes on
// processes that were started some other way. Package durable adds a driver's own records.
//
// # Testing
//
// Each function is also a method of [Host]. A driver that calls those can be tested on any
// system, with the host in memory of package procstest.
//
// # What a task inherits
//
// It is the same however the task is started, and for a command from [Task.Exec],
// except that this gets its task's settings and namespaces.
//
// From the calling thread it has its namespaces, so a task that is started inside
// netnsutil.Do is in that one; its user, capabilities, no_new_privs, seccomp filters
// and Landlock domain; and its nice value, scheduling policy, I/O priority, timer
// slack, memory policy, personality and CPU affinity. From the process it has its
// root and working directories, umask, cgroups, rlimits as they were before Go raised
// one, OOM score unless that is negative, core dump filter and huge page setting. A
// [Spec] replaces what it names.
//
// It never has the caller's environment, descriptors, session, terminal, or blocked or
// ignored signals. In a cgroup with a cpuset it has all that cpuset's CPUs, whatever
// the caller's affinity, unless a seccomp filter forbids asking for them. Another user
// gets no capability, and a session keyring of its own.
//
// # The helper
//
// On amd64 and arm64, from Linux 5.9, the caller starts most tasks itself, in a child
// that shares its memory until execve. If the task gets another user or fewer
// capabilities, the caller loses its dumpable flag for good, as with os/exec: it dumps
// no core, and only root can trace it. And for a moment of its execve the kernel does not
// shield the child from the OOM killer: if the whole machine runs out of memory just then,
// and the child's score makes it the victim, its parent dies too. Set [Spec.Helper] to
// spare the caller both.
//
// Where sharing that memory is not safe a task goes through a helper: for Exec, a
// shared cgroup, a user namespace, a seccomp filter, and a loss of privilege when
// the caller is not root. The helper is the caller's own binary, run again; so are
// the supervisor and the init of a PID namespace. It takes over in an init function,
// so main needs no change, but the init functions of other packages may run first.
// They see an environment that is neither the caller's nor the task's, and their
// output is discarded. If they are slow or have side effects, or the binary is
// setuid or has file capabilities, build
//
//	package main
//
//	import _ "github.com/corral/corral/procs"
//
//	func main() {}
//
// and name it in [Spec.Helper].
//
// # On a host in trouble
//
// A running Task holds one descriptor, or two with a supervisor, and one more for
// each pipe, limit or init. A flooded log borrows two more, and is slower without
// them. A call needs this many free ones, however many hierarchies, levels and
// processes there are:
//
//	Start                  16; 28 with a SupervisorCgroup
//	Task.Exec              16
//	Destroy                 6
//	Task.Stop, Attach,
//	Recover, List, Adopt    4
//	KillTree                2
//
// Each pipe and extra file adds to the first two, and nested cgroups add three
// to the rest. Stop, Destroy, List and KillTree wait for descriptors until their
// context ends, and Stop meanwhile kills the main process and its process group.
// Without a cgroup or a supervisor, a child that has left that group may then be lost.
// Wait waits too, if it must look at what the task left. The other calls fail,
// and leave nothing behind.
//
// A call whose file system never answers returns when its context ends, and
// leaves one goroutine waiting for the answer. A process that /proc hides
// (hidepid, ProtectProc=) is still stopped. A call that has to describe it fails
// with an error that matches [fs.ErrPermission], and so does Attach to it before
// Linux 6.9, unless it has a supervisor. With [ByTree], a hidden process can be
// missed if its parent is hidden or gone, and it has left the task's process group.
//
// # Privilege and kernel
//
// It needs Linux 5.4 and /proc, and no privilege of its own: a cgroup must be
// writable, a network namespace takes CAP_SYS_ADMIN, another user CAP_SETUID and
// CAP_SETGID, and a lower OOM score or a higher hard limit CAP_SYS_RESOURCE. [Probe]
// says what this host allows. Elsewhere the errors match [errors.ErrUnsupported].
//
// # What it does not promise
//
// It never creates or removes a cgroup or a named namespace. A task with the right to
// leave its cgroup can do so. Without a cgroup of its own or a supervisor, a
// task can lose a daemon: see [Containment]. A handle is good only in the PID
// and time namespaces where it was made, and must be stored where tasks cannot
// write, since it names what to kill.
package procs
