package nsys

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A namespace holds a descriptor, so its inode number is its own until Close.
type namespace struct {
	session *session
	fd      int
	stat    unix.Stat_t

	probed  bool // the fields below are set
	cookie  uint64
	initial bool
}

func (n *namespace) Close() { closeFD(n.fd) }

func (n *namespace) is(st *unix.Stat_t) bool { return st.Dev == n.stat.Dev && st.Ino == n.stat.Ino }

// probe learns what shows only from inside, where it must be called.
func (n *namespace) probe() error {
	sock, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer closeFD(sock)
	n.cookie, err = unix.GetsockoptUint64(sock, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil && !errors.Is(err, unix.ENOPROTOOPT) {
		return os.NewSyscallError("getsockopt", err)
	}
	// Only the kernel's initial namespace has this setting. That identifies it
	// even when PID 1 is a container's, or may not be inspected.
	n.initial = unix.Access("/proc/sys/net/core/netdev_max_backlog", unix.F_OK) == nil
	n.probed = true
	return nil
}

func (n *namespace) ensureProbed() error {
	if n.probed {
		return nil
	}
	return visit(n.enterAsProbe, n.probe)
}

// enterAsProbe names the thread first, so that no scan takes it for an occupant.
func (n *namespace) enterAsProbe() error {
	name := []byte(probeName + "\x00")
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0); errno != 0 {
		return os.NewSyscallError("prctl", errno)
	}
	return os.NewSyscallError("setns", unix.Setns(n.fd, unix.CLONE_NEWNET))
}

func (n *namespace) ID() (ID, error) {
	if err := n.ensureProbed(); err != nil {
		return ID{}, err
	}
	id := ID{Inode: n.stat.Ino, Cookie: n.cookie}
	if id.Cookie == 0 {
		// The inode is made on first open and lives as long as a mount of it.
		id.Ctime = n.stat.Ctim.Nano()
	}
	return id, nil
}

func (n *namespace) Vital() (bool, error) {
	var st unix.Stat_t
	if err := unix.Fstat(n.session.home, &st); err != nil {
		return false, pathError("stat", threadNS, err)
	}
	if n.is(&st) {
		return true, nil
	}
	if err := unix.Stat(processNS, &st); err != nil {
		return false, pathError("stat", processNS, err)
	}
	if n.is(&st) || unix.Stat("/proc/1/ns/net", &st) == nil && n.is(&st) {
		return true, nil
	}
	err := n.ensureProbed()
	return n.initial, err
}

func (n *namespace) Aliased() (bool, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return false, fmt.Errorf("read mount table: %w", err)
	}
	byID := make(map[int]*mountinfo.Info, len(mounts))
	for _, m := range mounts {
		byID[m.ID] = m
	}
	// Propagation shows one name at several paths, so count the files beneath.
	type file struct {
		major, minor int
		path         string
	}
	files := map[file]bool{}
	root := nsLink(n.stat.Ino)
	for _, m := range mounts {
		if m.FSType != "nsfs" || m.Root != root {
			continue
		}
		switch parent := byID[m.Parent]; {
		case parent == nil:
			files[file{path: m.Mountpoint}] = true
		case parent.Root != root:
			within := path.Join(parent.Root, strings.TrimPrefix(m.Mountpoint, parent.Mountpoint))
			files[file{parent.Major, parent.Minor, within}] = true
		}
	}
	return len(files) > 1, nil
}

// nsLink is how the kernel spells a namespace in /proc.
func nsLink(inode uint64) string { return fmt.Sprintf("net:[%d]", inode) }
