package oomscore_test

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/oomscore"
)

func sleeper(t *testing.T) int {
	cmd := exec.Command("sleep", "1000")
	must.NoError(t, cmd.Start())
	t.Cleanup(func() {
		must.NoError(t, cmd.Process.Kill())
		must.Error(t, cmd.Wait())
	})
	return cmd.Process.Pid
}

func score(t *testing.T, pid int) int {
	t.Helper()
	n, err := oomscore.Get(pid)
	must.NoError(t, err)
	return n
}

func TestGetAndSet(t *testing.T) {
	pid := sleeper(t)
	must.NoError(t, oomscore.Set(pid, 1000))
	for _, bad := range [][2]int{{pid, 1001}, {pid, -1001}, {0, 0}, {-1, 0}} {
		must.ErrorIs(t, oomscore.Set(bad[0], bad[1]), fs.ErrInvalid)
	}
	must.Eq(t, 1000, score(t, pid))

	const impossible = 1 << 23
	_, err := oomscore.Get(impossible)
	must.ErrorIs(t, err, syscall.ESRCH)
	must.ErrorIs(t, oomscore.Set(impossible, 0), fs.ErrNotExist)
}

func TestLowering(t *testing.T) {
	pid := sleeper(t)
	err := oomscore.Set(pid, -1000)
	if err == nil || testenv.InGuest() {
		must.NoError(t, err)
		must.Eq(t, -1000, score(t, pid))
		return
	}
	must.ErrorIs(t, err, fs.ErrPermission)
	must.ErrorContains(t, err, "CAP_SYS_RESOURCE")
}

func TestSystemWideKill(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Host(t), "memory")
	g := k.Create("task", none)
	events, bystander := watch(t, g), watch(t, k.Create("bystander", none))
	victim := testcg.Shell(t, k.CreateIn(g, "inner", none), "exec sleep 1000")
	must.NoError(t, oomscore.Set(victim.Process.Pid, 1000))
	must.NoError(t, os.WriteFile("/proc/sysrq-trigger", []byte("f"), 0))
	must.EqError(t, victim.Wait(), "signal: killed")
	expect(t, events, 1, oomscore.Unknown)
	must.NoError(t, k.Parent.Remove(testenv.Context(t)))
	must.Zero(t, drain(t, bystander))
}

func TestLocalEventsMountOption(t *testing.T) {
	testenv.Guest(t)
	if testcg.Host(t).Mode() != cgroupslib.V2 {
		t.Skip("needs v2")
	}
	must.NoError(t, unix.Mount("", "/sys/fs/cgroup", "", unix.MS_REMOUNT, "memory_localevents"))
	t.Cleanup(func() { must.NoError(t, unix.Mount("", "/sys/fs/cgroup", "", unix.MS_REMOUNT, "")) })
	k := testcg.On(t, testcg.Host(t), "memory")
	events, g := watch(t, k.Parent), k.Create("task", tight)
	k.Overrun(g, g)
	expect(t, events, 1, oomscore.Unknown)
	must.Eq(t, 1, kills(t, k.Parent))
}

func TestGroupKill(t *testing.T) {
	l := tight
	l.OOMGroup = new(true)
	k := testcg.On(t, testcg.Host(t), "memory")
	g := testcg.Child(t, k.Parent, "task", l)
	idle := testcg.Shell(t, g, "exec sleep 1000")
	k.Overrun(g, g)
	must.EqError(t, idle.Wait(), "signal: killed")
	must.GreaterEq(t, 2, kills(t, g))
}

func count(t *testing.T, dir string) int {
	entries, err := os.ReadDir(dir)
	must.NoError(t, err)
	return len(entries)
}

func TestManyWatchers(t *testing.T) {
	k := testcg.On(t, testcg.Host(t, cgroupslib.WithControllers("memory")), "memory")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	must.Zero(t, kills(t, k.Parent))
	descriptors, threads := count(t, "/proc/self/fd"), count(t, "/proc/self/task")

	// Even the quick count is past the 128 inotify instances that a user has.
	groups := make([]*cgroupslib.Group, testenv.Rounds(140, 2000))
	watches := make([]<-chan oomscore.Event, len(groups))
	for i := range groups {
		groups[i] = k.Create(strconv.Itoa(i), tight)
		var err error
		watches[i], err = oomscore.Watch(ctx, groups[i])
		must.NoError(t, err)
	}
	must.Less(t, threads+20, count(t, "/proc/self/task"))
	last := len(groups) - 1
	k.Overrun(groups[last], groups[last])
	expect(t, watches[last], 1, oomscore.OwnLimit)

	for i := range len(groups) / 2 {
		must.NoError(t, groups[i].Remove(ctx))
		must.Zero(t, drain(t, watches[i]))
	}
	cancel()
	for _, events := range watches {
		must.Zero(t, drain(t, events))
	}
	must.Eq(t, descriptors, count(t, "/proc/self/fd"))
}
