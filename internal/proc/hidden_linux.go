package proc

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// ErrHidden says that a process exists, but that /proc does not show it to the caller. With
// hidepid, that is any process that the caller may not trace: another user's, or its own
// user's that runs a setuid or an unreadable program. Signals and pidfds still reach it.
var ErrHidden = errs.Mark(errors.New("/proc hides it from this user, as under hidepid= or systemd's ProtectProc="), fs.ErrPermission)

// readOf reads one of a process's files, and tells a hidden process from one that is gone.
func readOf(pid int, file string, buf []byte) ([]byte, error) {
	path := dir(pid) + "/" + file
	data, err := ReadFile(path, buf)
	if !unseen(err) {
		return data, err
	}
	if _, err := unix.Getsid(pid); pid <= 0 || errors.Is(err, unix.ESRCH) {
		return nil, pathError("open", path, unix.ESRCH)
	}
	// The PID may have passed to a new process just now, which may have ended as well.
	if data, err = ReadFile(path, buf); !unseen(err) {
		return data, err
	}
	if _, err := unix.Getsid(pid); errors.Is(err, unix.ESRCH) {
		return nil, pathError("open", path, err)
	}
	return nil, hiddenError(pid)
}

func hiddenError(pid int) error { return fmt.Errorf("process %d: %w", pid, ErrHidden) }

// Describe is ReadStat, but gives what little is known of a hidden process.
func Describe(pid int) (Stat, error) {
	s, err := ReadStat(pid)
	if errors.Is(err, ErrHidden) {
		s, err = Stat{PID: pid, Hidden: true}, nil
		s.Session, _ = unix.Getsid(pid) // -1 is no session's or group's number
		s.Group, _ = unix.Getpgid(pid)
	}
	return s, err
}

// Visible returns ErrHidden if any of the processes is hidden.
func Visible(list []Stat) error {
	if i := slices.IndexFunc(list, func(s Stat) bool { return s.Hidden }); i >= 0 {
		return hiddenError(list[i].PID)
	}
	return nil
}

// OpenHiddenChild opens a hidden process that is a child of parent. The caller must have
// reason to know that such a child can only be id.
func OpenHiddenChild(parent, id ID) (*FD, error) {
	fd, err := pidfdOpen(id.PID)
	if err != nil {
		return nil, err
	}
	if err = checkChild(parent, id.PID); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return NewFD(fd, id), nil
}

// checkChild returns ErrGone unless pid is a child of parent.
func checkChild(parent ID, pid int) error {
	s, err := parent.Stat()
	if err != nil {
		return err
	}
	children, err := listedChildren(s)
	if err == nil && !slices.ContainsFunc(children, func(c Stat) bool { return c.PID == pid }) {
		err = fmt.Errorf("process %d: %w", pid, ErrGone)
	}
	return err
}

var mayHide atomic.Pointer[bool]

// MayHide reports whether /proc may hide the caller's own children from it. It says yes if
// it cannot tell.
func MayHide() bool {
	if known := mayHide.Load(); known != nil {
		return *known
	}
	hides, err := hidesFromCaller()
	if err == nil {
		mayHide.Store(&hides)
	}
	return hides || err != nil
}

func hidesFromCaller() (bool, error) {
	var caps [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]) == nil && caps[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0 {
		return false, nil
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != "/proc", false })
	if err != nil || len(mounts) == 0 {
		return false, err
	}
	options := map[string]string{"gid": "0"}
	for option := range strings.SplitSeq(mounts[len(mounts)-1].VFSOptions, ",") {
		name, value, _ := strings.Cut(option, "=")
		options[name] = value
	}
	exempt := options["gid"] == strconv.Itoa(os.Getegid()) && options["hidepid"] != "ptraceable"
	return options["hidepid"] != "" && !exempt, nil
}

// A prober lists the processes by trying PIDs, which finds hidden ones too. Trying all four
// million takes a second, so it tries those that it found last time, and those issued since.
type prober struct {
	found []int
	last  int // the last PID that had been issued
	forks int // and how many had been, in all namespaces
}

func (p *prober) list() ([]int, error) {
	limit, err := readNumber("/proc/sys/kernel/pid_max", "")
	if err != nil {
		return nil, err
	}
	visible, listErr := PIDs()
	last, lastErr := readNumber("/proc/sys/kernel/ns_last_pid", "")
	forks, forksErr := readNumber("/proc/stat", "\nprocesses ")
	if err = cmp.Or(listErr, lastErr, forksErr); sys.OutOfDescriptors(err) {
		return nil, err
	}
	const underWay = 1024 // a fork has its PID some time before it can be found
	from, to := max(p.last-underWay, 1), last
	issuedLater := func(pid int) bool { return pid > last && !slices.Contains(p.found, pid) }
	if err != nil || last < p.last || forks-p.forks > limit/2 || slices.ContainsFunc(visible, issuedLater) {
		from, to = 1, limit-1 // the numbers may have wrapped around
	}

	// Unlike kill, tgkill does not take a thread for a process.
	gone := func(pid int) bool { return unix.Tgkill(pid, pid, 0) == unix.ESRCH }
	found := slices.DeleteFunc(p.found, func(pid int) bool { return from <= pid && pid <= to || gone(pid) })
	for pid := from; pid <= to; pid++ {
		if !gone(pid) {
			found = append(found, pid)
		}
	}
	*p = prober{found, last, forks}
	return found, nil
}

// readNumber returns the number that follows label in a file.
func readNumber(path, label string) (int, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, text, _ := strings.Cut(string(data), label)
	text, _, _ = strings.Cut(text, "\n")
	return strconv.Atoi(text)
}

// isZombie reports whether the holder of a PID, hidden or not, is known to have exited.
func isZombie(pid int) bool {
	fd, err := pidfdOpen(pid)
	if err != nil {
		return errors.Is(err, ErrGone)
	}
	defer unix.Close(fd)
	return readable(uintptr(fd))
}
