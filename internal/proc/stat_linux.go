package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
)

var ownProc atomic.Bool // /proc is known to be of the caller's PID namespace

// BootID returns the kernel's name for this boot. It fails if /proc belongs to
// another PID namespace, where every PID would mean a different process.
func BootID() (string, error) {
	if !ownProc.Load() {
		self, err := os.Readlink("/proc/self")
		if err != nil {
			return "", err
		}
		if self != strconv.Itoa(os.Getpid()) {
			return "", errors.New("/proc is mounted for another PID namespace")
		}
		ownProc.Store(true)
	}
	return sys.BootID()
}

// ReadFile appends a file of /proc to buf, with fewer system calls than
// os.ReadFile. If the file's process has been reaped, the error is ErrGone.
func ReadFile(path string, buf []byte) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, pathError("open", path, err)
	}
	defer unix.Close(fd)
	for {
		buf = slices.Grow(buf, 128)
		n, err := unix.Read(fd, buf[len(buf):cap(buf)])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, pathError("read", path, err)
		case n == 0:
			return buf, nil
		default:
			buf = buf[:len(buf)+n]
		}
	}
}

func pathError(op, path string, err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) {
		err = ErrGone
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

func dir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// ReadStat describes whichever process or thread has the PID now. If it cannot, the
// error may be ErrGone or ErrHidden.
func ReadStat(pid int) (Stat, error) {
	data, err := readOf(pid, "stat", make([]byte, 0, 512))
	if err != nil {
		return Stat{}, err
	}
	return ParseStat(data)
}

// Stat describes the process, which may be a zombie, or returns ErrGone.
func (id ID) Stat() (Stat, error) {
	boot, err := BootID()
	if err != nil {
		return Stat{}, err
	}
	if id.Boot != boot {
		return Stat{}, fmt.Errorf("process %d is from another boot: %w", id.PID, ErrGone)
	}
	s, err := ReadStat(id.PID)
	if err == nil && s.Start != id.Start {
		return Stat{}, fmt.Errorf("PID %d was reused: %w", id.PID, ErrGone)
	}
	return s, err
}

// Doomed reports whether the process has been sent SIGKILL, or is gone. The
// signal shows as pending from when it is sent until the process is reaped.
func Doomed(pid int) (bool, error) {
	data, err := readOf(pid, "status", make([]byte, 0, 2048))
	if errors.Is(err, ErrGone) {
		return true, nil
	}
	mask := sys.StatusField(data, "ShdPnd")
	low, _ := strconv.ParseUint(mask[max(0, len(mask)-8):], 16, 32) // 0 if unreadable
	return low&(1<<(unix.SIGKILL-1)) != 0, err
}

// ID returns the identity of a process that was read during this boot.
func (s Stat) ID() ID {
	boot, _ := BootID() // without it the ID matches nothing, and using it gives the error
	return ID{Boot: boot, PID: s.PID, Start: s.Start}
}

// PIDs lists every process in /proc.
func PIDs() ([]int, error) { return numbers("/proc") }

// Threads lists the threads of a process.
func Threads(pid int) ([]int, error) { return numbers(dir(pid) + "/task") }

// numbers lists the entries of a directory whose names are numbers.
func numbers(path string) ([]int, error) {
	// os.Open would start the poller, which a helper does without.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, pathError("open", path, err)
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return nil, pathError("list", path, errors.Unwrap(err))
	}
	var list []int
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil {
			list = append(list, number)
		}
	}
	return list, nil
}

// Descriptors lists the caller's open descriptors. One of them, which served
// to read the list, is closed again.
func Descriptors() ([]int, error) { return numbers("/proc/self/fd") }
