package launch

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/vfork"
)

// become turns a helper, on its main thread, into the program. It returns only on
// failure. The calls change that thread alone, and execve ends the others.
func become(p *Program, socket int) error {
	s := &script{files: &p.Files, socket: socket, inPlace: true, report: &report{birth: header{PID: int32(os.Getpid())}}}
	fds, err := proc.Descriptors()
	if err != nil {
		return Fail(StepStdio, err)
	}
	for _, fd := range fds {
		if fd > 2 {
			unix.CloseOnExec(fd) // the runtime needs some of them until then
		}
	}
	// Go raised the soft limit on open files, and only an attempt at syscall.Exec
	// puts the old one back.
	_ = syscall.Exec("", nil, nil)
	if err := p.write(s); err != nil {
		return err
	}
	runInPlace(s.calls)
	s.failed = true
	return s.outcome()
}

// runInPlace does what the child of [vfork.Clone] does, and returns after a failure.
//
// Within the task's limits the runtime may be unable to get a thread or memory. Being
// nosplit, this cannot be asked to yield, which on a locked thread would need another.
//
//go:nosplit
//go:norace
//go:nocheckptr
func runInPlace(calls []vfork.Call) {
	for i := 0; i < len(calls); i++ {
		c := &calls[i]
		c.Begun = true
		a := c.Args
		pointers := (*[6]unsafe.Pointer)(unsafe.Pointer(&c.Args))
		for n := range a {
			if c.Indirect&(1<<n) != 0 {
				a[n] = uintptr(*(*int32)(pointers[n]))
			}
		}
		var value uintptr
		var errno syscall.Errno
		if c.Number != vfork.Compare {
			value, _, errno = syscall.RawSyscall6(uintptr(c.Number), a[0], a[1], a[2], a[3], a[4], a[5])
		} else if *(*uint64)(pointers[0]) != *(*uint64)(pointers[1]) {
			errno = vfork.Differ
		}
		c.Errno = uint16(errno)
		switch {
		case errno == 0:
			if c.Out != nil {
				*c.Out = int32(value)
			}
			if value > 0 {
				i += int(c.SkipIfPositive)
			}
		case c.Errno == c.Tolerate || c.Tolerate == vfork.AnyErrno:
			i += int(c.SkipOnError)
		default:
			return
		}
	}
}
