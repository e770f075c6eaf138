package procs

import (
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// sigRTMin leaves out the two real-time signals that glibc keeps for itself.
const sigRTMin syscall.Signal = 34

func (kernel) ParseSignal(name string) (syscall.Signal, error) {
	// Not strings.ToUpper, which makes ASCII of some other letters.
	upper := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' {
			return r - 'a' + 'A'
		}
		return r
	}, name)

	sig, lowest := syscall.Signal(0), syscall.Signal(1)
	switch bare := strings.TrimPrefix(upper, "SIG"); {
	case strings.HasPrefix(bare, "RTMIN"):
		sig, lowest = sigRTMin+signalOffset(bare[len("RTMIN"):], "+"), sigRTMin
	case strings.HasPrefix(bare, "RTMAX"):
		sig, lowest = sigRTMax()-signalOffset(bare[len("RTMAX"):], "-"), sigRTMin
	case bare == "IOT":
		sig = unix.SIGABRT
	case bare == "CLD":
		sig = unix.SIGCHLD
	case bare == "POLL":
		sig = unix.SIGIO
	default:
		if sig = unix.SignalNum("SIG" + bare); sig == 0 {
			sig = signalNumber(name)
		}
	}
	if sig < lowest || sig > sigRTMax() {
		return 0, fs.ErrInvalid
	}
	return sig, nil
}

// signalOffset parses what follows RTMIN or RTMAX: nothing, or sign and a
// number. It returns -1 otherwise, which puts the signal out of range.
func signalOffset(s, sign string) syscall.Signal {
	if s == "" {
		return 0
	}
	if digits, ok := strings.CutPrefix(s, sign); ok {
		return signalNumber(digits)
	}
	return -1
}

// signalNumber parses a small unsigned decimal, or returns -1.
func signalNumber(s string) syscall.Signal {
	n, err := strconv.ParseUint(s, 10, 8)
	if err != nil {
		return -1
	}
	return syscall.Signal(n)
}

// forwardable checks the signals that a caller named, or chooses some. The result
// is never empty, which signal.Notify would take to mean all.
func forwardable(named []os.Signal) ([]os.Signal, error) {
	never := []syscall.Signal{unix.SIGURG, unix.SIGCHLD, unix.SIGKILL, unix.SIGSTOP, unix.SIGPROF, 32, 33, 34}
	for _, s := range named {
		if sig, _ := s.(syscall.Signal); sig < 1 || sig > sigRTMax() || slices.Contains(never, sig) {
			return nil, fmt.Errorf("signal %q cannot be forwarded: %w", fmt.Sprint(s), fs.ErrInvalid)
		}
	}
	if len(named) > 0 {
		return named, nil
	}

	chosen := []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1,
		unix.SIGUSR2, unix.SIGALRM, unix.SIGCONT, unix.SIGWINCH, unix.SIGPWR,
	}
	for sig := sigRTMin + 1; sig <= sigRTMax(); sig++ {
		chosen = append(chosen, sig)
	}
	if chosen = slices.DeleteFunc(chosen, signal.Ignored); len(chosen) == 0 {
		return nil, fmt.Errorf("the caller ignores every signal: %w", fs.ErrInvalid)
	}
	return chosen, nil
}
