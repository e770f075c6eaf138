package launch

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs/internal/vfork"
	"github.com/corral/corral/procs/sandbox"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func spawnHelper(t *testing.T) *helper {
	h, err := spawn(SelfExe, helperName, new(Table))
	must.NoError(t, err)
	t.Cleanup(func() { h.conn.Close() })
	return h
}

// program is a shell that has been prepared.
func program(t *testing.T, script string) *Program {
	p := new(Program)
	t.Cleanup(p.Files.Close)
	must.NoError(t, p.SetCommand([]string{"/bin/sh", "-c", script}, nil))
	null, err := p.Files.Open(os.DevNull, unix.O_RDWR)
	must.NoError(t, err)
	p.Stdio = [3]FD{null, null, null}
	must.NoError(t, p.Prepare())
	return p
}

func replyOn(t *testing.T, c conn) error {
	_, body, err := c.receive()
	must.NoError(t, err)
	return parseFailure(body)
}

func TestHelperExitsWithoutAnOrder(t *testing.T) {
	h := spawnHelper(t)
	h.conn.Close()
	status, err := h.Reap()
	must.NoError(t, err)
	must.Eq(t, exitFailed, status.ExitStatus())
}

func TestHelperRefusesAnotherProtocol(t *testing.T) {
	h := spawnHelper(t)
	must.NoError(t, h.conn.send(header{}, []byte{protocol + 1}))
	must.ErrorContains(t, replyOn(t, h.conn), "speaks protocol")
	_, err := h.Reap()
	must.NoError(t, err)
}

func TestKilledHelperIsNoSuccess(t *testing.T) {
	h := spawnHelper(t)
	must.NoError(t, h.Signal(unix.SIGKILL))
	must.NoError(t, h.Wait(testenv.Context(t)))
	must.ErrorIs(t, h.exchange(testenv.Context(t), &order{Program: new(Program)}, nil), errHungUp)
	must.ErrorContains(t, h.explainDeath(t.Context(), Fail(StepHelper, ErrDied)), "died before the program ran: killed")
	_, err := h.Reap()
	must.NoError(t, err)
}

func TestProgramWaitsForItsParentsLeave(t *testing.T) {
	ran := t.TempDir() + "/ran"
	p := program(t, ": >"+ran)
	h, err := spawn(SelfExe, helperName, &p.Files)
	must.NoError(t, err)
	must.ErrorIs(t, h.exchange(testenv.Context(t), &order{Program: p}, func(header) error { return io.ErrNoProgress }), io.ErrNoProgress)
	h.dismiss(false, true) // which reaps the child too, or the leak check says so
	must.FileNotExists(t, ran)
}

// Both executors must give a script the same meaning.
func TestExecutorsAgree(t *testing.T) {
	for _, inPlace := range []bool{false, true} {
		if !inPlace && !vfork.Supported {
			continue
		}
		c, err := newClone(program(t, ""), 0, false, nil)
		must.NoError(t, err)
		s := &c.script
		s.calls, s.labels, s.step = nil, nil, "step"
		pipe, got := new([2]int32), new([5]byte)
		s.call("pipe", unix.SYS_PIPE2, at(pipe), unix.O_CLOEXEC)
		missing := s.open("/no/such/file", unix.O_RDONLY).tolerate(unix.ENOENT)
		s.fail("not skipped after an error", func() error { return io.EOF })
		missing.onErrorSkipToHere()
		s.call("close", unix.SYS_CLOSE, -1).tolerate(anyErrno)
		write := s.call("write", unix.SYS_WRITE, result(&pipe[1]), "hello", 5)
		count := write.result()
		s.fail("not skipped after a result", func() error { return io.EOF })
		write.ifPositiveSkipToHere()
		s.call("read", unix.SYS_READ, result(&pipe[0]), at(got), count)
		s.call("equal", vfork.Compare, at(new(uint64(1<<40))), at(new(uint64(1<<40))))
		// It fails only if the sixth argument, a bad address, arrives.
		sixth := s.call("sixth", unix.SYS_PSELECT6, 0, 0, 0, 0, at(new([2]int64)), result(new(int32(8)))).tolerate(unix.EFAULT)
		for i := range pipe {
			s.call("close", unix.SYS_CLOSE, result(&pipe[i]))
		}
		s.open("/dev/null/file", unix.O_RDONLY).tolerate(unix.ENOENT)
		s.fail("went on after a failure", func() error { return io.EOF })

		if inPlace {
			runInPlace(s.calls)
			s.failed = true
			err = s.outcome()
		} else {
			if err = c.run(t.Context(), nil); c.task.PID() == 0 {
				continue // no clone3 here
			}
			c.task.discard()
		}
		must.EqError(t, err, "step: open /dev/null/file: not a directory")
		must.Eq(t, "hello", string(got[:]))
		must.Eq(t, unix.EFAULT, sixth.errno())
	}
}

func TestWeakHostIsRefused(t *testing.T) {
	strict, tolerant := &sandbox.Paths{}, &sandbox.Paths{TolerateTruncate: true}
	_, err := handledAccess(tolerant, sandbox.Support{})
	must.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = handledAccess(strict, sandbox.Support{Landlock: 2})
	must.ErrorIs(t, err, errors.ErrUnsupported)
	handled, err := handledAccess(tolerant, sandbox.Support{Landlock: 2})
	must.NoError(t, err)
	must.Eq(t, unix.LANDLOCK_ACCESS_FS_REFER, handled&(unix.LANDLOCK_ACCESS_FS_REFER|unix.LANDLOCK_ACCESS_FS_TRUNCATE))
}

func FuzzMissingInterpreter(f *testing.F) {
	f.Add([]byte("#! /bin/sh\r\n"))
	f.Add([]byte("\x7fELF\x00/lib/ld-musl.so\x00"))
	f.Fuzz(func(t *testing.T, head []byte) { must.ErrorContains(t, missingInterpreter(head), "interpreter") })
}

func init() {
	// It puts itself between the helper and the maker of its socket.
	testenv.Program("go-between", func() {
		cmd := &exec.Cmd{Path: SelfExe, Args: []string{helperName}, Env: []string{marker}, ExtraFiles: []*os.File{os.Stdin}}
		_ = cmd.Run()
	})
}

func TestHelperObeysOnlyItsParent(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must.NoError(t, err)
	ours, theirs := conn{os.NewFile(uintptr(pair[0]), "ours")}, os.NewFile(uintptr(pair[1]), "theirs")
	defer ours.Close()
	argv := testenv.Command("go-between")
	cmd := exec.CommandContext(testenv.Context(t), argv[0], argv[1:]...)
	cmd.Stdin = theirs
	must.NoError(t, cmd.Run())
	theirs.Close()
	must.ErrorContains(t, replyOn(t, ours), "only from its parent")
}

// cancelFrozenClone checks that a child which freezes in g holds up nothing of the caller's.
func cancelFrozenClone(t *testing.T, g, frozen *cgroupslib.Group) {
	t.Helper()
	entry, err := (*cgfs.Group)(g).OpenEntry()
	must.NoError(t, err)
	defer entry.Close()
	p := program(t, "")
	must.NoError(t, p.SetCgroup(entry, true))
	if p.needsHelper() {
		t.Skip("no direct clone here")
	}
	must.NoError(t, frozen.Freeze(testenv.Context(t)))
	r, w, err := os.Pipe()
	must.NoError(t, err)
	defer r.Close()
	defer w.Close()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() {
		child, err := p.StartDirectly(ctx)
		if child != nil {
			_, _ = child.Reap()
		}
		result <- err
	}()
	testenv.Eventually(t, "the child to be in the cgroup", func() bool {
		pids, _ := g.Procs()
		return len(pids) > 0 || len(result) > 0
	})
	runtime.GC() // which stops the world
	w.Close()
	_, err = r.Read(make([]byte, 1))
	must.ErrorIs(t, err, io.EOF) // the child holds no copy
	cancel()
	if err = <-result; errors.Is(err, errNoClone) {
		t.Skip("no direct clone here")
	}
	must.ErrorIs(t, err, context.Canceled)
}

func TestCloneIntoFrozenCgroupCanBeCancelled(t *testing.T) {
	if testcg.Host(t).Mode() == cgroupslib.V1 {
		t.Skip("needs a v2 tree")
	}
	g := testcg.Child(t, testcg.ParentOn(t, testcg.Unified(t)), "task", cgroupslib.Limits{})
	cancelFrozenClone(t, g, g)
}

func TestCloneThatJoinsAFrozenCgroupCanBeCancelled(t *testing.T) {
	testenv.Root(t)
	parent := testcg.Parent(t)
	g := testcg.Child(t, parent, "task", cgroupslib.Limits{})
	if testcg.Host(t).Mode() == cgroupslib.V2 {
		t.Skip("needs cgroup v1")
	}
	cancelFrozenClone(t, g, parent)
	frozen, err := parent.Frozen()
	must.NoError(t, err)
	must.True(t, frozen)
}
