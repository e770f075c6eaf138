package reaper

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
)

// waitid returns the PID of a matching child that has exited, or 0. It never
// blocks.
func waitid(idType, id, flags int) (int, error) {
	// unix.Siginfo hides si_pid, the first member of a pointer-aligned union.
	var info struct {
		_   [3]int32
		_   [0]uintptr
		pid int32
		_   [128]byte
	}
	err := unix.Waitid(idType, id, (*unix.Siginfo)(unsafe.Pointer(&info)), unix.WEXITED|unix.WNOHANG|flags, nil)
	if err != nil && !errors.Is(err, unix.ECHILD) {
		return 0, os.NewSyscallError("waitid", err)
	}
	return int(info.pid), nil
}

// checkPidfd fails unless the kernel can wait on a pidfd.
func checkPidfd() error {
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(fd)
	if _, err = waitid(unix.P_PIDFD, fd, unix.WNOWAIT); errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("waiting on a pidfd needs Linux 5.4: %w", errors.ErrUnsupported)
	}
	return err
}

// searchZombies asks the kernel about each process in /proc, and returns the
// children that have exited. The "children" files would name fewer candidates,
// but are optional and skip entries while others are being reaped.
func searchZombies() ([]int, error) {
	self, err := namespacePIDs("self")
	if err != nil {
		return nil, err
	}
	depth := len(self) - 1 // how far our PID namespace is below that of /proc

	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	names, err := dir.Readdirnames(0)
	dir.Close()
	if err != nil {
		return nil, err
	}

	var zombies []int
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		if depth > 0 {
			// /proc is that of an outer namespace, so translate the PID. That of a process in a
			// sibling namespace is harmless: waitid answers only for our own children.
			ids, err := namespacePIDs(name)
			if sys.OutOfDescriptors(err) {
				return nil, err
			}
			if len(ids) <= depth || ids[depth] <= 0 {
				continue
			}
			pid = ids[depth]
		}
		if pid, err = waitid(unix.P_PID, pid, unix.WNOWAIT); err != nil {
			return nil, err
		} else if pid != 0 {
			zombies = append(zombies, pid)
		}
	}
	slices.Sort(zombies)
	return slices.Compact(zombies), nil
}

// namespacePIDs returns the PIDs of /proc/name, from the namespace of /proc
// inwards. A kernel without PID namespaces lists none.
func namespacePIDs(name string) ([]int, error) {
	path := "/proc/" + name + "/status"
	status, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	_, line, _ := strings.Cut(string(status), "\nNSpid:")
	line, _, _ = strings.Cut(line, "\n")
	var ids []int
	for field := range strings.FieldsSeq(line) {
		id, err := strconv.Atoi(field)
		if err != nil {
			return nil, fmt.Errorf("parse NSpid in %s: %w", path, err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}
