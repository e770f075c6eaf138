// Package sandbox describes what a task may see and do: its namespaces and mounts,
// its capabilities, its files and its system calls. Put a [Policy] in the Sandbox
// field of procs.Spec; it holds from the task's first instruction, for all its
// descendants and the commands that join it.
//
// A policy that the host cannot enforce is refused before the program runs. [Probe]
// and procs.Probe say what the host supports.
//
// [Isolation] is for the operator to set. A driver must not decode it from a job: a
// mount can hand a task any of the host's files, and makes directories as the caller.
//
// # Privilege and kernel
//
// Restricting a task needs no privilege. To keep a capability, the caller must
// hold it. [Paths] needs Linux 5.13 with Landlock enabled, and 6.2 to stop the
// truncation of files. Isolation needs Linux 5.12 on amd64 or arm64, and CAP_SYS_ADMIN
// or a [UserNS].
//
// # What it does not promise
//
// A task shares the host's kernel, and nothing here holds against a fault in that.
// Without a [Filter] it has every system call. Without Isolation.Net it has the host's
// network and abstract sockets, and without Isolation.PID it sees every process and
// can signal or trace its own user's. Whatever is mounted for it is shared with the
// host, sockets and FIFOs included, even if read-only. It can read how much memory and
// how many CPUs the machine has, and may be able to read the caller's binary.
//
// Paths hides no names: a task can stat any file, and change the mode, owner, times and
// extended attributes of those that ordinary permissions let it. Descriptors that the
// task is given stay usable, and a program that it may only read it can still run by
// handing it to an interpreter or the dynamic loader.
//
// A task that stays root, with no [Capabilities] and no UserNS, is kept from accidents
// and no more: it can unmount what is masked, remount what is read-only, make a node for
// any disk, trace its init, and load a module. So can one that keeps a capability such as
// CAP_SYS_ADMIN, CAP_SYS_PTRACE, CAP_MKNOD, CAP_DAC_READ_SEARCH or CAP_SYS_MODULE. One
// with no capability still owns root's files among those that it sees, and can leave a
// setuid program where the host may run it. Run what you do not trust as another user.
package sandbox
