package procstest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
)

func command(argv []string) *exec.Cmd {
	return &exec.Cmd{Path: argv[0], Args: argv, Env: []string{}, Dir: "/", Stderr: os.Stderr}
}

// startWorkload starts cmd and waits until w is ready.
func startWorkload(t testing.TB, w *Workload, cmd *exec.Cmd) *exec.Cmd {
	must.NoError(t, cmd.Start())
	pid, err := w.Ready(testenv.Context(t))
	must.NoError(t, err)
	must.Eq(t, cmd.Process.Pid, pid)
	return cmd
}

func wait(cmd *exec.Cmd) string {
	_ = cmd.Wait() // the state says it all
	return cmd.ProcessState.String()
}

// status returns the first word of a line of /proc/pid/status.
func status(t testing.TB, pid int, key string) string {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must.NoError(t, err)
	_, rest, found := strings.Cut(string(data), "\n"+key+":")
	must.True(t, found)
	return strings.Fields(rest)[0]
}

func TestPlainWorkloadStartsAgainAndAgain(t *testing.T) {
	w := New(t, Behavior{Code: 3})
	cmd := startWorkload(t, w, command(w.Argv()))
	must.Eq(t, []int{cmd.Process.Pid}, w.Running())
	must.NoError(t, cmd.Process.Signal(unix.SIGTERM))
	must.Eq(t, "signal: terminated", wait(cmd))
	must.SliceEmpty(t, w.Running())

	cmd = startWorkload(t, w, command(w.Argv()))
	w.Finish()
	must.Eq(t, "exit status 3", wait(cmd))
}

func TestIgnoreSignalsAndEatMemory(t *testing.T) {
	w := New(t, Behavior{IgnoreSignals: true, Memory: 16 << 20})
	cmd := startWorkload(t, w, command(w.Argv()))
	kib, err := strconv.Atoi(status(t, cmd.Process.Pid, "RssAnon"))
	must.NoError(t, err)
	must.GreaterEq(t, 16<<10, kib)
	for _, sig := range []os.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP} {
		must.NoError(t, cmd.Process.Signal(sig))
	}
	w.Finish()
	must.Eq(t, "exit status 0", wait(cmd))
}

func TestDaemonHoldsOutputUntilTheTestEnds(t *testing.T) {
	test := &recorder{TB: t}
	w := New(test, Behavior{Daemon: true, Exit: true, Code: 7})
	r, out, err := os.Pipe()
	must.NoError(t, err)
	defer r.Close()
	cmd := command(w.Argv())
	cmd.Stdout = out
	must.Eq(t, "exit status 7", wait(startWorkload(t, w, cmd)))
	must.NoError(t, out.Close())

	must.Len(t, 1, w.Running())
	daemon := w.Running()[0]
	must.NotEq(t, status(t, os.Getpid(), "NSsid"), status(t, daemon, "NSsid"))
	must.Zero(t, poll(int(r.Fd())))

	must.NoError(t, unix.Kill(daemon, unix.SIGSTOP))
	testenv.Eventually(t, "the daemon to stop", func() bool { return status(t, daemon, "State") == "T" })
	must.Eq(t, "", test.end())
	must.Eq(t, unix.POLLHUP, poll(int(r.Fd())))
	must.DirNotExists(t, filepath.Dir(w.Argv()[3]))

	_, err = w.Ready(t.Context())
	must.ErrorContains(t, err, "test has ended")
}

func TestChildrenAreReplaced(t *testing.T) {
	w := New(t, Behavior{Children: 2})
	cmd := startWorkload(t, w, command(w.Argv()))
	children := slices.DeleteFunc(w.Running(), func(pid int) bool { return pid == cmd.Process.Pid })
	must.Len(t, 2, children)
	must.Eq(t, strconv.Itoa(cmd.Process.Pid), status(t, children[0], "PPid"))

	must.NoError(t, unix.Kill(children[0], unix.SIGKILL))
	testenv.Eventually(t, "a replacement", func() bool {
		now := w.Running()
		return len(now) == 3 && !slices.Contains(now, children[0])
	})
	w.Finish()
	must.Eq(t, "exit status 0", wait(cmd))
	must.Len(t, 2, w.Running())
}

func TestReadyFails(t *testing.T) {
	w := New(t, Behavior{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := w.Ready(ctx)
	must.ErrorIs(t, err, context.Canceled)

	cmd := command(testenv.Command("unready", w.Argv()[3]))
	must.NoError(t, cmd.Run())
	_, err = w.Ready(testenv.Context(t))
	must.ErrorIs(t, err, ErrExited)
}

func TestAnotherUserInAnotherNetwork(t *testing.T) {
	testenv.Root(t)
	w := New(t, Behavior{Children: 1, Exit: true, Code: 7})
	cmd := command(w.Argv())
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	must.Eq(t, "exit status 7", wait(startWorkload(t, w, cmd)))
	must.Eq(t, "65534", status(t, w.Running()[0], "Uid"))
}

func TestCopyExecutable(t *testing.T) {
	dir := t.TempDir()
	from, to := filepath.Join(dir, "from"), filepath.Join(dir, "to")
	must.NoError(t, os.WriteFile(from, []byte("#!/bin/sh\nexit 7\n"), 0o700))
	must.NoError(t, copyExecutable(from, to))
	must.FileMode(t, to, 0o755)
	must.EqError(t, exec.Command(to).Run(), "exit status 7")
}

func TestLongTemporaryDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("x", 120))
	must.NoError(t, os.Mkdir(dir, 0o700))
	t.Setenv("TMPDIR", dir)
	w := New(t, Behavior{Exit: true})
	must.Eq(t, "exit status 0", wait(startWorkload(t, w, command(w.Argv()))))
}

// doomedTB is a test that is killed before its cleanups.
type doomedTB struct{ testing.TB }

func (doomedTB) Helper()        {}
func (doomedTB) Cleanup(func()) {}

func init() {
	// A main process that gets no further than its greeting.
	testenv.Program("unready", func() {
		if conn, err := openSocket(os.Args[1], unix.Connect); err == nil && receive(conn, msgWelcome) {
			send(conn, msgMain)
		}
	})
	testenv.Program("doomed", func() {
		w := New(doomedTB{}, Behavior{IgnoreSignals: true, Children: 1})
		cmd := command(w.Argv())
		cmd.Stdout, cmd.Stderr = os.Stdout, nil
		startWorkload(doomedTB{}, w, cmd)
		fmt.Println("ready")
		time.Sleep(time.Hour)
	})
}

func TestWorkloadEndsWhenTheTestCrashes(t *testing.T) {
	r, out, err := os.Pipe()
	must.NoError(t, err)
	defer r.Close()
	cmd := command(testenv.Command("doomed"))
	cmd.Stdout, cmd.Env = out, []string{"TMPDIR=" + t.TempDir()}
	must.NoError(t, cmd.Start())
	must.NoError(t, out.Close())
	deadline, _ := testenv.Context(t).Deadline()
	must.NoError(t, r.SetDeadline(deadline))
	line, err := bufio.NewReader(r).ReadString('\n')
	must.NoError(t, cmd.Process.Kill())
	must.Eq(t, "signal: killed", wait(cmd))
	must.NoError(t, err)
	must.Eq(t, "ready\n", line)

	_, err = io.ReadAll(r) // ends with the last process that holds the pipe
	must.NoError(t, err)
}

func TestCheckLeaksPassesATidyTest(t *testing.T) {
	old, err := os.Create(filepath.Join(t.TempDir(), "old"))
	must.NoError(t, err)
	defer old.Close()

	test := &recorder{TB: t}
	CheckLeaks(test)
	must.NoError(t, os.Remove(old.Name()))
	w := New(test, Behavior{Exit: true})
	wait(startWorkload(t, w, command(w.Argv())))
	must.Eq(t, "", test.end())
}

func TestCheckLeaksFindsEveryKind(t *testing.T) {
	defer func(d time.Duration) { leakGrace = d }(leakGrace)
	leakGrace = 0
	test := &recorder{TB: t}
	CheckLeaks(test)

	file, err := os.Open("/dev/zero")
	must.NoError(t, err)
	defer file.Close()
	block := make(chan struct{})
	defer close(block)
	go func() { <-block }()
	child := exec.Command("cat")
	stdin, err := child.StdinPipe()
	must.NoError(t, err)
	must.NoError(t, child.Start())
	defer wait(child)
	defer stdin.Close()
	w := New(test, Behavior{})
	workload := startWorkload(t, w, command(w.Argv()))
	defer wait(workload)

	report := test.end()
	must.StrContains(t, report, "(/dev/zero)")
	must.StrContains(t, report, "created by github.com/corral/corral/procs/procstest.TestCheckLeaksFindsEveryKind")
	must.StrContains(t, report, fmt.Sprintf("child process %d (", child.Process.Pid))
	must.StrContains(t, report, fmt.Sprintf("workload processes [%d]", workload.Process.Pid))
	must.StrContains(t, report, fmt.Sprintf("zombie %d (", workload.Process.Pid))
}
