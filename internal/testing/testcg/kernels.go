package testcg

import (
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testenv"
)

// Kernel is a real or a fake host, with the same ways to put load on either.
type Kernel struct {
	t      *testing.T
	Host   *cgroupslib.Host
	Parent *cgroupslib.Group
	V2     bool
	// Fake is nil on a real kernel.
	Fake *cgrouptest.Fake
}

// Each is the conformance suite: it runs f on both fakes and on the real kernel.
// A test that names no controller also runs on a hybrid host's bare v2 tree.
func Each(t *testing.T, f func(*testing.T, *Kernel), controllers ...string) {
	t.Helper()
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		if testenv.InGuest() {
			break // a fake is the same everywhere, and guests are slow
		}
		t.Run("fake-"+string(mode), func(t *testing.T) {
			fake := cgrouptest.New(t, mode)
			k := On(t, fake.Host(), controllers...)
			k.Fake = fake
			f(t, k)
		})
	}
	EachReal(t, f, controllers...)
}

// EachReal is Each without the fakes.
func EachReal(t *testing.T, f func(*testing.T, *Kernel), controllers ...string) {
	t.Helper()
	t.Run("real", func(t *testing.T) { f(t, On(t, Host(t), controllers...)) })
	if host, _ := cgroupslib.Detect(); len(controllers) == 0 && host.Mode() == cgroupslib.Hybrid {
		t.Run("real-unified", func(t *testing.T) { f(t, On(t, Unified(t))) })
	}
}

// On claims a throwaway parent on a host.
func On(t *testing.T, host *cgroupslib.Host, controllers ...string) *Kernel {
	t.Helper()
	parent := ParentOn(t, host, controllers...)
	return &Kernel{t: t, Host: host, Parent: parent, V2: parent.Location().V2 != ""}
}

// Create makes a group in the parent.
func (k *Kernel) Create(name string, limits cgroupslib.Limits) *cgroupslib.Group {
	k.t.Helper()
	return k.CreateIn(k.Parent, name, limits)
}

// CreateIn makes a group in another.
func (k *Kernel) CreateIn(parent *cgroupslib.Group, name string, limits cgroupslib.Limits) *cgroupslib.Group {
	k.t.Helper()
	g, err := parent.Create(testenv.Context(k.t), name, limits)
	must.NoError(k.t, err)
	return g
}

// Idle puts a process in g that does nothing, and returns its PID.
func (k *Kernel) Idle(g *cgroupslib.Group) int {
	k.t.Helper()
	if k.Fake != nil {
		return k.Fake.AddProcess(g)
	}
	return Shell(k.t, g, "exec sleep 1000").Process.Pid
}

// Hold puts a process in g that holds that much memory, which cannot be reclaimed.
func (k *Kernel) Hold(g *cgroupslib.Group, bytes int) {
	k.t.Helper()
	if k.Fake != nil {
		k.Fake.AddProcess(g)
		k.Fake.SetUsage(g, cgrouptest.Usage{Anon: uint64(bytes), System: 1e7})
		return
	}
	// It fills its buffer, then blocks on a pipe that nobody reads.
	Shell(k.t, g, "exec dd if=/dev/zero count=1 bs="+strconv.Itoa(bytes))
	testenv.Eventually(k.t, "the memory is in use", func() bool {
		stats, err := g.Stats()
		must.NoError(k.t, err)
		return stats.Memory.Anon.Value >= uint64(bytes)*9/10
	})
}

// Overrun has a process in g killed for the memory limit of limited, which is g or
// an ancestor, and returns when it is dead.
func (k *Kernel) Overrun(g, limited *cgroupslib.Group) {
	k.t.Helper()
	limits, err := limited.Limits()
	must.NoError(k.t, err)
	most, _ := limits.MemoryMax.Value()
	must.Positive(k.t, most)
	if k.Fake != nil {
		k.Fake.AddProcess(g)
		k.Fake.OOMKillFor(g, limited)
		return
	}
	err = Shell(k.t, g, "exec dd if=/dev/zero of=/dev/null count=1 bs="+strconv.FormatInt(4*most, 10)).Wait()
	must.EqError(k.t, err, "signal: killed")
}

// Shell runs a script in a real group, without package procs, which is built on what
// these tests test. The shell is killed and reaped when the test ends.
func Shell(t testing.TB, g *cgroupslib.Group, script string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("/bin/sh", append([]string{"-c", "echo; read go || exit; " + script, "sh"}, args...)...)
	stdin, err := cmd.StdinPipe()
	must.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	must.NoError(t, err)
	cmd.Stderr = os.Stderr
	must.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = (*cgfs.Group)(g).ThawTree()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	// On recent kernels Start can return while the child still shares the test's memory,
	// and an OOM kill of it would then end the test too.
	_, err = stdout.Read(make([]byte, 1))
	must.NoError(t, err)
	for _, n := range (*cgfs.Group)(g).Nodes() {
		must.NoError(t, n.Do(func(h *cgfs.Handle) error { return h.Write("cgroup.procs", strconv.Itoa(cmd.Process.Pid)) }))
	}
	_, err = stdin.Write([]byte("\n"))
	must.NoError(t, err)
	return cmd
}

// Raw calls f with the cgroup that has a controller's files, behind the library's back.
func Raw(t testing.TB, g *cgroupslib.Group, c cgfs.Controller, f func(*cgfs.Handle) error) {
	t.Helper()
	n, err := (*cgfs.Group)(g).Node(c)
	must.NoError(t, err)
	must.NoError(t, n.Do(f))
}

// Read returns a control file.
func Read(t testing.TB, g *cgroupslib.Group, c cgfs.Controller, file string) (text string) {
	t.Helper()
	Raw(t, g, c, func(h *cgfs.Handle) (err error) {
		text, err = h.Read(file)
		return err
	})
	return text
}
