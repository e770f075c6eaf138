package launch

import (
	"io"

	"golang.org/x/sys/unix"
)

// A helper and its parent talk over a socket, in this order:
//
//  1. The parent sends an order.
//  2. The process that will be the program announces itself, and the others
//     that were forked with it.
//  3. It says that it is ready: at once, unless the caller has work to do in it.
//  4. The parent takes note of it, and sends one byte to let it go on.
//  5. The helper replies. If it has become the program, execve closes the socket.
//
// So no program runs that the parent does not know of, whichever process dies.
var (
	announceStep    = step{name: StepClone, calls: (*Program).announce}
	awaitParentStep = step{name: StepClone, calls: (*Program).awaitParent}
)

// needsCaller reports whether the caller has work to do once the child is in its
// namespaces.
func (p *Program) needsCaller() bool { return p.mapsFromOutside() || p.pathsAreInside() }

// finishFromOutside is that work.
func (p *Program) finishFromOutside(pid int) error {
	if err := p.writeIDMaps(pid); err != nil {
		return Fail(stepIsolate, err)
	}
	return Fail(StepSandbox, p.allowPathsInside(pid))
}

func (p *Program) announce(s *script) error {
	if s.socket != 0 {
		s.birth.Ready = !p.needsCaller()
		s.announced = s.call("announce the process", unix.SYS_WRITE, s.socket, at(&s.birth), headerSize)
	}
	return nil
}

func (p *Program) awaitParent(s *script) error {
	if s.socket == 0 {
		return nil
	}
	if p.needsCaller() {
		s.call("wait for the caller", unix.SYS_WRITE, s.socket, at(&header{Ready: true}), headerSize)
	}
	read := s.call("wait for the caller", unix.SYS_READ, s.socket, at(new(byte)), 1)
	s.fail("wait for the caller", func() error { return io.ErrUnexpectedEOF })
	read.ifPositiveSkipToHere()
	return nil
}
