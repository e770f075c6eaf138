package cgfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
)

// kernel is the FS of the running kernel.
type kernel struct{}

func isKernel(fsys FS) bool { return fsys == kernel{} }

func bootID() (string, error) { return sys.BootID() }

// attachKernel binds a stored hierarchy to the kernel, if its mount still shows
// the same cgroup.
func attachKernel(h *Hierarchy) error {
	h.FS = kernel{}
	var st unix.Statfs_t
	if err := unix.Statfs(h.Mount, &st); err != nil {
		return Unavailablef("cgroup mount %s: %v", h.Mount, err) // not wrapped: it must not read as "the cgroup does not exist"
	}
	if h.V2 && st.Type != unix.CGROUP2_SUPER_MAGIC || !h.V2 && st.Type != unix.CGROUP_SUPER_MAGIC {
		return Unavailablef("%s is not the cgroup file system that it was", h.Mount)
	}
	err := Node{Hierarchy: h, Path: "/", ID: h.RootID}.Do(func(*Handle) error { return nil })
	if errors.Is(err, ErrGone) {
		return Unavailablef("%s shows another cgroup than it did", h.Mount)
	}
	return err
}

func (kernel) OpenDir(path string) (Dir, error) { return openDir(unix.AT_FDCWD, path, path) }

func (kernel) Self() (map[string]string, string, error) {
	data, err := os.ReadFile("/proc/self/cgroup")
	v1, v2 := parseMembership(string(data))
	return v1, v2, err
}

func (kernel) HasSwap() (bool, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return info.Totalswap > 0, os.NewSyscallError("sysinfo", err)
}

func (kernel) ProcessOf(tid int) (int, error) {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(tid) + "/status")
	if errors.Is(err, fs.ErrNotExist) {
		return 0, syscall.ESRCH
	} else if err != nil {
		return 0, err
	}
	_, rest, _ := bytes.Cut(status, []byte("\nTgid:\t"))
	line, _ := Cut(rest, '\n')
	pid, err := strconv.Atoi(string(line))
	if err == nil && pid <= 0 {
		err = syscall.ESRCH // it ended while we read
	}
	return pid, err
}

// pinned is a pidfd or, where the kernel has none, a bare PID.
type pinned struct{ pid, fd int }

func (kernel) Pin(pid int) (Process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	switch {
	case err == nil:
		return pinned{pid, fd}, nil
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EPERM): // before Linux 5.3, or filtered
		return pinned{pid, -1}, nil
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT): // reaped, or now a thread's ID
		return nil, unix.ESRCH
	}
	return nil, err
}

func (p pinned) Signal(sig syscall.Signal) error {
	if p.fd < 0 {
		return unix.Kill(p.pid, sig)
	}
	return unix.PidfdSendSignal(p.fd, sig, nil, 0)
}

func (p pinned) Close() {
	if p.fd >= 0 {
		unix.Close(p.fd)
	}
}

// BlockDevice returns the numbers of the block device at path.
func BlockDevice(path string) (major, minor uint32, err error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return 0, 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if st.Mode&unix.S_IFMT != unix.S_IFBLK {
		return 0, 0, fmt.Errorf("%s is not a block device", path)
	}
	dev := uint64(st.Rdev) //nolint:unconvert // narrower on some architectures
	return unix.Major(dev), unix.Minor(dev), nil
}

// fileLimit returns how many descriptors the caller may have open, or 0.
func fileLimit() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, 1<<20))
}
