//go:build unix && !aix

package procstest

import (
	"cmp"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// signalNamed returns 0 for an unknown name.
func signalNamed(name string) syscall.Signal { return unix.SignalNum(name) }

// duplicate returns a file that stays open when the driver closes its own.
func duplicate(f *os.File, _ bool) (*os.File, error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return nil, err
	}
	var copied int
	controlErr := raw.Control(func(fd uintptr) { copied, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = cmp.Or(controlErr, err); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), f.Name()), nil
}
