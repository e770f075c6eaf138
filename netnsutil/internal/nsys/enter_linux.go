package nsys

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/osthread"
)

const (
	threadNS  = "/proc/thread-self/ns/net"
	processNS = "/proc/self/ns/net"
)

// Open opens the network namespace at path.
func Open(path string) (*os.File, error) {
	fd, err := openNS(path)
	if err != nil {
		return nil, err
	}
	// A non-blocking descriptor would be offered to the poller in vain.
	if err := unix.SetNonblock(fd, false); err != nil {
		closeFD(fd)
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Do calls f inside the network namespace at path.
func Do(path string, f func()) error {
	fd, err := openNS(path)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	return inside(fd, func() error { f(); return nil })
}

func openNS(path string) (int, error) {
	// Look first: merely opening a device or a FIFO has effects.
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return -1, err
	}
	if fs.Type != unix.NSFS_MAGIC {
		return -1, ErrNotNamespace
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return -1, err
	}
	if kind, err := unix.IoctlRetInt(fd, unix.NS_GET_NSTYPE); err != nil || kind != unix.CLONE_NEWNET {
		closeFD(fd)
		return -1, ErrNotNamespace
	}
	return fd, nil
}

func inside(fd int, f func() error) error {
	return visit(func() error {
		return os.NewSyscallError("setns", unix.Setns(fd, unix.CLONE_NEWNET))
	}, f)
}

// visit calls enter and then f on a throwaway thread. When it returns, the
// thread is out of the namespace again, so nobody mistakes it for an occupant.
func visit(enter, f func() error) (err error) {
	stranded := 0
	defer func() {
		if stranded != 0 {
			awaitThread(stranded)
		}
	}()
	osthread.Run(func() {
		if err = enter(); err != nil {
			return
		}
		defer func() {
			if !leave() {
				stranded = unix.Gettid()
			}
		}()
		err = f()
	})
	return err
}

// leave fails in a user namespace that does not own the process's network.
func leave() bool {
	fd, err := unix.Open(processNS, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeFD(fd)
	return unix.Setns(fd, unix.CLONE_NEWNET) == nil
}

// awaitThread waits for a discarded thread to end. It gives up in time because
// a tracer can keep the dead thread listed.
func awaitThread(tid int) {
	deadline := time.Now().Add(2 * time.Second)
	for unix.Tgkill(unix.Getpid(), tid, 0) == nil && time.Now().Before(deadline) {
		time.Sleep(20 * time.Microsecond)
	}
}

func closeFD(fd int) { _ = unix.Close(fd) }

//go:noinline // a copy at each call adds kilobytes to a binary
func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &os.PathError{Op: op, Path: path, Err: err}
}

func isAny(err error, targets ...unix.Errno) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
