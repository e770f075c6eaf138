package nsys

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
)

type session struct {
	dir, recordDir string
	boot           string
	home           netns.NsHandle // the calling thread's namespace
	scanner        scanner
}

// Begin starts an operation on the real kernel.
func Begin(dir, recordDir string) (Session, error) {
	if err := CheckPrivilege(); err != nil {
		return nil, err
	}
	boot, err := sys.BootID()
	if err != nil {
		return nil, err
	}
	home, err := openNS(threadNS)
	if err != nil {
		return nil, pathError("open", threadNS, err)
	}
	return &session{dir: dir, recordDir: recordDir, boot: boot, home: home}, nil
}

// CheckPrivilege refuses early, before a directory has been made in vain.
func CheckPrivilege() error {
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	if sets[0].Effective&needed != needed {
		return unix.EPERM
	}
	return nil
}

func (s *session) Close() { s.home.Close() }

func (s *session) Boot() string { return s.boot }

func (s *session) Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}

func (s *session) Names() ([]string, error) {
	var all []string
	for _, dir := range []string{s.dir, s.recordDir} {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			all = append(all, entry.Name())
		}
	}
	return all, nil
}

func (s *session) New() (Namespace, error) {
	var h *Handle
	err := visit(unshare, func() (err error) {
		if h, err = OpenHandle(threadNS); err != nil {
			return pathError("open", threadNS, err)
		}
		if err = h.probe(); err == nil {
			err = LoopbackUp()
		}
		if err != nil {
			h.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &namespace{h, s}, nil
}

// unshare moves the thread to a new namespace. netns.New would then look for it
// under getpid's number, which is another process if /proc is of another PID namespace.
func unshare() error {
	err := unix.Unshare(unix.CLONE_NEWNET)
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("unshare: the limit user.max_net_namespaces is reached: %w", err)
	}
	return os.NewSyscallError("unshare", err)
}
