package proc

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

// startTree starts a shell with two children and a grandchild.
func startTree(t *testing.T) (*exec.Cmd, ID) {
	cmd := exec.Command("sh", "-c", "sleep 600 & sh -c 'sleep 600 & echo; wait' & wait")
	out, err := cmd.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, cmd.Start())
	id, err := Identify(cmd.Process.Pid)
	must.NoError(t, err)
	_, err = bufio.NewReader(out).ReadString('\n')
	must.NoError(t, err)
	var family Family
	family.Add(id)
	_, err = family.Scan()
	must.NoError(t, err)
	ctx := testenv.Context(t)
	t.Cleanup(func() {
		must.NoError(t, family.Kill(ctx))
		_ = cmd.Wait()
	})
	return cmd, id
}

func TestBothWalksAgree(t *testing.T) {
	_, id := startTree(t)
	root, err := id.Stat()
	must.NoError(t, err)
	pids := func(list []Stat, err error) (pids []int) {
		must.NoError(t, err)
		for _, s := range list {
			pids = append(pids, s.PID)
		}
		return slices.Sorted(slices.Values(pids))
	}
	scanned, err := scanChildren()
	must.NoError(t, err)
	want := pids(Walk([]Stat{root, root}))
	must.Len(t, 4, want)
	must.Eq(t, want, pids(walk([]Stat{root}, scanned)))

	// An earlier holder of the PID has none of these children.
	root.Start--
	must.Eq(t, []int{root.PID}, pids(Walk([]Stat{root})))
	must.Eq(t, []int{root.PID}, pids(walk([]Stat{root}, scanned)))
}

func TestWaitCanBeRepeatedAndCancelled(t *testing.T) {
	cmd, id := startTree(t)
	fd, err := Open(id)
	must.NoError(t, err)
	defer fd.Close()
	patient, results := testenv.Context(t), make(chan error)
	impatient, cancel := context.WithCancel(patient)
	for _, ctx := range []context.Context{impatient, patient, impatient, patient} {
		go func() { results <- fd.Wait(ctx) }()
	}
	cancel()
	must.ErrorIs(t, <-results, context.Canceled)
	must.ErrorIs(t, <-results, context.Canceled)
	must.True(t, fd.Running())
	doomed := func() bool {
		doomed, err := Doomed(id.PID)
		must.NoError(t, err)
		return doomed
	}
	must.False(t, doomed())
	must.NoError(t, fd.Signal(syscall.SIGKILL))
	must.True(t, doomed())
	must.NoError(t, <-results)
	must.NoError(t, <-results)
	must.True(t, doomed())

	must.EqError(t, cmd.Wait(), "signal: killed")
	must.ErrorIs(t, fd.Signal(0), ErrGone)
	_, err = Open(id)
	must.ErrorIs(t, err, ErrGone)
	fd.Close()
	must.ErrorIs(t, fd.Wait(patient), os.ErrClosed)
}
