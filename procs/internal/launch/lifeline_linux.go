package launch

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
)

// The kernel's parent-death signal comes when the forking thread ends, and Go ends
// threads as it likes. So the caller holds both ends of a pipe instead, each of which
// sends the program SIGKILL when the other is closed.
//
// The child names itself as the target. It holds both ends until execve, so a caller
// that has died by then is not missed. It does so as its final user, because the
// signal is sent with the rights of whoever named the target.
var dieWithCallerStep = step{name: "tie to caller", calls: (*Program).holdLifeline}

// SetDieWithCaller has the kernel kill the program when the calling process ends.
func (p *Program) SetDieWithCaller(die bool) error {
	if !die {
		return nil
	}
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return Fail(dieWithCallerStep.name, os.NewSyscallError("pipe2", err))
	}
	var failures []error
	for i, fd := range pipe {
		_, signalErr := unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGKILL))
		_, flagErr := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_ASYNC)
		end, err := p.Files.Take(fd)
		p.Lifeline[i], failures = end, append(failures, signalErr, flagErr, err)
	}
	p.Files.Lasting = append(p.Files.Lasting, p.Lifeline[:]...)
	return Fail(dieWithCallerStep.name, errs.Join(failures...))
}

func (p *Program) holdLifeline(s *script) error {
	if p.Lifeline[0] != 0 {
		self := s.call("getpid", unix.SYS_GETPID).result()
		for _, end := range p.Lifeline {
			s.call("fcntl", unix.SYS_FCNTL, end, unix.F_SETOWN, self)
		}
	}
	return nil
}
