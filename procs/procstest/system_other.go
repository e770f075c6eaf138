//go:build !unix || aix

package procstest

import (
	"os"
	"syscall"
)

// Those that package syscall does not have on every system get their numbers on Linux.
var signals = map[string]syscall.Signal{
	"SIGINT": syscall.SIGINT, "SIGQUIT": syscall.SIGQUIT, "SIGKILL": syscall.SIGKILL, "SIGTERM": syscall.SIGTERM,
	"SIGHUP": 1, "SIGUSR1": 10, "SIGSEGV": 11, "SIGUSR2": 12, "SIGPIPE": 13, "SIGALRM": 14,
	"SIGCHLD": 17, "SIGCONT": 18, "SIGSTOP": 19, "SIGWINCH": 28,
}

// signalNamed returns 0 for an unknown name.
func signalNamed(name string) syscall.Signal { return signals[name] }

// duplicate returns a file that stays open when the driver closes its own. It goes by
// the name, and so does not work for a pipe.
func duplicate(f *os.File, write bool) (*os.File, error) {
	if write {
		return os.OpenFile(f.Name(), os.O_WRONLY|os.O_APPEND, 0)
	}
	return os.Open(f.Name())
}
