package launch

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/cbpf"
)

// seccompStep comes last before execStep, so that a filter need allow nothing but
// execve and exit_group for the start's own sake.
var seccompStep = step{StepSandbox, (*Program).checkFilter, (*Program).installFilter}

// filter returns nil if the program has no seccomp filter.
func (p *Program) filter() (cbpf.Program, error) {
	f := p.policy().Seccomp
	if f == nil {
		return nil, nil
	}
	program, err := (*cbpf.Filter)(f).Program()
	if err != nil { // it may come from a stored handle
		return nil, errs.Invalidf("sandbox: seccomp filter: %v", err)
	}
	return program, nil
}

func (p *Program) checkFilter() error {
	filter, err := p.filter()
	if filter == nil {
		return err
	}
	if err := filter.CheckStart(); err != nil {
		return fmt.Errorf("sandbox: seccomp: %w", err)
	}
	return nil
}

func (p *Program) installFilter(s *script) error {
	filter, err := p.filter()
	if filter == nil {
		return err
	}
	// The kernel asks for it, lest a setuid program be misled by calls that fail.
	setNoNewPrivs(s)
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0]))}
	flags := (*cbpf.Filter)(p.policy().Seccomp).Flags()
	s.call("install the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, at(program)).explain(explainSeccomp)
	return nil
}

func explainSeccomp(errno unix.Errno) error {
	if errno == unix.EINVAL || errno == unix.ENOSYS {
		return errs.Mark(because(errno, "the kernel lacks CONFIG_SECCOMP_FILTER, or the caller's own filter hides it"), errors.ErrUnsupported)
	}
	return causes{
		unix.EPERM:  "the caller's own filter forbids it",
		unix.ENOMEM: "with the filters that the caller has, it may exceed 32,768 instructions",
	}.explain(errno)
}

// endUnderFilter is called when execve has been added to the script. If the filter
// forbids the calls that would look into a failure, it ends the script there and
// returns true.
func (p *Program) endUnderFilter(s *script, execve op) bool {
	filter, _ := p.filter() // installFilter has reported any error
	if filter == nil {
		return false
	}
	if s.inPlace && (filter.KillsThreads() || !filter.AllowsNative(runtimeCalls...)) {
		// The Go runtime could spin, or lose this thread and wait for it for ever.
		execve.tolerate(anyErrno)
		s.call("exit", unix.SYS_EXIT_GROUP, 127)
		return true
	}
	if !filter.AllowsNative(unix.SYS_OPENAT, unix.SYS_READ) {
		execve.tolerate(0)
		return true
	}
	return false
}

// runtimeCalls are what a helper may need to explain and report a failure. Those whose
// names differ between architectures, such as mmap and stat, are missing: the helper
// survives an error from them, or crashes.
var runtimeCalls = []uint32{
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_SCHED_YIELD,
	unix.SYS_CLOCK_GETTIME, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN,
}
