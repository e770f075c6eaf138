package procs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

func TestWait(t *testing.T) {
	eachPath(t, func(t *testing.T, spec procs.Spec) {
		before, held := time.Now(), holdings()
		spec.Argv = sh("exit 7")
		task := start(t, spec)
		exit := wait(t, task)
		must.Eq(t, procs.Exit{Code: 7, OOMKills: -1, Started: exit.Started, Ended: exit.Ended, Reason: procs.Exited, Usage: exit.Usage}, exit)
		must.Eq(t, held, holdings())
		must.False(t, exit.Started.Before(before) || exit.Ended.Before(exit.Started) || time.Now().Before(exit.Ended))
		must.ErrorIs(t, task.Signal(unix.SIGTERM), procs.ErrGone)
		must.ErrorIs(t, task.Signal(unix.SIGTERM), os.ErrProcessDone)
		must.Eq(t, exit, stop(t, task, forever))
		must.NoError(t, task.Close())
		must.Eq(t, exit, wait(t, task))
	})
}

func TestManyWaiters(t *testing.T) {
	task := start(t, procs.Spec{Argv: sleeper()})
	patient := testenv.Context(t)
	impatient, cancel := context.WithCancel(patient)
	results := make(chan string)
	for i := range 40 {
		go func() {
			exit, err := task.Wait([]context.Context{patient, impatient}[i%2])
			results <- fmt.Sprint(exit.Code, exit.Signal == unix.SIGUSR1, errors.Is(err, context.Canceled))
		}()
	}
	cancel()
	for range 20 {
		must.Eq(t, "-1 false true", <-results)
	}
	_, ended := task.Exit()
	must.False(t, ended)
	for _, bad := range []os.Signal{nil, syscall.Signal(-1), syscall.Signal(1000)} {
		must.ErrorIs(t, task.Signal(bad), os.ErrInvalid)
	}
	must.NoError(t, task.Signal(unix.SIGUSR1))
	for range 20 {
		must.Eq(t, fmt.Sprint(128+int(unix.SIGUSR1), true, false), <-results)
	}
	exit, ended := task.Exit()
	must.True(t, ended)
	must.Eq(t, unix.SIGUSR1, exit.Signal)
}

func init() {
	testenv.Program("many-tasks", func() {
		runtime.GOMAXPROCS(2)
		count, _ := strconv.Atoi(os.Args[1])
		ctx, tasks, ended := context.Background(), make([]*procs.Task, count), make(chan error)
		for i := range tasks {
			var err error
			tasks[i], err = procs.Start(ctx, procs.Spec{Argv: sleeper(), Stdout: new(bytes.Buffer), DieWithCaller: i%20 == 0})
			check(err)
			go func() {
				_, err := tasks[i].Wait(ctx)
				ended <- err
			}()
		}
		threads, err := proc.Threads(os.Getpid())
		check(err)
		fmt.Println(len(threads))
		for _, task := range tasks {
			check(task.Signal(unix.SIGKILL))
			check(<-ended)
		}
	})
	testenv.Program("ignores-sigchld", func() {
		signal.Ignore(unix.SIGCHLD)
		for _, spec := range []procs.Spec{{}, {Helper: viaHelper}, {StateDir: os.Args[1]}} {
			spec.Argv = sh("exit 7")
			task, err := procs.Start(context.Background(), spec)
			check(err)
			exit, err := task.Wait(context.Background())
			check(err)
			fmt.Println(exit.Code)
		}
	})
}

func TestWaitingHoldsNoThread(t *testing.T) {
	threads, err := strconv.Atoi(inProcess(t, "many-tasks", strconv.Itoa(rounds(30, 200, 1000))))
	must.NoError(t, err)
	t.Log(threads, "threads")
	must.LessEq(t, 20, threads)
}

func TestCallerThatIgnoresSIGCHLD(t *testing.T) {
	out := inProcess(t, "ignores-sigchld", stateDir(t))
	must.Eq(t, "7\n7\n7", strings.Replace(out, "-1\n", "7\n", 2))
}

func TestCloseLeavesNoZombie(t *testing.T) {
	eachPath(t, func(t *testing.T, spec procs.Spec) {
		held := holdings()
		spec.Argv = sleeper()
		task := start(t, spec)
		waited := make(chan error)
		go func() {
			_, err := task.Wait(context.Background())
			waited <- err
		}()
		must.NoError(t, task.Close())
		must.ErrorIs(t, <-waited, os.ErrClosed)
		must.ErrorIs(t, task.Signal(unix.SIGKILL), os.ErrClosed)
		must.True(t, running(task.Handle().Process()))
		must.NoError(t, procs.KillTree(testenv.Context(t), task.Handle().Process()))
		testenv.Eventually(t, "all to be reaped and closed", func() bool { return holdings() == held })
	})
}

func TestPipes(t *testing.T) {
	input := bytes.Repeat([]byte("0123456789"), 30_000)
	var stdout, stderr bytes.Buffer
	held := holdings()
	wait(t, start(t, procs.Spec{Argv: sh("cat; echo oops >&2"), Stdin: bytes.NewReader(input), Stdout: &stdout, Stderr: &stderr}))
	must.True(t, bytes.Equal(input, stdout.Bytes()))
	must.Eq(t, "oops\n", stderr.String())
	must.Eq(t, held, holdings())

	stdout.Reset() // and it need not read its input
	wait(t, start(t, procs.Spec{Argv: sh("echo 1; echo 2 >&2; echo 3"), Stdin: bytes.NewReader(input), Stdout: &stdout, Stderr: &stdout}))
	must.Eq(t, "1\n2\n3\n", stdout.String())
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestWaitWhileGrandchildHoldsOutput(t *testing.T) {
	// The writer is held up until the main process is gone, with output pending.
	var out buffer
	gate := make(chan struct{})
	task := start(t, procs.Spec{
		Argv:   sh("sleep 600 & echo first; head -c 20000 /dev/zero; echo last"),
		Stdout: writerFunc(func(p []byte) (int, error) { <-gate; return out.Write(p) }),
	})
	testenv.Eventually(t, "the main process to end", func() bool { return !running(task.Handle().Process()) })
	close(gate)
	must.Eq(t, 0, wait(t, task).Code)
	must.True(t, out.String() == "first\n"+strings.Repeat("\x00", 20000)+"last\n")
	left, err := task.Processes()
	must.NoError(t, err)
	must.Len(t, 1, left)
}

func TestWaitWhileGrandchildFloodsOutput(t *testing.T) {
	flooding := make(chan struct{}, 1)
	task := start(t, procs.Spec{Argv: sh("yes & wait"), Stdout: writerFunc(func(p []byte) (int, error) {
		select {
		case flooding <- struct{}{}:
		default:
		}
		time.Sleep(time.Millisecond) // slower than the flood
		return len(p), nil
	})})
	<-flooding
	must.NoError(t, task.Signal(unix.SIGTERM))
	must.Eq(t, unix.SIGTERM, wait(t, task).Signal)
}

func TestBadWriters(t *testing.T) {
	broken := errors.New("disk full")
	task := start(t, procs.Spec{
		Argv:   sh("head -c 300000 /dev/zero && exit 7"),
		Stdout: writerFunc(func([]byte) (int, error) { return 0, broken }),
	})
	exit, err := task.Wait(testenv.Context(t))
	must.ErrorIs(t, err, broken)
	must.Eq(t, 7, exit.Code)

	ctx, cancel := context.WithCancel(t.Context())
	gate := make(chan struct{})
	defer close(gate)
	task = start(t, procs.Spec{Argv: []string{"yes"}, Stdout: writerFunc(func(p []byte) (int, error) { cancel(); <-gate; return len(p), nil })})
	<-ctx.Done()
	exit, err = task.Stop(ctx, nil, forever)
	must.NoError(t, err)
	must.Eq(t, unix.SIGKILL, exit.Signal)
}

func TestOutputAfterCloseIsDiscarded(t *testing.T) {
	r, w := io.Pipe()
	var out bytes.Buffer
	done := t.TempDir() + "/done"
	task := start(t, procs.Spec{Argv: sh("read x; head -c 300000 /dev/zero && : >" + done), Stdin: r, Stdout: &out})
	must.NoError(t, task.Close())
	w.Close()
	testenv.Eventually(t, "the task to run on", func() bool { _, err := os.Stat(done); return err == nil })
	must.Eq(t, 0, out.Len())
}

func TestLogFIFOOutlastsItsReaders(t *testing.T) {
	path := t.TempDir() + "/fifo"
	must.NoError(t, unix.Mkfifo(path, 0o600))
	fifo, err := procs.OpenLog(path)
	must.NoError(t, err)
	r, w, err := os.Pipe()
	must.NoError(t, err)
	defer w.Close()
	start(t, procs.Spec{Argv: []string{"cat"}, Stdin: r, Stdout: fifo, StateDir: stateDir(t)})
	fifo.Close()
	r.Close()
	for _, text := range []string{"before any reader", "between two readers"} {
		_, err := w.WriteString(text)
		must.NoError(t, err)
		testenv.Eventually(t, "the task to take its input", func() bool {
			n, _ := unix.IoctlGetUint32(int(w.Fd()), unix.TIOCINQ)
			return n == 0
		})
		reader, err := os.Open(path)
		must.NoError(t, err)
		got := make([]byte, len(text))
		_, err = io.ReadFull(reader, got)
		must.NoError(t, err)
		must.Eq(t, text, string(got))
		reader.Close()
	}

	must.NoError(t, os.Symlink(path, path+".link"))
	_, err = procs.OpenLog(path + ".link")
	must.ErrorIs(t, err, unix.ELOOP)
}

func TestTerminal(t *testing.T) {
	if _, err := os.Stat("/dev/pts/ptmx"); err != nil {
		t.Skipf("no terminals: %v", err)
	}
	r, w := io.Pipe()
	defer w.Close()
	var out buffer
	task := start(t, procs.Spec{
		Argv:     sh(`trap 'stty size' WINCH; trap 'echo interrupted; exit 3' INT; read x; echo "got $x"; stty size </dev/tty; ` + idle),
		Terminal: &procs.TerminalSize{Rows: 30, Columns: 100}, Stdin: r, Stdout: &out,
	})
	_, err := io.WriteString(w, "hello\n")
	must.NoError(t, err)
	await(t, &out, "got hello\r\n30 100", 1)
	must.NoError(t, task.Resize(procs.TerminalSize{Rows: 50}))
	await(t, &out, "50 80", 1)
	_, err = io.WriteString(w, "\x03")
	must.NoError(t, err)
	must.Eq(t, 3, wait(t, task).Code)
	must.StrContains(t, out.String(), "interrupted")

	// The end of the input is passed on, and no output is lost at the exit.
	var all bytes.Buffer
	must.Eq(t, 0, wait(t, start(t, procs.Spec{
		Argv: sh("cat >/dev/null; head -c 100000 /dev/zero"), Terminal: new(procs.TerminalSize), Stdin: strings.NewReader("no newline"), Stdout: &all,
	})).Code)
	must.Eq(t, 100000, bytes.Count(all.Bytes(), []byte{0}))

	must.ErrorIs(t, start(t, procs.Spec{Argv: sleeper()}).Resize(procs.TerminalSize{}), os.ErrInvalid)
}

func TestOOMVerdict(t *testing.T) {
	test := func(t *testing.T, spec procs.Spec) {
		spec.Cgroup = smallGroup(t)
		verdict := func(exit procs.Exit) string {
			return fmt.Sprintf("code %d, OOM %t, kills %d", exit.Code, exit.OOMKilled, exit.OOMKills)
		}
		ends := func(script string) string {
			spec.Argv = sh(script)
			return verdict(wait(t, start(t, spec)))
		}
		must.Eq(t, "code 137, OOM true, kills 1", ends("exec "+hog))
		must.Eq(t, "code 137, OOM false, kills 0", ends("kill -9 $$"))
		must.Eq(t, "code 137, OOM false, kills 1", ends(hog+"; exit 137"))

		spec.Argv = sh("trap '' TERM; " + hog + "; echo ready; exec sleep 600")
		task, _ := startLogged(t, spec, 1)
		must.Eq(t, "code 137, OOM false, kills 1", verdict(stop(t, task, 0)))

		// The kill is ours also if it is sent through another Task value.
		task, _ = startLogged(t, spec, 1)
		must.NoError(t, attach(t, task.Handle()).Signal(unix.SIGKILL))
		must.Eq(t, "code 137, OOM false, kills 1", verdict(wait(t, task)))

		task, _ = startLogged(t, spec, 1)
		start(t, procs.Spec{Argv: sleeper(), Cgroup: spec.Cgroup, IfOccupied: procs.Evict})
		must.Eq(t, "code 137, OOM false, kills 1", verdict(wait(t, task)))
	}
	t.Run("child", func(t *testing.T) { test(t, procs.Spec{}) })
	t.Run("supervised", func(t *testing.T) { test(t, procs.Spec{StateDir: stateDir(t)}) })
}
