// Package launch starts a program with everything in place before its first
// instruction.
//
// Go has no hook between fork and exec, so a [Program] is turned into a script: a
// list of system calls that needs no Go runtime. plan_linux.go gives the order of
// the steps, and each setting has a file with its check, its stored form and its
// steps.
//
// A child runs the script (clone_linux.go). The caller starts it, sharing its own
// memory, where this is safe, which start_linux.go decides. Otherwise a helper does:
// the caller's binary, run again, in which this package's init takes over.
// A supervisor is a helper that stays. Where no such child can be had, the
// helper runs the script in itself (inplace_linux.go).
package launch
