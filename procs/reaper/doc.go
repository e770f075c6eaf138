// Package reaper collects orphaned processes for a driver that is PID 1 of a
// container, or that wants to be the subreaper of its tasks. Such a process
// inherits every orphan beneath it, and each stays a zombie until it is reaped.
//
// A loop around wait(-1) would also take the exit statuses that other code in
// the process is waiting for. A [Reaper] never takes one from package procs, or
// from a command that runs through [Run], [StartCommand] or [Hold].
//
// # Privilege and kernel
//
// It needs no privilege, Linux 5.4, and a /proc in which the caller appears.
// That of an outer PID namespace will do. It needs one free descriptor; with
// none, it tries again four times a second.
//
// # What it does not promise
//
// The kernel does not tell an orphan from a child. A command started in any
// other way, such as by a plain exec.Cmd.Run, looks like an orphan: its Wait may
// fail with ECHILD. A Reaper signals nothing, and discards the orphans' statuses.
package reaper
