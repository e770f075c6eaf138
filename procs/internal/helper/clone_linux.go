package helper

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/children"
	"github.com/corral/corral/procs/internal/vfork"
)

// ErrNeedsHelper means that [Clone] ran nothing, and that a helper may succeed.
var ErrNeedsHelper = errors.New("cannot be started directly")

// Direct reports whether p asks for nothing that only a helper can do. The
// child of [Clone] shares the caller's memory, so it must keep the caller's
// user and OOM score.
func (p *Program) Direct() bool {
	return vfork.Supported && p.OOMScoreAdj == nil && p.User == nil && len(p.Rlimits) == 0 &&
		p.Confine == nil && !p.Terminal && !p.DieWithParent
}

// A script is what a direct child does, and all the memory that it and the
// kernel touch meanwhile.
type script struct {
	args     vfork.Args
	calls    []vfork.Call
	progress vfork.Progress
	pid      atomic.Int32 // the kernel sets these two before the child runs
	pidfd    atomic.Int32
	steps    map[uintptr]StepError // by Progress.Begun; Err holds the object
	exec     *execArgs
	dir      *byte
	self     byte // what is written to join a cgroup
	files    unix.Rlimit
}

// Clone starts a program for which Direct is true, in the v2 cgroup whose
// directory is cgroupFD unless that is negative, and in the v1 cgroups of
// files.Join. If ctx ends while the child is held up, as in a cgroup that has
// just been frozen, the child is killed; and rescue, if not nil, is called until
// it has died.
func Clone(ctx context.Context, p *Program, files Files, cgroupFD int, rescue func(pid int)) (*Child, error) {
	s, err := newScript(p, files, cgroupFD)
	if err != nil {
		return nil, err
	}
	pid, err := children.Fork(func() (int, error) { return s.run(ctx, rescue) })
	if err != nil {
		// The kernel lacks clone3, or a filter hides it. If it is the cgroup
		// that refuses, the helper will say so.
		return nil, ErrNeedsHelper
	}
	if int(s.progress.Begun) == len(s.calls) && s.progress.Errno == 0 {
		c := &Child{release: func() {}, ordered: true}
		if err := c.identify(pid, int(s.pidfd.Load())); err != nil {
			return nil, err
		}
		return c, nil
	}
	discard(pid, int(s.pidfd.Load()))
	if step, ok := s.steps[s.progress.Begun]; ok && s.progress.Errno != 0 {
		return nil, Fail(step.Step, fmt.Errorf("%w: %w", step.Err, syscall.Errno(s.progress.Errno)))
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// The kernel lacks a call, or killed the child at birth, as some do to
	// every clone into a cgroup whose cgroup.kill was ever written.
	return nil, ErrNeedsHelper
}

func newScript(p *Program, files Files, cgroupFD int) (s *script, err error) {
	s = &script{calls: make([]vfork.Call, 0, 96), steps: make(map[uintptr]StepError, 3)}
	s.args = vfork.Args{
		Flags:      unix.CLONE_VM | unix.CLONE_VFORK | unix.CLONE_CLEAR_SIGHAND | unix.CLONE_FILES | unix.CLONE_PIDFD | unix.CLONE_PARENT_SETTID,
		PidFD:      uint64(uintptr(unsafe.Pointer(&s.pidfd))),
		ParentTID:  uint64(uintptr(unsafe.Pointer(&s.pid))),
		ExitSignal: uint64(unix.SIGCHLD),
	}
	if cgroupFD >= 0 {
		s.args.Flags |= unix.CLONE_INTO_CGROUP
		s.args.Cgroup = uint64(cgroupFD)
	}
	if s.exec, err = newExecArgs(p); err != nil {
		return nil, err
	}

	// The child shares the table of descriptors at first, so that if it is born
	// frozen it keeps nobody's pipe or lock open.
	highest := max(files.Stdio[0], files.Stdio[1], files.Stdio[2], files.NetNS)
	for _, fd := range files.Join {
		highest = max(highest, fd)
	}
	s.add(unix.SYS_CLOSE_RANGE, uintptr(highest+1), math.MaxUint32, unix.CLOSE_RANGE_UNSHARE)
	if files.NetNS != 0 {
		s.add(unix.SYS_SETNS, uintptr(files.NetNS), unix.CLONE_NEWNET)
		s.name(StepNetNS, "setns")
	}
	for to, from := range files.Stdio {
		s.add(unix.SYS_DUP3, uintptr(from), uintptr(to))
	}
	// Only the files to join through stay, until execve.
	next := 3
	for _, fd := range slices.Sorted(slices.Values(files.Join)) {
		if next < fd {
			s.add(unix.SYS_CLOSE_RANGE, uintptr(next), uintptr(fd-1))
		}
		next = fd + 1
	}
	s.add(unix.SYS_CLOSE_RANGE, uintptr(next), math.MaxUint32)
	s.add(unix.SYS_SETSID)
	for sig := uintptr(1); sig <= signalCount(); sig++ {
		if sig != uintptr(unix.SIGKILL) && sig != uintptr(unix.SIGSTOP) {
			s.add(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&zeros)), 0, signalCount()/8)
		}
	}
	s.add(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&zeros)), 0, signalCount()/8)
	// As os/exec does, undo Go's raising of the limit, unless it changed since.
	soft, hard := vfork.FileLimit()
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &s.files) == nil && s.files == (unix.Rlimit{Cur: hard - 1, Max: hard}) {
		s.files.Cur = soft
		s.add(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&s.files)))
	}
	if p.Dir != "" {
		if s.dir, err = unix.BytePtrFromString(p.Dir); err != nil {
			return nil, Fail(StepDir, err)
		}
		s.add(unix.SYS_CHDIR, uintptr(unsafe.Pointer(s.dir)))
		s.name(StepDir, "chdir "+p.Dir)
	}
	s.self = '0'
	for _, fd := range files.Join {
		s.add(unix.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(&s.self)), 1)
		s.name(StepCgroup, "join")
	}
	s.calls = append(s.calls, vfork.Call{Number: unix.SYS_EXECVE, Args: s.exec.args()})
	s.name(StepExec, p.Path)
	return s, nil
}

func (s *script) add(number uintptr, args ...uintptr) {
	call := vfork.Call{Number: number}
	copy(call.Args[:], args)
	s.calls = append(s.calls, call)
}

// name makes a failure of the latest call final.
func (s *script) name(step, object string) {
	s.steps[uintptr(len(s.calls))] = StepError{step, errors.New(object)}
}

func (s *script) run(ctx context.Context, rescue func(pid int)) (int, error) {
	returned, watched := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(watched)
		for s.pid.Load() == 0 { // until then the pidfd may yet be withdrawn
			select {
			case <-returned:
				return
			case <-time.After(time.Millisecond):
			}
		}
		_ = unix.PidfdSendSignal(int(s.pidfd.Load()), unix.SIGKILL, nil, 0) // fails if it has ended
		for rescue != nil {
			select {
			case <-returned:
				return
			case <-time.After(10 * time.Millisecond):
				rescue(int(s.pid.Load())) // its PID is safe: nobody reaps it before run returns
			}
		}
	})
	pid, errno := vfork.Clone(&s.args, s.calls, &s.progress)
	runtime.KeepAlive(s)
	close(returned)
	if !stop() {
		<-watched
	}
	if errno != 0 {
		return 0, syscall.Errno(errno)
	}
	return pid, nil
}
