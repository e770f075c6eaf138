package procstest

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Each process of a workload holds one connection to the test, on which every
// message is a byte. Package net would make the test binary dynamic.
const (
	msgWelcome = 'w' // to any process: the test has its pidfd
	msgMain    = 'm' // from a main process, at once
	msgReady   = 'r' // from a main process
	msgFinish  = 'f' // to a main process
)

// openSocket makes a socket and binds or connects it to path.
func openSocket(path string, attach func(fd int, addr unix.Sockaddr) error) (*os.File, error) {
	name := path
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, &os.PathError{Op: "open", Path: filepath.Dir(path), Err: err}
		}
		defer unix.Close(dir)
		name = fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path))
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if err := attach(fd, &unix.SockaddrUnix{Name: name}); err != nil {
		_ = unix.Close(fd)
		return nil, &os.PathError{Op: "open socket", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// send ignores failure: the peer is then gone, which the next receive shows.
func send(conn *os.File, msg byte) { _, _ = conn.Write([]byte{msg}) }

// receive reports whether the next message is msg, rather than the end.
func receive(conn *os.File, msg byte) bool {
	var b [1]byte
	n, _ := conn.Read(b[:])
	return n == 1 && b[0] == msg
}
