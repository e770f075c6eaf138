package procstest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// A workload's arguments are workloadFlag, a role, the socket and a Behavior.
const (
	workloadFlag = "-procstest.workload"

	roleMain   = "main"
	roleChild  = "child"
	roleMiddle = "middle" // the first fork of the double fork

	failureCode = 125
)

func init() {
	if len(os.Args) != 5 || os.Args[1] != workloadFlag || !testing.Testing() {
		return
	}
	code, err := play(os.Args[2], os.Args[3], os.Args[4])
	if err != nil {
		fmt.Fprintf(os.Stderr, "procstest: workload: %v\n", err)
		code = failureCode
	}
	syscall.Exit(code) // os.Exit would run the race detector's and coverage's hooks
}

func play(role, socket, behavior string) (code int, err error) {
	var b Behavior
	if err := json.Unmarshal([]byte(behavior), &b); err != nil {
		return 0, err
	}
	if err := b.validate(); err != nil {
		return 0, err
	}
	if b.IgnoreSignals {
		signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	}
	conn, err := openSocket(socket, unix.Connect)
	if err != nil {
		return 0, err
	}
	if !receive(conn, msgWelcome) {
		return 0, errors.New("its test has ended")
	}
	finished := make(chan struct{})
	go func() {
		if receive(conn, msgFinish) {
			close(finished)
			receive(conn, 0)
		}
		syscall.Exit(failureCode) // the test is gone
	}()

	switch role {
	case roleMain:
		send(conn, msgMain)
		if err := misbehave(b); err != nil {
			return 0, err
		}
		send(conn, msgReady)
		if b.Exit {
			return b.Code, nil
		}
	case roleMiddle:
		if _, err := unix.Setsid(); err != nil {
			return 0, os.NewSyscallError("setsid", err)
		}
		if _, err := fork(roleChild); err != nil {
			return 0, err
		}
		return 0, tellParent()
	default:
		// The parent may have been killed meanwhile; a child outlives it.
		_ = tellParent()
	}
	<-finished
	return b.Code, nil
}

func misbehave(b Behavior) error {
	if b.Daemon {
		middle, err := fork(roleMiddle)
		if err == nil {
			err = middle.Wait()
		}
		if err != nil {
			return fmt.Errorf("daemonize: %w", err)
		}
	}
	var replacements atomic.Int32
	for range b.Children {
		child, err := fork(roleChild)
		if err != nil {
			return err
		}
		go func() {
			for {
				if child != nil {
					_ = child.Wait()
				}
				if replacements.Add(1) > maxReplacements {
					return
				}
				child, _ = fork(roleChild) // it may be killed before it is ready
			}
		}()
	}
	return eat(int(b.Memory))
}

// fork starts another process of this workload and waits until the test knows it.
func fork(role string) (*exec.Cmd, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	cmd := &exec.Cmd{
		Path:       "/proc/self/exe",
		Args:       []string{os.Args[0], workloadFlag, role, os.Args[3], os.Args[4]},
		Stdin:      os.Stdin, // a sandbox may not allow /dev/null
		Stdout:     os.Stdout,
		Stderr:     os.Stderr,
		ExtraFiles: []*os.File{w},
	}
	err = cmd.Start()
	_ = w.Close()
	if err != nil {
		return nil, err
	}
	if !receive(r, msgReady) {
		_ = cmd.Wait()
		return nil, fmt.Errorf("%s process ended early: %v", role, cmd.ProcessState)
	}
	return cmd, nil
}

// tellParent ends the wait in the parent's fork.
func tellParent() error {
	pipe := os.NewFile(3, "parent")
	defer pipe.Close()
	_, err := pipe.Write([]byte{msgReady})
	return err
}

// eat makes size bytes resident, outside the Go heap so that they stay so.
func eat(size int) error {
	if size == 0 {
		return nil
	}
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	for i := 0; i < size; i += os.Getpagesize() {
		memory[i] = 1
	}
	return nil
}
