// Package sysfilter finds out whether a seccomp filter, such as a service's
// SystemCallFilter=, punishes a system call with death.
package sysfilter
