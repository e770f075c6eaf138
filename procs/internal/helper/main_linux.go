package helper

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A helper has one of these as its only argument, and marker in its
	// environment.
	helperName     = "corral-helper"
	supervisorName = "corral-supervisor"
	markerName     = "_CORRAL_HELPER"
	marker         = markerName + "=1"

	// No program can get these names from execve, as they hold a slash.
	helperComm     = "corral/helper"
	supervisorComm = "corral/super"

	selfExe    = "/proc/self/exe"
	socketFD   = 3
	exitFailed = 125
)

func init() {
	if len(os.Args) != 1 || os.Args[0] != helperName && os.Args[0] != supervisorName || os.Getenv(markerName) == "" {
		return
	}
	runtime.LockOSThread() // to the main thread, which init runs on
	c := conn{os.NewFile(socketFD, "parent socket")}
	if err := serveOrder(c); err != nil {
		r, errno := failure(err)
		_ = c.send(r, errno, nil) // there is nobody else to tell
		syscall.Exit(exitFailed)
	}
	syscall.Exit(0)
}

// serveOrder returns nil only when a supervisor's work is over.
func serveOrder(c conn) error {
	parent, err := checkPeer()
	if err != nil {
		return err
	}
	setName(helperComm)
	o, err := c.readOrder()
	switch {
	case err != nil:
		return err
	case o.Program == nil:
		return move(c, o.Files.Join)
	case o.Supervise != nil:
		return supervise(c, o)
	}
	return become(c, o.Program, o.Files, parent)
}

// checkPeer makes sure that the helper can do nothing that whoever gives the
// orders could not, and returns that process.
func checkPeer() (pid int, err error) {
	const atSecure = 23
	auxv, err := unix.Auxv()
	if err != nil {
		return 0, err
	}
	for _, entry := range auxv {
		if entry[0] == atSecure && entry[1] != 0 {
			return 0, fmt.Errorf("a setuid, setgid or file-capability binary cannot be the helper: %w", unix.EPERM)
		}
	}
	peer, err := unix.GetsockoptUcred(socketFD, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, os.NewSyscallError("getsockopt", err)
	}
	if int(peer.Pid) != os.Getppid() || peer.Uid != uint32(os.Geteuid()) {
		return 0, errors.New("the helper takes orders only from its parent")
	}
	return int(peer.Pid), nil
}

// setName sets what ps shows, which would otherwise be "exe".
func setName(name string) {
	text := append([]byte(name), 0)
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&text[0])), 0)
}

// move joins a cgroup. On v1 that moves one thread, so exec sheds the others.
func move(c conn, join []int) error {
	for _, fd := range join {
		if _, err := unix.Write(fd, []byte("0")); err != nil {
			return fmt.Errorf("join its cgroup: %w", err)
		}
	}
	if err := c.send(reply{}, 0, nil); err != nil {
		return err
	}
	return os.NewSyscallError("execve", syscall.Exec(selfExe, os.Args, os.Environ()))
}
