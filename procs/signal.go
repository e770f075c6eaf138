package procs

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
)

// ParseSignal returns the signal with the given name or number: "TERM",
// "sigterm", "15", "RTMIN+3" or "RTMAX-1". Case and the SIG prefix do not matter.
// RTMIN is 34, as programs built with glibc have it; those built with musl count
// from 35.
//
// Anything else, including "" and "0", is an error that matches [fs.ErrInvalid].
// Off Linux the error matches [errors.ErrUnsupported].
func ParseSignal(name string) (syscall.Signal, error) {
	return new(Host).ParseSignal(name)
}

// ParseSignal is the function [ParseSignal], on h.
func (h *Host) ParseSignal(name string) (syscall.Signal, error) {
	sig, err := h.machine().ParseSignal(name)
	if err != nil {
		return 0, fmt.Errorf("procs: parse signal %.32q: %w", name, err)
	}
	return sig, nil
}

// ForwardSignals catches the caller's signals and sends them on to the task's
// main process, from its return until stop or [Task.Close] is called. Meanwhile
// they do not end the caller, even after the task has ended. One that cannot be
// delivered is dropped.
//
// With no arguments it forwards SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1,
// SIGUSR2, SIGALRM, SIGCONT, SIGWINCH, SIGPWR and RTMIN+1 to RTMAX, except those
// that the caller ignores, as under nohup.
//
// SIGURG and SIGCHLD are never forwarded, since the Go runtime and the caller's
// children raise them all the time. Naming one, or a signal that Go cannot catch
// (SIGKILL, SIGSTOP, SIGPROF, 32 to 34), is an error that matches [fs.ErrInvalid].
// stop is never nil, and may be called again.
func (t *Task) ForwardSignals(signals ...os.Signal) (stop func(), err error) {
	err = t.do("forward signals to", func() (err error) {
		signals, err = forwardable(signals)
		return err
	})
	if err != nil {
		return func() {}, err
	}

	caught := make(chan os.Signal, 128) // package signal drops what does not fit
	signal.Notify(caught, signals...)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer signal.Stop(caught)
		for {
			select {
			case sig := <-caught:
				_ = t.Signal(sig)
			case <-t.inner.Closed():
				return
			case <-ctx.Done():
				return
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}, nil
}

func checkSignal(sig os.Signal) (syscall.Signal, error) {
	n, ok := sig.(syscall.Signal)
	if !ok || n < 0 || n > sigRTMax() {
		return 0, invalid("%v is no signal", sig)
	}
	return n, nil
}

func sigRTMax() syscall.Signal {
	if strings.HasPrefix(runtime.GOARCH, "mips") {
		return 127
	}
	return 64
}
