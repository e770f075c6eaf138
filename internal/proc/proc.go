// Package proc names, inspects, signals and waits for single processes in a
// way that a reused PID cannot fool.
package proc

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
)

// ErrGone says that a process has ended, or that its PID now means another.
// It also matches [os.ErrProcessDone] and [syscall.ESRCH].
var ErrGone error = goneError{}

type goneError struct{}

func (goneError) Error() string        { return "process is gone" }
func (goneError) Is(target error) bool { return target == os.ErrProcessDone || target == syscall.ESRCH }

// An ID names one process for all time. Its JSON form is a stored format.
type ID struct {
	Boot  string `json:"boot_id"`
	PID   int    `json:"pid"`
	Start uint64 `json:"start_ticks"`
	// Inode is that of its pidfd, or 0 if unknown (before Linux 6.9). It tells
	// apart two holders of a PID that started within one tick.
	Inode uint64 `json:"pidfd_inode,omitempty"`
}

// SinceBoot returns when the process started.
func (id ID) SinceBoot() time.Duration { return time.Duration(id.Start) * tick }

// Stat is what the library uses of /proc/PID/stat.
type Stat struct {
	PID, Parent    int
	Group, Session int
	Name           string
	State          byte // as ps shows it: R, S, D, T, t, Z, X...
	Flags          uint32
	User, System   time.Duration
	Threads        int
	Start          uint64 // clock ticks since boot
	RSS            int64  // bytes

	// Hidden says that /proc does not show the process. Only its PID, group and session
	// are sure to be known.
	Hidden bool
}

const (
	flagExiting      = 0x4
	flagForkNoExec   = 0x40
	flagKernelThread = 0x200000

	tick = 10 * time.Millisecond // USER_HZ is 100 wherever Go runs Linux
)

// Alive reports whether any thread still runs. A leader that ended before its
// other threads shows as a zombie, although the process lives.
func (s Stat) Alive() bool { return s.State != 'Z' && s.State != 'X' || s.Threads > 1 }

// Exiting reports whether the leading thread has ended or is ending.
func (s Stat) Exiting() bool { return s.Flags&flagExiting != 0 }

// NeverExeced reports whether the process has not called execve since its fork.
func (s Stat) NeverExeced() bool { return s.Flags&flagForkNoExec != 0 }

// Kernel reports whether this is a kernel thread.
func (s Stat) Kernel() bool { return s.Flags&flagKernelThread != 0 }

// ParseStat parses the content of /proc/PID/stat.
func ParseStat(data []byte) (Stat, error) {
	// The name may hold any byte, but no later field holds a parenthesis.
	left, right := bytes.Index(data, []byte(" (")), bytes.LastIndexByte(data, ')')
	if left < 0 || right < left {
		return Stat{}, fmt.Errorf("parse process stat %.64q: no name", data)
	}
	var fields [25][]byte // numbered as in proc_pid_stat(5)
	fields[1] = data[:left]
	rest := bytes.TrimSpace(data[right+1:])
	for i := 3; i < len(fields); i++ {
		fields[i], rest, _ = bytes.Cut(rest, []byte(" "))
	}
	bad := 0
	number := func(i, bits int) uint64 {
		n, err := strconv.ParseUint(string(fields[i]), 10, bits)
		if err != nil {
			bad = i
		}
		return n
	}
	if len(fields[3]) != 1 {
		return Stat{}, fmt.Errorf("parse process stat %.64q: bad state", data)
	}
	s := Stat{
		PID:     int(number(1, 31)),
		Name:    string(data[left+2 : right]),
		State:   fields[3][0],
		Parent:  int(number(4, 31)),
		Flags:   uint32(number(9, 32)),
		User:    time.Duration(number(14, 39)) * tick,
		System:  time.Duration(number(15, 39)) * tick,
		Threads: int(number(20, 31)),
		Start:   number(22, 64),
		RSS:     int64(number(24, 44)) * int64(os.Getpagesize()),
	}
	if string(fields[6]) != "-1" { // as it reads while the process is being reaped
		s.Group, s.Session = int(number(5, 31)), int(number(6, 31))
	}
	if bad != 0 {
		return Stat{}, fmt.Errorf("parse process stat %.64q: bad field %d", data, bad)
	}
	return s, nil
}
