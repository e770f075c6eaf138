package cgroupslib_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func init() {
	if len(os.Args) > 1 && strings.HasSuffix(os.Args[len(os.Args)-1], "dead-leader") {
		runtime.LockOSThread() // keeps main on the leader
	}
	testenv.Program("dead-leader", func() {
		unix.RawSyscallNoError(unix.SYS_EXIT, 0, 0, 0) // this thread alone
	})
}

// Every process forks as fast as it can, and outlives its parent.
const forkLoop = `exec 2>/dev/null; f() { while :; do (f &) ; done; }; while :; do (f); done`

func killForkLoop(t *testing.T, k *testcg.Kernel, g *cgroupslib.Group) {
	testcg.Shell(t, g, forkLoop)
	testenv.Eventually(t, "it forks", func() bool { return len(procsOf(t, g)) > 8 })
	must.NoError(t, g.Kill(testenv.Context(t)))
	must.SliceEmpty(t, procsOf(t, g))
	pid := k.Idle(g)
	must.Eq(t, []int{pid}, procsOf(t, g))
}

func TestKillForkLoop(t *testing.T) {
	k := testcg.On(t, testcg.Host(t), "pids")
	killForkLoop(t, k, k.Create("task", limits{PidsMax: cgroupslib.Max(60)}))
}

func TestKillForkLoopWithNoLimitOrFreezer(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Host(t, cgroupslib.WithControllers("cpuacct")))
	killForkLoop(t, k, k.Create("task", none))
}

func TestKillWithoutCgroupKill(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Unified(t))
	g := k.Create("task", none)
	// A read-only file in its place is refused as an old kernel's absent one is.
	file := g.Dir("") + "/cgroup.kill"
	if feature(t, k.Host, "kill").Available {
		must.NoError(t, unix.Mount(file, file, "", unix.MS_BIND, ""))
		defer func() { must.NoError(t, unix.Unmount(file, 0)) }()
		must.NoError(t, unix.Mount("", file, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	}
	killForkLoop(t, k, g)
}

func TestKillDeadLeaderWithLiveThreads(t *testing.T) {
	testcg.EachReal(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", none)
		cmd := testcg.Shell(t, g, `exec "$@"`, testenv.Command("dead-leader")...)
		testenv.Eventually(t, "the leader has ended", func() bool {
			stat, err := os.ReadFile("/proc/" + strconv.Itoa(cmd.Process.Pid) + "/stat")
			must.NoError(t, err)
			return strings.Contains(string(stat), ") Z ")
		})
		must.Eq(t, []int{cmd.Process.Pid}, procsOf(t, g))
		must.NoError(t, g.Remove(testenv.Context(t)))
		must.EqError(t, cmd.Wait(), "signal: killed")
	})
}

func TestKillThreadedCgroups(t *testing.T) {
	k := testcg.On(t, testcg.Unified(t))
	ctx := testenv.Context(t)
	g := k.Create("task", none)
	inside, outside := k.Idle(g), k.Idle(g)
	dir := g.Dir("") + "/threads"
	must.NoError(t, os.Mkdir(dir, 0o755))
	must.NoError(t, os.WriteFile(dir+"/cgroup.type", []byte("threaded"), 0))
	must.NoError(t, os.WriteFile(dir+"/cgroup.threads", []byte(strconv.Itoa(inside)), 0))
	threads, err := g.Child("threads")
	must.NoError(t, err)
	must.Eq(t, []int{inside}, procsOf(t, threads))
	must.SliceContainsAll(t, []int{inside, outside}, procsOf(t, g))

	must.NoError(t, threads.Kill(ctx))
	must.Eq(t, []int{outside}, procsOf(t, g))
	must.NoError(t, os.WriteFile(dir+"/cgroup.threads", []byte(strconv.Itoa(outside)), 0))
	must.NoError(t, g.Remove(ctx))
}

func TestKillMany(t *testing.T) {
	count := testenv.Rounds(300, 3000)
	if testenv.InGuest() {
		count /= 10
	}
	g := testcg.Group(t, limits{PidsMax: cgroupslib.Max(int64(count) + 10)})
	testcg.Shell(t, g, `i=1; while [ $i -lt $1 ]; do sleep 1000 & i=$((i+1)); done; wait`, strconv.Itoa(count))
	testenv.Eventually(t, "all have started", func() bool { return len(procsOf(t, g)) == count })
	must.NoError(t, g.Kill(testenv.Context(t)))
	must.SliceEmpty(t, procsOf(t, g))
}

func TestKillBeneathAFrozenV1Parent(t *testing.T) {
	k := testcg.On(t, testcg.Host(t), "freezer")
	ctx := testenv.Context(t)
	g := k.Create("task", none)
	k.Idle(g)
	must.NoError(t, k.Parent.Freeze(ctx))
	defer func() { must.NoError(t, k.Parent.Thaw(ctx)) }()
	if k.V2 {
		must.NoError(t, g.Kill(ctx))
		return
	}
	must.ErrorIs(t, g.Kill(ctx), cgroupslib.ErrFrozen)
	must.NoError(t, k.Parent.Thaw(ctx))
	must.NoError(t, (*cgfs.Group)(g).WaitEmpty(ctx))
}

// A process that the v1 freezer holds never reaches the v2 freezer.
func TestFreezeThatTimesOutThaws(t *testing.T) {
	if testcg.Host(t).Mode() != cgroupslib.Hybrid {
		t.Skip("needs both freezers")
	}
	ctx := testenv.Context(t)
	v1, g := testcg.Group(t, none), testcg.Child(t, testcg.ParentOn(t, testcg.Unified(t)), "task", none)
	pid := testcg.Shell(t, v1, "exec sleep 1000").Process.Pid
	testcg.Raw(t, g, cgfs.Freezer, func(h *cgfs.Handle) error { return h.Write("cgroup.procs", strconv.Itoa(pid)) })
	must.NoError(t, v1.Freeze(ctx))
	brief, cancel := context.WithTimeout(ctx, 200*ms)
	defer cancel()
	must.ErrorIs(t, g.Freeze(brief), context.DeadlineExceeded)
	must.Eq(t, "0", testcg.Read(t, g, cgfs.Freezer, "cgroup.freeze"))
}

func TestWaitEmptyIsWoken(t *testing.T) {
	testcg.EachReal(t, func(t *testing.T, k *testcg.Kernel) {
		g := k.Create("task", none)
		cmd := testcg.Shell(t, g, "exec sleep 1000")
		brief, cancel := context.WithTimeout(t.Context(), 80*ms)
		defer cancel()
		must.ErrorIs(t, (*cgfs.Group)(g).WaitEmpty(brief), context.DeadlineExceeded)
		defer time.AfterFunc(120*ms, func() { _ = cmd.Process.Kill() }).Stop()
		must.NoError(t, (*cgfs.Group)(g).WaitEmpty(testenv.Context(t)))
		var exit *exec.ExitError
		must.True(t, errors.As(cmd.Wait(), &exit))
	})
}
