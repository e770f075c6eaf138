package procs_test

import (
	"bufio"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

func init() {
	testenv.Program("signal-printer", func() {
		caught := make(chan os.Signal, 64)
		signal.Notify(caught)
		fmt.Println("ready")
		for sig := range caught {
			if sig == unix.SIGTERM {
				syscall.Exit(7)
			}
			fmt.Printf("%d\n", sig)
		}
	})

	// A driver under nohup.
	testenv.Program("signal-forwarder", func() {
		signal.Ignore(unix.SIGHUP)
		task, err := procs.Start(context.Background(), procs.Spec{
			Argv:          testenv.Command("signal-printer"),
			Env:           []string{"GODEBUG=asyncpreemptoff=1"}, // no SIGURG of its own
			Stdout:        os.Stdout,
			DieWithCaller: true,
		})
		if err != nil {
			panic(err)
		}
		stop, err := task.ForwardSignals()
		if err != nil {
			panic(err)
		}
		fmt.Println("ready")
		exit, err := task.Wait(context.Background())
		stop()
		stop()
		fmt.Println(exit.Code, err)
		time.Sleep(time.Hour)
	})
}

func TestForwardSignals(t *testing.T) {
	argv := testenv.Command("signal-forwarder")
	driver := exec.CommandContext(testenv.Context(t), argv[0], argv[1:]...)
	driver.Stderr = os.Stderr
	out, err := driver.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, driver.Start())
	lines := bufio.NewScanner(out)
	answer := func(signals ...syscall.Signal) string {
		for _, sig := range signals {
			must.NoError(t, driver.Process.Signal(sig))
		}
		lines.Scan()
		return lines.Text()
	}
	must.Eq(t, "ready", answer())
	must.Eq(t, "ready", answer())

	// Had one of the first four been forwarded, some later answer would show it.
	must.Eq(t, "37", answer(unix.SIGURG, unix.SIGCHLD, unix.SIGHUP, unix.SIGPIPE, 37))
	for _, sig := range []syscall.Signal{unix.SIGUSR1, unix.SIGQUIT, unix.SIGWINCH} {
		must.Eq(t, fmt.Sprintf("%d", sig), answer(sig))
	}
	must.Eq(t, "7 <nil>", answer(unix.SIGTERM))

	must.Eq(t, "", answer(unix.SIGTERM))
	must.EqError(t, driver.Wait(), "signal: terminated")
}

func TestForwardNamedSignals(t *testing.T) {
	ctx := testenv.Context(t)
	task, err := procs.Start(ctx, procs.Spec{Argv: []string{"sleep", "600"}, DieWithCaller: true})
	must.NoError(t, err)
	for _, sig := range []os.Signal{
		unix.SIGURG, unix.SIGCHLD, unix.SIGKILL, unix.SIGSTOP, unix.SIGPROF,
		syscall.Signal(34), syscall.Signal(0), syscall.Signal(200), nil,
	} {
		stop, err := task.ForwardSignals(unix.SIGUSR2, sig)
		must.ErrorIs(t, err, fs.ErrInvalid)
		stop()
	}

	// Without stop, the leak check sees to it that Close ends the forwarding.
	_, err = task.ForwardSignals(unix.SIGUSR2)
	must.NoError(t, err)
	must.NoError(t, unix.Kill(os.Getpid(), unix.SIGUSR2))
	exit, err := task.Wait(ctx)
	must.NoError(t, err)
	must.Eq(t, unix.SIGUSR2, exit.Signal)

	must.NoError(t, task.Close())
	_, err = task.ForwardSignals()
	must.ErrorIs(t, err, fs.ErrClosed)
	_, err = new(procs.Task).ForwardSignals()
	must.Error(t, err)
}
