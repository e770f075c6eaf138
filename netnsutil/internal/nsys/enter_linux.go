package nsys

import (
	"context"
	"errors"
	"os"
	"time"
	"unsafe"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/osthread"
	"github.com/corral/corral/internal/sys"
)

const (
	threadNS  = "/proc/thread-self/ns/net"
	processNS = "/proc/self/ns/net"
)

// Open opens the network namespace at path.
func Open(path string) (*os.File, error) {
	ns, err := openNS(path)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(ns), path), nil
}

func openNS(path string) (netns.NsHandle, error) {
	// Look first: merely opening a device or a FIFO has effects.
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return netns.None(), err
	}
	if fs.Type != unix.NSFS_MAGIC {
		return netns.None(), ErrNotNamespace
	}
	ns, err := netns.GetFromPath(path)
	if err != nil {
		return netns.None(), err
	}
	if kind, err := unix.IoctlRetInt(int(ns), unix.NS_GET_NSTYPE); err != nil || kind != unix.CLONE_NEWNET {
		ns.Close()
		return netns.None(), ErrNotNamespace
	}
	return ns, nil
}

// Do calls f inside the network namespace at path, on a thread that then ends.
// The thread is out of the namespace on return, so nobody takes it for an occupant.
func Do(path string, f func()) error {
	ns, err := openNS(path)
	if err != nil {
		return err
	}
	defer ns.Close()
	var stuck stuckThread
	defer stuck.await()
	osthread.Run(func() {
		if err = setns(ns); err != nil {
			return
		}
		defer func() {
			home, _ := netns.GetFromPath(processNS) // if this fails, so does leave
			stuck.leave(home)
			home.Close()
		}()
		f()
	})
	return err
}

// visitorName is the name that a thread has during a visit. Scans of /proc, in any
// process, do not count such a thread as an occupant.
const visitorName = "netnsutil-probe"

// visit calls enter, which changes the thread's network namespace, and then f,
// which must change nothing else about the thread. Unlike Do it reuses the thread.
func visit(enter, f func() error) (err error) {
	var stuck stuckThread
	defer stuck.await()
	osthread.Borrow(func() (restored bool) {
		var home netns.NsHandle
		if home, err = netns.GetFromPath(threadNS); err != nil {
			err = pathError("open", threadNS, err)
			return true
		}
		defer home.Close()
		var own, visitor [16]byte
		copy(visitor[:], visitorName)
		if err = prctlName(unix.PR_GET_NAME, &own); err == nil {
			err = prctlName(unix.PR_SET_NAME, &visitor)
		}
		if err != nil {
			return true
		}
		if err = enter(); err == nil {
			err = f()
			stuck.leave(home)
		}
		return stuck.tid == 0 && prctlName(unix.PR_SET_NAME, &own) == nil
	})
	return err
}

func prctlName(op uintptr, name *[16]byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, op, uintptr(unsafe.Pointer(name)), 0); errno != 0 {
		return os.NewSyscallError("prctl", errno)
	}
	return nil
}

func setns(ns netns.NsHandle) error { return os.NewSyscallError("setns", netns.Set(ns)) }

// A stuckThread is one that could not go back to its namespace, and has to end.
// That happens in a user namespace that does not own the process's network.
type stuckThread struct{ tid int }

// leave moves the calling thread to home, or notes that it is stuck.
func (s *stuckThread) leave(home netns.NsHandle) {
	if netns.Set(home) != nil {
		s.tid = unix.Gettid()
	}
}

// await waits for the thread, if any, to end. It gives up in time because a tracer
// can keep a dead thread listed.
func (s *stuckThread) await() {
	if s.tid != 0 {
		_, _ = sys.PollFor(context.Background(), 2*time.Second, func() (bool, error) {
			return unix.Tgkill(unix.Getpid(), s.tid, 0) != nil, nil
		})
	}
}

func closeFD(fd int) { _ = unix.Close(fd) }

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
