package helper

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
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestHelperExitsWithoutAnOrder(t *testing.T) {
	child, err := Spawn(Options{})
	must.NoError(t, err)
	status, err := child.Reap()
	must.NoError(t, err)
	must.Eq(t, exitFailed, status.ExitStatus())
}

func TestHelperRefusesAnotherProtocol(t *testing.T) {
	child, err := Spawn(Options{})
	must.NoError(t, err)
	must.NoError(t, child.conn.send(map[string]any{"Protocol": protocol + 1, "Files": "of another type"}, 0, nil))
	_, err = child.conn.readReply()
	must.ErrorContains(t, err, "speaks protocol")
	_, err = child.Reap()
	must.NoError(t, err)
}

func TestKilledHelperIsNoSuccess(t *testing.T) {
	child, err := Spawn(Options{})
	must.NoError(t, err)
	must.NoError(t, child.Signal(unix.SIGKILL))
	must.NoError(t, child.Wait(testenv.Context(t)))
	must.ErrorContains(t, child.Exec(testenv.Context(t), &Program{Path: "/bin/sh"}, Files{}), "died before the program ran")
	_, err = child.Reap()
	must.NoError(t, err)
}

func init() {
	// It puts itself between the helper and the maker of its socket.
	testenv.Program("go-between", func() {
		cmd := &exec.Cmd{Path: selfExe, Args: []string{helperName}, Env: []string{marker}, ExtraFiles: []*os.File{os.Stdin}}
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
	_, err = ours.readReply()
	must.ErrorContains(t, err, "only from its parent")
}

// cancelFrozenClone checks that a child which freezes in g holds up nothing of the caller's.
func cancelFrozenClone(t *testing.T, g *cgroupslib.Group, files Files, cgroup int, rescue func(pid int)) {
	t.Helper()
	r, w, err := os.Pipe()
	must.NoError(t, err)
	defer r.Close()
	defer w.Close()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := Clone(ctx, &Program{Path: "/bin/sh"}, files, cgroup, rescue)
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
	if err = <-result; errors.Is(err, ErrNeedsHelper) {
		t.Skip("no direct clone here")
	}
	must.ErrorIs(t, err, context.Canceled)
}

func TestCloneIntoFrozenCgroupCanBeCancelled(t *testing.T) {
	if testcg.Host(t).Mode() == cgroupslib.V1 {
		t.Skip("needs a v2 tree")
	}
	g := testcg.Child(t, testcg.ParentOn(t, testcg.Unified(t)), "task", cgroupslib.Limits{})
	must.NoError(t, g.Freeze(testenv.Context(t)))
	dir, err := os.Open(g.Dir("freezer"))
	must.NoError(t, err)
	defer dir.Close()
	fd := int(dir.Fd())
	cancelFrozenClone(t, g, Files{Stdio: [3]int{fd, fd, fd}}, fd, nil)
}

func TestCloneThatJoinsAFrozenCgroupCanBeCancelled(t *testing.T) {
	testenv.Root(t)
	parent := testcg.Parent(t)
	g := testcg.Child(t, parent, "task", cgroupslib.Limits{})
	entry, err := (*cgfs.Group)(g).OpenEntry()
	must.NoError(t, err)
	defer entry.Close()
	if !entry.JoinsDirectly() {
		t.Skip("needs cgroup v1")
	}
	null, err := os.Open(os.DevNull)
	must.NoError(t, err)
	defer null.Close()
	fd := int(null.Fd())
	files := Files{Stdio: [3]int{fd, fd, fd}}
	join, err := entry.Files()
	must.NoError(t, err)
	for _, f := range join {
		files.Join = append(files.Join, int(f.Fd()))
	}
	must.NoError(t, parent.Freeze(testenv.Context(t)))
	cancelFrozenClone(t, g, files, -1, entry.Rescue)
	frozen, err := parent.Frozen()
	must.NoError(t, err)
	must.True(t, frozen)
}
