package helper

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/taskstate"
)

// become turns the helper into the program. It returns only on failure.
func become(c conn, p *Program, files Files, parent int) error {
	last, err := newFinale(p, files.Join)
	if err != nil {
		return err
	}
	if err := prepare(p, files); err != nil {
		return err
	}
	pending, err := p.Confine.BeforeUser()
	if err != nil {
		return Fail(StepSandbox, err)
	}
	if err := changeUser(p.User); err != nil {
		return Fail(StepUser, err)
	}
	if err := pending.AfterUser(); err != nil {
		return Fail(StepSandbox, err)
	}
	if err := last.settleCapabilities(p); err != nil {
		return Fail(StepUser, err)
	}
	if p.Dir != "" {
		if err := os.Chdir(p.Dir); err != nil {
			return Fail(StepDir, err)
		}
	}
	if p.DieWithParent { // only now, since a change of user clears it
		if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
			return os.NewSyscallError("prctl", err)
		}
		if os.Getppid() != parent {
			return errors.New("the caller has died")
		}
	}
	if err := c.send(reply{}, 0, nil); err != nil {
		return err
	}
	last.run()
	return errors.New("unreachable")
}

// prepare does what needs the helper's own privileges.
func prepare(p *Program, files Files) error {
	if p.OOMScoreAdj != nil {
		if err := setScore(*p.OOMScoreAdj); err != nil {
			return Fail(StepScore, fmt.Errorf("to %d: %w", *p.OOMScoreAdj, err))
		}
	}
	if files.NetNS != 0 {
		if err := unix.Setns(files.NetNS, unix.CLONE_NEWNET); err != nil {
			return Fail(StepNetNS, os.NewSyscallError("setns", err))
		}
	}
	if err := setStdio(files.Stdio, p.Terminal); err != nil {
		return Fail(StepStdio, err)
	}
	if err := resetSignals(); err != nil {
		return Fail(StepSignals, err)
	}
	return Fail(StepRlimits, raiseLimits(p.Rlimits))
}

func setScore(score int) error {
	fd, err := unix.Open("/proc/self/oom_score_adj", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(strconv.Itoa(score)))
	return err
}

// setStdio also sees to it that no other descriptor outlives execve.
func setStdio(stdio [3]int, terminal bool) error {
	for to, from := range stdio {
		if err := unix.Dup3(from, to, 0); err != nil {
			return os.NewSyscallError("dup3", err)
		}
	}
	if terminal {
		if err := unix.IoctlSetInt(0, unix.TIOCSCTTY, 0); err != nil {
			return fmt.Errorf("take the terminal: %w", err)
		}
	}
	if unix.CloseRange(3, math.MaxInt32, unix.CLOSE_RANGE_CLOEXEC) == nil {
		return nil
	}
	fds, err := proc.Descriptors() // before Linux 5.11
	for _, fd := range fds {
		if fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	return err
}

// zeros serves as an empty signal set, and as a struct sigaction that asks for
// the default action, whatever their layout.
var zeros [8]uint64

// signalCount is the size of the kernel's signal set, in bits.
func signalCount() uintptr {
	if strings.HasPrefix(runtime.GOARCH, "mips") {
		return 128
	}
	return 64
}

// resetSignals undoes what execve would keep: ignored and blocked signals.
func resetSignals() error {
	for sig := uintptr(1); sig <= signalCount(); sig++ {
		if sig == uintptr(unix.SIGKILL) || sig == uintptr(unix.SIGSTOP) {
			continue
		}
		if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&zeros)), 0, signalCount()/8, 0, 0); errno != 0 {
			return os.NewSyscallError("rt_sigaction", errno)
		}
	}
	return os.NewSyscallError("rt_sigprocmask", unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil))
}

// changeUser changes this thread alone; execve ends the others.
func changeUser(u *taskstate.User) error {
	if u == nil {
		return nil
	}
	// A thread may not move its process to a cpuset if another is permitted more
	// than it, so the permitted set stays until the finale has joined.
	_ = unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0) // if this matters, joining fails
	if _, _, errno := unix.RawSyscall(sysSetgroups, uintptr(len(u.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(u.Groups))), 0); errno != 0 {
		return fmt.Errorf("set groups %v: %w", u.Groups, errno)
	}
	if _, _, errno := unix.RawSyscall(sysSetresgid, uintptr(u.GID), uintptr(u.GID), uintptr(u.GID)); errno != 0 {
		return fmt.Errorf("set group %d: %w", u.GID, errno)
	}
	if _, _, errno := unix.RawSyscall(sysSetresuid, uintptr(u.UID), uintptr(u.UID), uintptr(u.UID)); errno != 0 {
		return fmt.Errorf("set user %d: %w", u.UID, errno)
	}
	return nil
}

// A finale is the system calls after which the Go runtime may be unable to get
// a thread or memory, so all that they need is made beforehand.
type finale struct {
	calls []finalCall
	caps  *capabilities // what the task is left with, after joining
}

// capabilities holds the arguments of capset.
type capabilities struct {
	header unix.CapUserHeader
	data   [2]unix.CapUserData
}

type finalCall struct {
	number, a1, a2, a3 uintptr
	keep               any    // what the arguments point to
	failure            []byte // a frame that lacks only the errno
}

func newFinale(p *Program, join []int) (*finale, error) {
	f := new(finale)
	add := func(step, text string, call finalCall) {
		call.failure, _ = frame(reply{Step: step, Text: text}, 0) // strings always encode
		f.calls = append(f.calls, call)
	}
	for _, l := range p.Rlimits {
		resource, ok := resources[l.Resource]
		if !ok {
			return nil, Fail(StepRlimits, fmt.Errorf("unknown resource %q", l.Resource))
		}
		limit := &unix.Rlimit{Cur: l.Soft, Max: l.Hard}
		add(StepRlimits, l.Resource, finalCall{number: unix.SYS_PRLIMIT64, a2: uintptr(resource), a3: uintptr(unsafe.Pointer(limit)), keep: limit})
	}
	self := &[1]byte{'0'}
	for _, fd := range join {
		add(StepCgroup, "join", finalCall{number: unix.SYS_WRITE, a1: uintptr(fd), a2: uintptr(unsafe.Pointer(self)), a3: 1, keep: self})
	}
	if p.User != nil && p.User.UID != 0 || p.Confine != nil && p.Confine.LimitCaps {
		c := &capabilities{header: unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}}
		f.caps = c
		add(StepUser, "drop capabilities", finalCall{number: unix.SYS_CAPSET, a1: uintptr(unsafe.Pointer(&c.header)), a2: uintptr(unsafe.Pointer(&c.data)), keep: c})
	}
	e, err := newExecArgs(p)
	if err != nil {
		return nil, err
	}
	args := e.args()
	add(StepExec, p.Path, finalCall{number: unix.SYS_EXECVE, a1: args[0], a2: args[1], a3: args[2], keep: e})
	return f, nil
}

// settleCapabilities leaves the user those that a sandbox chose, or else none.
// Under no_new_privs the permitted set is all that limits file capabilities.
func (f *finale) settleCapabilities(p *Program) error {
	if f.caps == nil || p.Confine == nil || !p.Confine.LimitCaps {
		return nil
	}
	err := unix.Capget(&f.caps.header, &f.caps.data[0])
	for i := range f.caps.data {
		f.caps.data[i].Permitted = f.caps.data[i].Effective
	}
	return os.NewSyscallError("capget", err)
}

// run does not return. Being nosplit, it cannot be asked to yield either, which
// on a locked thread would need another thread.
//
//go:nosplit
//go:norace
func (f *finale) run() {
	for i := range f.calls {
		c := &f.calls[i]
		errno := syscall.EINTR
		for errno == syscall.EINTR {
			_, _, errno = syscall.RawSyscall6(c.number, c.a1, c.a2, c.a3, 0, 0, 0)
		}
		if errno != 0 {
			c.failure[errnoOffset], c.failure[errnoOffset+1] = byte(errno), byte(errno>>8)
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, socketFD, uintptr(unsafe.Pointer(&c.failure[0])), uintptr(len(c.failure)), 0, 0, 0)
			_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, exitFailed, 0, 0, 0, 0, 0)
		}
	}
}

// execArgs holds the arguments of execve.
type execArgs struct {
	path      *byte
	argv, env []*byte
}

func newExecArgs(p *Program) (*execArgs, error) {
	path, err1 := syscall.BytePtrFromString(p.Path)
	argv, err2 := syscall.SlicePtrFromStrings(p.Argv)
	env, err3 := syscall.SlicePtrFromStrings(p.Env)
	if errors.Join(err1, err2, err3) != nil {
		return nil, Fail(StepSpec, fmt.Errorf("a string holds a NUL: %w", fs.ErrInvalid))
	}
	return &execArgs{path, argv, env}, nil
}

// args stays valid while e is reachable from the heap.
func (e *execArgs) args() [4]uintptr {
	return [4]uintptr{uintptr(unsafe.Pointer(e.path)), uintptr(unsafe.Pointer(&e.argv[0])), uintptr(unsafe.Pointer(&e.env[0]))}
}
