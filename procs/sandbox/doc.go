// Package sandbox describes what a task may do: gain privileges, use
// capabilities, and open files. Put a [Policy] in the Sandbox field of
// procs.Spec; it holds from the task's first instruction, for all its
// descendants, and cannot be lifted.
//
// A policy that the host cannot enforce is refused before anything is launched.
// [Probe] says what the host supports.
//
// # Privilege and kernel
//
// Restricting a task needs no privilege. To keep a capability, the caller must
// hold it. [Paths] needs Linux 5.13 with Landlock enabled, and 6.2 to stop the
// truncation of files.
//
// # What it does not promise
//
// This is not a container. Without a [Filter] it leaves system calls, the network,
// signals and connections to Unix sockets alone. Paths hides no names: a task
// can stat any file, and change the mode, owner, times and extended attributes
// of those that ordinary permissions let it. Descriptors that the task is given
// stay usable, and a program that it may only read it can still run by handing it
// to an interpreter or the dynamic loader. A root task without capabilities still
// owns root's files, and one that keeps a capability such as CAP_SYS_ADMIN or
// CAP_SYS_MODULE can undo any confinement: run what you do not trust as another user.
package sandbox
