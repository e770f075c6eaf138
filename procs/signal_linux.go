package procs

import (
	"io/fs"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// sigRTMin leaves out the two real-time signals that glibc keeps for itself.
const sigRTMin syscall.Signal = 34

func sigRTMax() syscall.Signal {
	if strings.HasPrefix(runtime.GOARCH, "mips") {
		return 127
	}
	return 64
}

func lookupSignal(name string) (syscall.Signal, error) {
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
