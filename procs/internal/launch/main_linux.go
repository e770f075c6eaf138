package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/vfork"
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

	socketFD   = 3
	exitFailed = 125
)

// init takes over a process that was started as a helper. Go runs it on the main thread.
func init() {
	if len(os.Args) != 1 || os.Args[0] != helperName && os.Args[0] != supervisorName || os.Getenv(markerName) == "" {
		return
	}
	c := &conn{os.NewFile(socketFD, "parent socket")}
	o, err := readOrder(c)
	switch {
	case err != nil:
	case o.Supervise != nil:
		supervise(c, o.Program, o.Supervise)
		syscall.Exit(0)
	default:
		err = startForParent(c, o.Program)
	}
	c.reply(err)
	if err != nil {
		syscall.Exit(exitFailed)
	}
	syscall.Exit(0)
}

// readOrder also moves the socket out of the way of the program's descriptors.
func readOrder(c *conn) (*order, error) {
	if err := checkPeer(); err != nil {
		return nil, err
	}
	setName(helperComm)
	o := new(order)
	_, body, err := c.receive()
	if err == nil {
		err = o.unmarshal(body)
	}
	if err == nil && o.Program == nil {
		err = errMalformed
	}
	if err != nil {
		return nil, fmt.Errorf("read the order: %w", err)
	}
	files := &o.Program.Files
	if files.inherit(); files.floor() > socketFD {
		fd, err := unix.FcntlInt(socketFD, unix.F_DUPFD_CLOEXEC, files.floor())
		if err != nil {
			return nil, os.NewSyscallError("dup", err)
		}
		c.Close()
		c.File = os.NewFile(uintptr(fd), c.Name())
		_ = unix.Dup3(0, socketFD, unix.O_CLOEXEC) // the number stays taken, now by /dev/null
	}
	return o, nil
}

// checkPeer makes sure that the helper can do nothing that whoever gives the
// orders could not.
func checkPeer() error {
	const atSecure = 23
	auxv, err := unix.Auxv()
	if err != nil {
		return err
	}
	for _, entry := range auxv {
		if entry[0] == atSecure && entry[1] != 0 {
			return fmt.Errorf("a setuid, setgid or file-capability binary cannot be the helper: %w", unix.EPERM)
		}
	}
	peer, err := unix.GetsockoptUcred(socketFD, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return os.NewSyscallError("getsockopt", err)
	}
	if int(peer.Pid) != os.Getppid() || peer.Uid != uint32(os.Geteuid()) {
		return errors.New("the helper takes orders only from its parent")
	}
	return nil
}

// setName sets what ps shows, which would otherwise be "exe".
func setName(name string) {
	text := append([]byte(name), 0)
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&text[0])), 0)
}

// startForParent makes the program a child of the helper's parent, by the fastest way
// that the host allows. If the parent's context ends, it kills the helper.
func startForParent(parent *conn, p *Program) error {
	for intoCgroup := true; vfork.Supported; intoCgroup = false {
		c, err := newSibling(p, int(parent.Fd()), intoCgroup)
		if err != nil {
			return err
		}
		err = c.run(context.Background(), nil)
		// If the parent has hung up, it reaps the helper's whole process group.
		if errors.Is(err, ErrDied) && c.birth.PID != 0 && !c.announced.raw().Begun {
			c.birth.Ready = false
			_ = parent.send(c.birth, nil) // so that it can say how the task died
		}
		if !errors.Is(err, errNoClone) {
			return err
		}
		for _, pid := range []int32{c.birth.Intermediate, c.birth.PID, c.birth.Init} {
			if pid != 0 {
				_ = parent.send(header{PID: -pid}, nil)
			}
		}
		if !c.inCgroup && p.isolation() != nil && errors.Is(err, unix.EAGAIN) {
			return Fail(StepClone, os.NewSyscallError("clone3", unix.EAGAIN)) // it cannot be isolated in place
		} else if !c.inCgroup {
			break
		}
	}
	return become(p, int(parent.Fd()))
}
