package procs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

func init() {
	testenv.Program("closed-stdio", func() {
		out, err := os.OpenFile(os.Args[1], os.O_WRONLY|os.O_APPEND, 0) // which also opens the poller
		check(err)
		check(errors.Join(os.Stdin.Close(), os.Stdout.Close(), os.Stderr.Close()))
		unread := func() io.Reader { return bytes.NewReader(make([]byte, 1<<20)) }
		for _, spec := range []procs.Spec{{Stdin: unread()}, {Stdin: unread(), Helper: viaHelper}, {StateDir: os.Args[2]}} {
			spec.Argv, spec.Stdout = sh("exec <&-; sleep 0.05; echo ran; exit 7"), out
			task, err := procs.Start(context.Background(), spec)
			if err != nil {
				_, _ = fmt.Fprintln(out, err)
				continue
			}
			exit, err := task.Wait(context.Background())
			_, _ = fmt.Fprintln(out, exit.Code, err)
		}
	})
}

// The descriptors of a start then get the numbers 0 to 2.
func TestCallerThatClosedItsStandardStreams(t *testing.T) {
	out := newLog(t)
	inProcess(t, "closed-stdio", out.Name(), stateDir(t))
	must.Eq(t, strings.Repeat("ran\n7 <nil>\n", 3), out.String())
}

func TestWaitReportsTruncatedInput(t *testing.T) {
	broken := errors.New("connection lost")
	var out bytes.Buffer
	task := start(t, procs.Spec{Argv: []string{"cat"}, Stdin: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken)), Stdout: &out})
	exit, err := task.Wait(testenv.Context(t))
	must.ErrorIs(t, err, broken)
	must.Eq(t, 0, exit.Code)
	must.Eq(t, "half", out.String())
}

// It takes the race detector to see this fail.
func TestInputBufferIsFreeAfterWait(t *testing.T) {
	var in bytes.Buffer
	for range rounds(2, 20, 500) {
		in.Reset()
		in.Write(make([]byte, 100_000))
		must.Eq(t, 0, wait(t, start(t, procs.Spec{Argv: sh(":"), Stdin: &in})).Code)
	}
}

func TestStopOutlastsBlockedWriter(t *testing.T) {
	if testenv.InGuest() {
		t.Skip("slow, and the same on any kernel")
	}
	blocked, gate := make(chan struct{}), make(chan struct{})
	defer close(gate)
	task := start(t, procs.Spec{Argv: sh("echo; exec sleep 600"), Stdout: writerFunc(func(p []byte) (int, error) {
		close(blocked)
		<-gate
		return len(p), nil
	})})
	<-blocked
	must.Eq(t, unix.SIGTERM, stop(t, task, forever).Signal)
}
