package cgfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/containerd/cgroups/v3"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
)

// kernel is the FS of the running kernel.
type kernel struct{}

func (kernel) BootID() (string, error) { return bootID() }

func bootID() (string, error) { return sys.BootID() }

// attachKernel binds a stored hierarchy to the kernel, if its mount still shows
// the same cgroup.
func attachKernel(h *Hierarchy) error {
	h.FS = kernel{}
	var st unix.Statfs_t
	if err := unix.Statfs(h.Mount, &st); err != nil {
		return Unavailablef("cgroup mount %s: %v", Short(h.Mount), err) // not wrapped: it must not read as "the cgroup does not exist"
	}
	if h.V2 && st.Type != unix.CGROUP2_SUPER_MAGIC || !h.V2 && st.Type != unix.CGROUP_SUPER_MAGIC {
		return Unavailablef("%s is not the cgroup file system that it was", h.Mount)
	}
	_, err := Node{Hierarchy: h, Path: "/", ID: h.RootID}.stat()
	if errors.Is(err, ErrGone) {
		return Unavailablef("%s shows another cgroup than it did", h.Mount)
	}
	return err
}

func (kernel) OpenDir(path string) (Dir, error) { return openDir(unix.AT_FDCWD, path, path) }

func (kernel) Stat(path string) (Info, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return Info{}, err
	} else if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		return Info{}, unix.ENOTDIR
	}
	info := infoOf(&st)
	info.HasChildren = hasChildren(&st)
	return info, nil
}

func (kernel) Rmdir(path string) error { return unix.Rmdir(path) }

func (kernel) Self() (map[string]string, string, error) { return readMembership("self") }

func (kernel) CgroupsOf(pid int) (map[string]string, string, error) {
	if pid == os.Getpid() {
		return readMembership("self")
	}
	return readMembership(strconv.Itoa(pid))
}

func readMembership(process string) (v1 map[string]string, v2 string, err error) {
	data, err := os.ReadFile("/proc/" + process + "/cgroup")
	if err != nil {
		return nil, "", err
	}
	return parseMembership(string(data))
}

func parseMembership(text string) (v1 map[string]string, v2 string, err error) {
	// The parser drops one carriage return from a line's end, and a name may end in one.
	return cgroups.ParseCgroupFromReaderUnified(strings.NewReader(strings.ReplaceAll(text, "\n", "\r\n")))
}

// Halted goes by the thread's state, since the freezer wakes every thread that it can, and
// then puts it into an interruptible sleep. One that runs, or sleeps uninterruptibly, has yet
// to get there. The exception is a parent in vfork, which the kernel counts as frozen.
func (kernel) Halted(tid int) (bool, error) {
	dir := "/proc/" + strconv.Itoa(tid)
	status, err := os.ReadFile(dir + "/status") // unlike stat, it does not wait for an exec
	state := sys.StatusField(status, "State")
	halted := !strings.HasPrefix(state, "R")
	if strings.HasPrefix(state, "D") {
		var function []byte
		function, err = os.ReadFile(dir + "/wchan")
		halted = bytes.Contains(function, []byte("clone")) || bytes.Contains(function, []byte("fork"))
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) || errors.Is(err, fs.ErrPermission) {
		return true, nil // it has ended, or only its cgroup can tell
	}
	return halted, err
}

func (kernel) JoinedByChild(nodes []Node) []Node { return nodes }

func (kernel) Started(int, []Node) error { return nil }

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
	pid, err := strconv.Atoi(sys.StatusField(status, "Tgid"))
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

// descriptorsFree reports whether StepDescriptors more can be opened beside h.
func descriptorsFree(h *Handle) bool {
	d, ok := h.Raw.(*kernelDir)
	for i := 0; ok && i < StepDescriptors; i++ {
		fd, err := unix.FcntlInt(uintptr(d.dirfd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return false
		}
		defer unix.Close(fd)
	}
	return true
}
