package cgroupslib_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func init() {
	// A task of the caller's own user takes all rights to its child cgroups away.
	testenv.Program("locked-out", func() {
		s := scene{ctx: context.Background()}
		var opts []cgroupslib.Option
		if os.Args[1] != "" {
			opts = append(opts, cgroupslib.WithMountPoint(os.Args[1]))
		}
		host := s.detect(opts...)
		self, err := host.Self()
		must.NoError(s, err)
		for _, n := range (*cgfs.Group)(self).Nodes() {
			files, _ := filepath.Glob(n.Dir() + "/*")
			for _, file := range append(files, n.Dir()) {
				must.NoError(s, os.Chown(file, 65534, 65534))
			}
		}
		s.becomeNobody()
		parent, err := host.Claim(s.ctx, "parent")
		must.NoError(s, err)
		for _, holdsCaller := range []bool{false, true} {
			g, err := parent.Create(s.ctx, "task", none)
			must.NoError(s, err)
			outer, err := g.Create(s.ctx, "outer", none)
			must.NoError(s, err)
			inner, err := outer.Create(s.ctx, "inner", none)
			must.NoError(s, err)
			cmd, pid := exec.Command("sleep", "1000"), 0
			if !holdsCaller {
				must.NoError(s, cmd.Start())
				pid = cmd.Process.Pid
			}
			for _, n := range (*cgfs.Group)(inner).Nodes() {
				must.NoError(s, os.WriteFile(n.Dir()+"/cgroup.procs", fmt.Append(nil, pid), 0))
				for _, locked := range []string{n.Dir() + "/cgroup.procs", n.Dir(), filepath.Dir(n.Dir())} {
					must.NoError(s, os.Chmod(locked, 0))
				}
			}
			must.ErrorIs(s, failure(g.Procs()), os.ErrPermission)
			if holdsCaller {
				must.ErrorIs(s, g.Remove(s.ctx), cgroupslib.ErrProtected)
				return
			}
			must.NoError(s, g.Remove(s.ctx))
			must.EqError(s, cmd.Wait(), "signal: killed")
		}
	})
}

func TestKillWhenLockedOutOfAChild(t *testing.T) {
	testenv.Root(t)
	testcg.EachReal(t, func(t *testing.T, k *testcg.Kernel) {
		mount := pick(k.V2, "", (*cgfs.Host)(k.Host).Hierarchies()[0].Mount)
		must.NoError(t, testcg.Shell(t, k.Create("user", none), `exec "$@"`, testenv.Command("locked-out", mount)...).Wait())
	})
}

func TestKillPastAChildThatIsMountedOver(t *testing.T) {
	shortage.Isolated(t, func(t *testing.T) {
		testcg.EachReal(t, func(t *testing.T, k *testcg.Kernel) {
			g := k.Create("task", none)
			for _, n := range (*cgfs.Group)(k.CreateIn(g, "covered", none)).Nodes() {
				must.NoError(t, unix.Mount("tmpfs", n.Dir(), "tmpfs", 0, ""))
				defer func() { must.NoError(t, unix.Unmount(n.Dir(), 0)) }()
			}
			cmd := testcg.Shell(t, k.CreateIn(g, "open", none), "exec sleep 1000")
			if err := g.Kill(testenv.Context(t)); k.V2 {
				must.NoError(t, err)
			} else { // nothing says that the covered cgroup is empty
				must.ErrorContains(t, err, "another file system is mounted")
			}
			must.EqError(t, cmd.Wait(), "signal: killed")
		})
	})
}

// On a hybrid host, the v1 freezer makes a process that v2 can neither freeze nor kill.
func stuckProcess(t *testing.T, g *cgroupslib.Group) {
	if testcg.Host(t).Mode() != cgroupslib.Hybrid {
		t.Skip("needs both freezers")
	}
	v1 := testcg.Group(t, none)
	pid := testcg.Shell(t, v1, "exec sleep 1000").Process.Pid
	testcg.Raw(t, g, cgfs.Freezer, func(h *cgfs.Handle) error { return h.Write("cgroup.procs", fmt.Sprint(pid)) })
	must.NoError(t, v1.Freeze(testenv.Context(t)))
}

func TestReconcileGoesPastAStuckChild(t *testing.T) {
	k := testcg.On(t, testcg.Unified(t))
	stuckProcess(t, k.Create("a", none))
	k.Idle(k.Create("b", none))
	k.Create("c", none)
	ctx, cancel := context.WithCancel(testenv.Context(t))
	defer cancel()
	reports := make(chan cgroupslib.Report, 1)
	go func() {
		report, _ := k.Parent.Reconcile(ctx, wanting("lost"), now, cgroupslib.KillInUse())
		reports <- report
	}()
	testenv.Eventually(t, "the others are removed", func() bool { return len(childrenOf(t, k.Parent)) == 1 })
	if testenv.Rounds(0, 1) == 0 {
		cancel() // it would give up by itself
	}
	report := <-reports
	must.Eq(t, []string{"b", "c"}, report.Removed)
	must.Eq(t, []string{"lost"}, report.Missing)
	must.ErrorContains(t, report.Failed["a"], "1 processes are still there")
}

func TestReconcileAgesAGroupThatMakesChildren(t *testing.T) {
	testcg.EachReal(t, func(t *testing.T, k *testcg.Kernel) {
		const grace = 200 * time.Millisecond
		var groups []*cgroupslib.Group
		for _, name := range []string{"marked", "unmarked"} {
			groups = append(groups, k.Create(name, none))
		}
		must.NoError(t, (*cgfs.Group)(groups[1]).SetAttr(cgfs.AttrCreated, ""))
		made := 0
		testenv.Eventually(t, "both are removed", func() bool {
			made++
			for _, g := range groups {
				if _, err := g.Create(t.Context(), fmt.Sprint("child", made), none); !errors.Is(err, cgroupslib.ErrGone) {
					must.NoError(t, err)
				}
			}
			must.NoError(t, failure(k.Parent.Reconcile(t.Context(), wanting(), cgroupslib.WithGrace(grace))))
			return len(childrenOf(t, k.Parent)) == 0
		})
	})
}

func TestFreezeWaitsForEveryCgroup(t *testing.T) {
	for name, stuckInChild := range map[string]bool{"beside an empty child": false, "in a child": true} {
		t.Run(name, func(t *testing.T) {
			k := testcg.On(t, testcg.Unified(t))
			g := k.Create("task", none)
			stuckProcess(t, pick(stuckInChild, g, k.CreateIn(g, "child", none)))
			k.Idle(g)
			brief, cancel := context.WithTimeout(t.Context(), 200*ms)
			defer cancel()
			must.ErrorIs(t, g.Freeze(brief), context.DeadlineExceeded)
		})
	}
}

// A shell is often in vfork, where it sleeps uninterruptibly although it is frozen.
func TestFreezeAShellBesideAnEmptyChild(t *testing.T) {
	k := testcg.On(t, testcg.Unified(t))
	ctx := testenv.Context(t)
	g := k.Create("task", none)
	must.NoError(t, os.Mkdir(g.Dir("")+"/child", 0o755))
	testcg.Shell(t, g, "while :; do /bin/sleep 0; done")
	for range testenv.Rounds(30, 1000) {
		must.NoError(t, g.Freeze(ctx))
		must.NoError(t, g.Thaw(ctx))
	}
	must.NoError(t, g.Kill(ctx))
}

func TestFreezeWaitsForAThrottledWriter(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Unified(t), "io")
	g := k.Create("task", none)
	must.NoError(t, os.Mkdir(g.Dir("")+"/child", 0o755))
	testcg.Raw(t, g, cgfs.IO, func(h *cgfs.Handle) error { return h.Write("io.max", "1:0 wbps=524288") })
	proc := fmt.Sprint("/proc/", testcg.Shell(t, g, "exec dd if=/dev/zero of=/dev/ram0 bs=1M count=100 oflag=direct").Process.Pid)
	state := func() string {
		stat, err := os.ReadFile(proc + "/stat")
		must.NoError(t, err)
		return strings.Join(strings.Fields(string(stat))[1:3], " ")
	}
	testenv.Eventually(t, "it is throttled", func() bool { return state() == "(dd) D" })
	must.NoError(t, g.Freeze(testenv.Context(t)))
	must.Eq(t, "(dd) S", state())
}
