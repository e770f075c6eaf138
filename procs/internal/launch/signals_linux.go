package launch

import (
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// The program starts with no signal ignored or blocked; execve would keep both.
var signalsStep = step{name: "reset signals", calls: (*Program).resetSignals}

// zeros serves as an empty signal set, and as a struct sigaction that asks for
// the default action, whatever their layout.
var zeros [8]uint64

func signalCount() int {
	if strings.HasPrefix(runtime.GOARCH, "mips") {
		return 128
	}
	return 64
}

func (p *Program) resetSignals(s *script) error {
	count := signalCount()
	reset := *s.call("rt_sigaction", unix.SYS_RT_SIGACTION, 1, at(&zeros), 0, count/8).raw()
	for sig := unix.Signal(2); int(sig) <= count; sig++ {
		if sig != unix.SIGKILL && sig != unix.SIGSTOP {
			reset.Args[0] = uintptr(sig)
			s.calls = append(s.calls, reset)
		}
	}
	blocked := at(&zeros)
	if p.IsSupervisor {
		blocked = at(&stopSet)
	}
	s.call("rt_sigprocmask", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, blocked, 0, count/8)
	return nil
}
