package launch

import (
	"errors"
	"math"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/pid1"
	"github.com/corral/corral/procs/internal/vfork"
)

const (
	stepFork = "enter PID namespace"
	stepInit = "start init"
)

// A process cannot enter a PID namespace; only its children do. So the first child
// forks the init, then the task, both as children of its own parent, and exits. The
// task's status thus goes straight to whoever waits for it, and the init stays out of
// the task's cgroup. All later steps are the task's.
var forkStep = step{name: stepFork, calls: (*Program).fork}

var (
	// The init finds the namespace's processes through the task's /proc.
	handOverProcStep = step{name: stepInit, calls: (*Program).handOverProc}

	// Until the init is up, a task of its user could end it with a signal, and any task
	// could read the host's mounts under /proc/1. And if it fails, the start must.
	awaitInitStep = step{name: stepInit, calls: (*Program).awaitInit}
)

func (p *Program) hasPIDNS() bool { return p.isolation() != nil && p.isolation().PID }

func (p *Program) hasInit() bool { return p.hasPIDNS() && p.Namespaces.Joined == nil && p.task == 0 }

func (p *Program) fork(s *script) error {
	if !p.hasPIDNS() {
		return nil
	}
	if p.hasInit() {
		if err := p.forkInit(s); err != nil {
			return err
		}
	}
	s.step = stepFork
	fork := s.call("fork the task", unix.SYS_CLONE3, at(&s.forks.task), unsafe.Sizeof(vfork.Args{})).explain(func(errno unix.Errno) error {
		if s.inCgroup { // joining by a write may work, and says why if it does not
			return errors.Join(errNoClone, errno)
		}
		return errno
	})
	task := s.jump()
	fork.ifPositiveSkipToHere()
	s.call("exit", unix.SYS_EXIT_GROUP, 0)
	task.onErrorSkipToHere()
	s.firstOfTask = len(s.calls)
	return nil
}

func (p *Program) forkInit(s *script) error {
	s.step = stepInit
	// The task has the first end, and the init the second.
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	s.own.Floor = max(p.Files.floor(), pid1.Socket+1)
	task, err := s.own.Take(pair[0])
	init, initErr := s.own.Take(pair[1])
	if err != nil || initErr != nil {
		return errors.Join(err, initErr)
	}
	s.toInit = s.own.number(task)
	argv, _ := syscall.SlicePtrFromStrings([]string{"corral-init"}) // neither holds a NUL
	env, _ := syscall.SlicePtrFromStrings(append(helperEnv(""), pid1.Marker+"=1"))

	fork := s.call("fork", unix.SYS_CLONE3, at(&s.forks.init), unsafe.Sizeof(vfork.Args{}))
	kept := s.own.number(init)
	if p.InitFile != 0 {
		kept = max(kept, p.Files.number(p.InitFile))
	}
	s.call("close_range", unix.SYS_CLOSE_RANGE, kept+1, uintptr(math.MaxUint32), unix.CLOSE_RANGE_UNSHARE).explain(explainCloseRange)
	s.call("close_range", unix.SYS_CLOSE_RANGE, 0, kept, unix.CLOSE_RANGE_CLOEXEC).explain(explainSetattr)
	s.call("dup3", unix.SYS_DUP3, s.own.number(init), pid1.Socket, 0) // the runtime opens /dev/null for 0 to 2
	if s.socket == 0 {
		s.call("setsid", unix.SYS_SETSID) // a helper's stays in its group until the caller knows of it
	}
	if p.Namespaces.Unprivileged {
		setCapabilities(s, 1<<unix.CAP_SYS_CHROOT, 1<<unix.CAP_SYS_CHROOT) // or execve would take it
	}
	s.call("chdir /", unix.SYS_CHDIR, "/")
	if p.InitFile != 0 {
		s.call("exec", unix.SYS_EXECVEAT, p.InitFile, "", at(&argv[0]), at(&env[0]), unix.AT_EMPTY_PATH)
	} else {
		s.call("exec", unix.SYS_EXECVE, SelfExe, at(&argv[0]), at(&env[0]))
	}
	fork.ifPositiveSkipToHere()
	// Only the init may hold its end, or the task would not see it end. The intermediate child
	// shares this process's descriptors.
	closed := s.call("close", unix.SYS_CLOSE, s.own.number(init))
	s.afterRun = func() {
		if closed.raw().Begun {
			s.own.Numbers[init-1] = -1
		}
	}
	return nil
}

func (p *Program) handOverProc(s *script) error {
	if !p.hasInit() {
		return nil
	}
	rights := unix.UnixRights(0)
	message := &unix.Msghdr{Iov: &unix.Iovec{Base: new(byte), Len: 1}, Iovlen: 1, Control: &rights[0]}
	message.SetControllen(len(rights))
	s.call("dup", unix.SYS_FCNTL, s.proc, unix.F_DUPFD_CLOEXEC, 0).into((*int32)(unsafe.Pointer(&rights[unix.CmsgLen(0)])))
	s.call("hand it /proc", unix.SYS_SENDMSG, s.toInit, at(message), unix.MSG_NOSIGNAL).explain(func(unix.Errno) error { return errInitEnded })
	return nil
}

func (p *Program) awaitInit(s *script) error {
	if p.hasInit() {
		read := s.call("wait for it", unix.SYS_READ, s.toInit, at(new(byte)), 1).tolerate(unix.ECONNRESET)
		s.fail("wait for it", func() error { return errInitEnded })
		read.ifPositiveSkipToHere()
	}
	return nil
}

var errInitEnded = errors.New("it has ended, as when a pids limit or RLIMIT_NPROC leaves a Go program too few threads")
