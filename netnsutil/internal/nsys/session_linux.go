package nsys

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

type session struct {
	dir, recordDir string
	boot           string
	home           int // the calling thread's namespace
	census         census
}

// Begin starts an operation on the real kernel.
func Begin(dir, recordDir string) (Session, error) {
	if err := CheckPrivilege(); err != nil {
		return nil, err
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	home, err := openNS(threadNS)
	if err != nil {
		return nil, pathError("open", threadNS, err)
	}
	return &session{dir: dir, recordDir: recordDir, boot: strings.TrimSpace(string(boot)), home: home}, nil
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

func (s *session) Close() { closeFD(s.home) }

func (s *session) Boot() string { return s.boot }

func (s *session) Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}

func (s *session) Names() ([]string, error) {
	var all []string
	for _, dir := range []string{s.dir, s.recordDir} {
		names, err := readNames(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		all = append(all, names...)
	}
	return all, nil
}

func readNames(dir string) ([]string, error) {
	return readNamesAt(unix.AT_FDCWD, dir)
}

func readNamesAt(at int, dir string) ([]string, error) {
	fd, err := unix.Openat(at, dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, pathError("open", dir, err)
	}
	defer closeFD(fd)
	var names []string
	var buf [8192]byte
	for {
		n, err := unix.ReadDirent(fd, buf[:])
		if n <= 0 {
			return names, pathError("read", dir, err)
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
}

func (s *session) New() (Namespace, error) {
	ns := &namespace{session: s, fd: -1}
	err := visit(func() error {
		err := unix.Unshare(unix.CLONE_NEWNET)
		if errors.Is(err, unix.ENOSPC) {
			return fmt.Errorf("unshare: the limit user.max_net_namespaces is reached: %w", err)
		}
		return os.NewSyscallError("unshare", err)
	}, func() (err error) {
		if ns.fd, err = openNS(threadNS); err != nil {
			return pathError("open", threadNS, err)
		}
		if err := unix.Fstat(ns.fd, &ns.stat); err != nil {
			return pathError("stat", threadNS, err)
		}
		if err := ns.probe(); err != nil {
			return err
		}
		return LoopbackUp()
	})
	if err != nil {
		if ns.fd >= 0 {
			ns.Close()
		}
		return nil, err
	}
	return ns, nil
}
