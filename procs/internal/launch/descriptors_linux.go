package launch

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
)

const maxExtraFiles = 1000

var (
	// The program gets Stdio and Extra, and no other descriptor.
	descriptorsStep = step{name: StepStdio, calls: (*Program).placeDescriptors}

	// What the steps needed is closed before the task's paths are followed, or one such
	// as /proc/self/fd/7 would lead to the host.
	closeRestStep = step{name: StepStdio, calls: (*Program).closeRest}

	// It leads a session of its own, and has a controlling terminal only if it asks.
	sessionStep = step{name: StepStdio, calls: (*Program).newSession}
)

// SetExtraFiles sets descriptors 3 and up; a nil file leaves its number closed. Call
// it before anything else is added to p.Files.
func (p *Program) SetExtraFiles(files []*os.File) (err error) {
	if len(files) > maxExtraFiles {
		return Fail(StepSpec, errs.Invalidf("%d ExtraFiles are more than %d", len(files), maxExtraFiles))
	}
	p.Files.Floor, p.Extra = 3+len(files), make([]FD, len(files))
	for i, f := range files {
		if f == nil {
			continue
		}
		if p.Extra[i], err = p.Files.Copy(f); err != nil {
			return Fail(StepStdio, fmt.Errorf("ExtraFiles[%d]: %w", i, err))
		}
	}
	return nil
}

func (p *Program) placeDescriptors(s *script) error {
	given := slices.Concat(p.Stdio[:], p.Extra)
	var kept []int // for later steps
	for i, fd := range p.Files.Numbers {
		if !slices.Contains(given, FD(i+1)) {
			kept = append(kept, fd)
		}
	}
	for _, fd := range []int{s.socket, s.toInit} {
		if fd != 0 {
			kept = append(kept, fd)
		}
	}
	if !s.inPlace {
		// This gives the child a table of its own, and copies no more than it must.
		highest := max(slices.Max(p.Files.Numbers), s.socket, s.toInit)
		s.call("close_range", unix.SYS_CLOSE_RANGE, highest+1, uintptr(math.MaxUint32), unix.CLOSE_RANGE_UNSHARE).explain(explainCloseRange)
	}
	for to, from := range given {
		if from != 0 {
			s.call("dup3", unix.SYS_DUP3, from, to, 0)
		} else if !s.inPlace {
			s.call("close", unix.SYS_CLOSE, to).tolerate(anyErrno)
		}
	}
	if s.inPlace {
		return nil
	}
	// A child that waits must not hold another goroutine's pipe or script open.
	next := len(given)
	for _, fd := range slices.Sorted(slices.Values(kept)) {
		if next < fd {
			s.call("close_range", unix.SYS_CLOSE_RANGE, next, fd-1, 0)
		}
		next = fd + 1
	}
	s.call("close_range", unix.SYS_CLOSE_RANGE, next, uintptr(math.MaxUint32), 0)
	return nil
}

func (p *Program) closeRest(s *script) error {
	if s.inPlace {
		return nil // execve does
	}
	for i, fd := range p.Extra {
		if fd == 0 {
			s.call("close", unix.SYS_CLOSE, 3+i).tolerate(anyErrno)
		}
	}
	s.call("close_range", unix.SYS_CLOSE_RANGE, 3+len(p.Extra), uintptr(math.MaxUint32), 0)
	return nil
}

// Before Linux 5.9, or under a filter that hides the call, a helper must do without.
func explainCloseRange(errno unix.Errno) error {
	if errno == unix.ENOSYS || errno == unix.EPERM {
		return errors.Join(errNoClone, errno)
	}
	return errno
}

func (p *Program) newSession(s *script) error {
	if !s.inPlace { // a helper leads one already
		s.call("setsid", unix.SYS_SETSID)
	}
	if p.Terminal {
		s.call("take the terminal", unix.SYS_IOCTL, 0, uintptr(unix.TIOCSCTTY), 0)
	}
	return nil
}
