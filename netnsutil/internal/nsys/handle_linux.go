package nsys

import (
	"errors"
	"fmt"
	"os"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// A Handle is an open network namespace. Its inode number cannot be reused until Close.
type Handle struct {
	fd   netns.NsHandle
	stat unix.Stat_t

	probed  bool // the fields below are set
	cookie  uint64
	initial bool
}

// OpenHandle opens the network namespace at path.
func OpenHandle(path string) (*Handle, error) {
	fd, err := openNS(path)
	if err != nil {
		return nil, err
	}
	h := &Handle{fd: fd}
	if err := unix.Fstat(int(fd), &h.stat); err != nil {
		h.Close()
		return nil, os.NewSyscallError("fstat", err)
	}
	return h, nil
}

// Close releases the descriptor.
func (h *Handle) Close() { h.fd.Close() }

// FD returns the descriptor, which is good until Close.
func (h *Handle) FD() int { return int(h.fd) }

func (h *Handle) is(st *unix.Stat_t) bool { return st.Dev == h.stat.Dev && st.Ino == h.stat.Ino }

// probe learns what shows only from inside, where it must be called.
func (h *Handle) probe() error {
	sock, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer closeFD(sock)
	h.cookie, err = unix.GetsockoptUint64(sock, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil && !errors.Is(err, unix.ENOPROTOOPT) {
		return os.NewSyscallError("getsockopt", err)
	}
	// Only the kernel's initial namespace has this setting. That identifies it
	// even when PID 1 is a container's, or may not be inspected.
	h.initial = unix.Access("/proc/sys/net/core/netdev_max_backlog", unix.F_OK) == nil
	h.probed = true
	return nil
}

func (h *Handle) ensureProbed() error {
	if h.probed {
		return nil
	}
	return inside(h.fd, h.probe)
}

func inside(ns netns.NsHandle, f func() error) error {
	return visit(func() error { return setns(ns) }, f)
}

// ID enters the namespace to identify it.
func (h *Handle) ID() (ID, error) {
	if err := h.ensureProbed(); err != nil {
		return ID{}, err
	}
	id := ID{Inode: h.stat.Ino, Cookie: h.cookie}
	if id.Cookie == 0 {
		// The inode is made on first open and lives as long as a mount of it.
		id.Ctime = h.stat.Ctim.Nano()
	}
	return id, nil
}

// Identity adds the boot to ID.
func (h *Handle) Identity() (Identity, error) {
	boot, err := sys.BootID()
	if err != nil {
		return Identity{}, err
	}
	id, err := h.ID()
	return Identity{boot, id.Inode, id.Cookie, id.Ctime}, err
}

// isHost reports whether h is home, the process's, PID 1's or the initial namespace.
func (h *Handle) isHost(home *unix.Stat_t) (bool, error) {
	var st unix.Stat_t
	if err := unix.Stat(processNS, &st); err != nil {
		return false, pathError("stat", processNS, err)
	}
	if h.is(home) || h.is(&st) || unix.Stat("/proc/1/ns/net", &st) == nil && h.is(&st) {
		return true, nil
	}
	err := h.ensureProbed()
	return h.initial, err
}

// CheckConnectable refuses to change the network of the calling thread or of the
// host, and refuses a caller without the privilege to change any.
func (h *Handle) CheckConnectable() error {
	if err := CheckPrivilege(); err != nil {
		return fmt.Errorf("%w (CAP_SYS_ADMIN and CAP_NET_ADMIN are needed)", err)
	}
	var home unix.Stat_t
	if err := unix.Stat(threadNS, &home); err != nil {
		return pathError("stat", threadNS, err)
	}
	isHost, err := h.isHost(&home)
	if isHost {
		return errs.Invalidf("it is the caller's or the host's own namespace")
	}
	return err
}
