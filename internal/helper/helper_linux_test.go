package helper

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testenv"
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
