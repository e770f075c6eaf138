package cgroupslib_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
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

const usual = "/sys/fs/cgroup"

// A scene runs in a process of its own, with mounts of its own, in a group of its own.
type scene struct {
	ctx   context.Context
	group *cgroupslib.Group
	v2    bool
}

func (scene) Helper() {}

func (scene) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format, args...)
	os.Exit(1)
}

func (s scene) detect(opts ...cgroupslib.Option) *cgroupslib.Host {
	host, err := cgroupslib.Detect(opts...)
	must.NoError(s, err)
	return host
}

func (s scene) mount(source, target, kind string, flags uintptr, data string) {
	must.NoError(s, os.MkdirAll(target, 0o755))
	must.NoError(s, unix.Mount(source, target, kind, flags, data))
}

// remount mounts the hierarchies afresh at dir.
func (s scene) remount(dir string) {
	must.NoError(s, unix.Unmount(usual, unix.MNT_DETACH))
	s.mount("tmpfs", dir, "tmpfs", 0, "")
	if s.v2 {
		s.mount("cgroup2", dir, "cgroup2", 0, "")
		return
	}
	for _, set := range []string{"cpuacct,cpu", "memory", "pids", "freezer"} {
		s.mount("cgroup", dir+"/"+set, "cgroup", 0, set)
	}
}

// work claims a parent twice, and makes a limited group in it.
func (s scene) work(host *cgroupslib.Host) *cgroupslib.Group {
	parent, err := host.Claim(s.ctx, "parent")
	must.NoError(s, err)
	want := limits{CPUWeight: cgroupslib.Weight(7), MemoryMax: cgroupslib.Max(32 * mib), PidsMax: cgroupslib.Max(9)}
	g, err := parent.Create(s.ctx, "task", want)
	must.NoError(s, err)
	got := limitsOf(s, g)
	must.Eq(s, want, limits{CPUWeight: got.CPUWeight, MemoryMax: got.MemoryMax, PidsMax: got.PidsMax})
	must.True(s, statsOf(s, g).CPU.Total.Valid)
	must.NoError(s, g.Freeze(s.ctx))
	must.NoError(s, g.Thaw(s.ctx))
	again, err := host.Claim(s.ctx, "parent")
	must.NoError(s, err)
	must.Eq(s, parent.Location(), again.Location())
	resolved, err := cgfs.Resolve((*cgfs.Group)(g).Ref())
	must.NoError(s, err)
	must.Eq(s, g.Location(), (*cgroupslib.Group)(resolved).Location())
	must.NoError(s, failure(host.OpenAt(g.Location())))
	return g
}

func (s scene) becomeNobody() {
	must.NoError(s, syscall.Setgid(65534))
	must.NoError(s, syscall.Setuid(65534))
}

var scenes = map[string]func(scene){
	"as booted": func(s scene) {
		host := s.detect()
		g := s.work(host)
		must.Eq(s, s.group.String()+"/parent/task", g.String())
		must.Eq(s, g.Dir("cpu"), g.Dir("cpuacct"))
		self, err := host.Self()
		must.NoError(s, err)
		must.Eq(s, s.group.String()+pick(s.v2, "", "/corral-caller"), self.String())
		for _, name := range []string{"memory", "hugetlb", "swap", "writable", "delegated", "hugetlb-reservations"} {
			must.True(s, feature(s, host, name).Available, must.Sprint(name))
		}
		must.Eq(s, s.v2, feature(s, host, "io-hierarchy").Available)
		must.False(s, feature(s, host, "memory-protection").Available) // the scene's group has none
		for name, file := range map[string]string{
			"cpu-burst":   g.Dir("cpu") + pick(s.v2, "/cpu.cfs_burst_us", "/cpu.max.burst"),
			"memory-peak": g.Dir("memory") + pick(s.v2, "/memory.max_usage_in_bytes", "/memory.peak"),
			"kill":        g.Dir("freezer") + "/cgroup.kill",
		} {
			must.Eq(s, failure(os.Stat(file)) == nil, feature(s, host, name).Available, must.Sprint(name))
		}
		if !s.v2 {
			must.NoError(s, failure(host.OpenAt(cgroupslib.Location{V1: map[string]string{"cpu": usual + "/cpu" + g.String()}})))
			_, err := host.OpenAt(cgroupslib.Location{V1: map[string]string{"cpu": g.String(), "cpuacct": "/"}})
			must.ErrorContains(s, err, "mounted together")
		}
	},
	"over a tmpfs, or co-mounted the other way": func(s scene) {
		s.remount(usual)
		must.Eq(s, pick(s.v2, cgroupslib.V1, cgroupslib.V2), s.detect().Mode())
		s.work(s.detect())
	},
	"elsewhere": func(s scene) {
		const dir = "/tmp/else: where\\"
		ref := (*cgfs.Group)(s.group).Ref()
		s.remount(dir)
		must.ErrorIs(s, failure(cgroupslib.Detect(cgroupslib.WithMountPoint(usual))), cgroupslib.ErrUnavailable)
		g := s.work(s.detect(cgroupslib.WithMountPoint(dir + "/")))
		must.StrHasPrefix(s, dir+"/", g.Dir("memory"))
		must.NoError(s, failure(s.detect().Open(g.String())))
		// A process that cannot see the old mounts must not say that the group is gone.
		must.ErrorIs(s, failure(cgfs.Resolve(ref)), cgroupslib.ErrUnavailable)
	},
	"container without a cgroup namespace": func(s scene) {
		for _, n := range (*cgfs.Group)(s.group).Nodes() {
			s.mount(n.Dir(), n.Hierarchy.Mount, "", unix.MS_BIND, "")
		}
		host := s.detect()
		must.Eq(s, "/parent/task", s.work(host).String())
		must.NoError(s, failure(host.Open(s.group.String()+"/parent")))
		top, err := host.Open("/")
		must.NoError(s, err)
		must.ErrorIs(s, top.Kill(s.ctx), cgroupslib.ErrProtected)
	},
	"container with a cgroup namespace": func(s scene) {
		must.ErrorContains(s, failure(s.detect().Self()), "outside the part of the hierarchy")
		s.remount(usual)
		must.Eq(s, "/parent/task", s.work(s.detect()).String())
	},
	"read-only": func(s scene) {
		for _, n := range (*cgfs.Group)(s.group).Nodes() {
			s.mount("", n.Hierarchy.Mount, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
		}
		checkPlainUser(s, s.detect())
		must.StrContains(s, feature(s, s.detect(), "writable").Reason, "read-only")
	},
	"hidden or absent": func(s scene) {
		s.mount("tmpfs", usual, "tmpfs", 0, "")
		host := s.detect()
		must.Eq(s, cgroupslib.None, host.Mode())
		must.StrContains(s, feature(s, host, "memory").Reason, "no cgroup file system is mounted")
		must.ErrorIs(s, failure(host.Claim(s.ctx, "parent")), cgroupslib.ErrUnavailable)
	},
	"plain user": func(s scene) {
		s.becomeNobody()
		checkPlainUser(s, s.detect())
	},
	"plain user with delegation": func(s scene) {
		// Only what the kernel's manual says to hand over, so any other write fails.
		for _, n := range (*cgfs.Group)(s.group).Nodes() {
			for _, name := range pick(s.v2, []string{".", "cgroup.procs", "tasks"}, []string{".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control"}) {
				must.NoError(s, os.Chown(filepath.Join(n.Dir(), name), 65534, 65534))
			}
		}
		s.becomeNobody()
		g := s.work(s.detect())
		must.NoError(s, g.Set(s.ctx, everyLimitOn(s, s.detect(), g)))
		cmd := exec.Command("sleep", "1000")
		must.NoError(s, cmd.Start())
		must.NoError(s, os.WriteFile(g.Dir("freezer")+"/cgroup.procs", fmt.Append(nil, cmd.Process.Pid), 0))
		must.NoError(s, g.Remove(s.ctx))
		must.EqError(s, cmd.Wait(), "signal: killed")
	},
	"shared with another process": func(s scene) {
		cmd := exec.Command("sleep", "1000")
		must.NoError(s, cmd.Start())
		_, err := s.detect().Claim(s.ctx, "parent")
		must.NoError(s, cmd.Process.Kill())
		must.Error(s, cmd.Wait())
		if !s.v2 {
			must.NoError(s, err)
			return
		}
		must.ErrorIs(s, err, cgroupslib.ErrNotDelegated)
		must.ErrorContains(s, err, "Delegate=yes")
		must.SliceEmpty(s, childrenOf(s, s.group))
	},
}

func init() {
	testenv.Program("scene", func() {
		s := scene{ctx: context.Background()}
		if len(os.Args) == 2 { // start again, in new namespaces
			argv := testenv.Command("scene", os.Args[1], "unshared")
			flags := unix.CLONE_NEWNS
			if os.Args[1] == "container with a cgroup namespace" {
				flags |= unix.CLONE_NEWCGROUP
			}
			runtime.LockOSThread()
			must.NoError(s, unix.Unshare(flags))
			must.NoError(s, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
			must.NoError(s, unix.Exec(argv[0], argv, os.Environ()))
		}
		host := s.detect()
		s.v2 = host.Mode() == cgroupslib.V2
		s.group, _ = host.Self()
		scenes[os.Args[1]](s)
	})
}

func TestHosts(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Host(t))
	for name := range scenes {
		t.Run(name, func(t *testing.T) {
			g := k.Create("a b:"+name, none)
			must.NoError(t, testcg.Shell(t, g, `exec "$@"`, testenv.Command("scene", name)...).Wait())
		})
	}
}

func TestMode(t *testing.T) {
	host := testcg.Host(t)
	magic := func(dir string) bool {
		var st unix.Statfs_t
		return unix.Statfs(dir, &st) == nil && st.Type == unix.CGROUP2_SUPER_MAGIC
	}
	must.Eq(t, pick(magic(usual), pick(magic(usual+"/unified"), cgroupslib.V1, cgroupslib.Hybrid), cgroupslib.V2), host.Mode())
	must.ErrorIs(t, failure(cgroupslib.Detect(cgroupslib.WithMountPoint("/no/such/place"))), fs.ErrNotExist)
}

func TestRequire(t *testing.T) {
	k := testcg.On(t, testcg.Host(t), "cpu", "pids")
	ctx := testenv.Context(t)
	outer := k.Create("outer", none)
	borrowed, err := k.Host.OpenAt(outer.Location())
	must.NoError(t, err)
	// On v2 this is given memory and pids alone.
	under := cgroupslib.Under(k.CreateIn(borrowed, "service", none).String())
	_, err = k.Host.Claim(ctx, "parent", under, cgroupslib.RequireDelegated("cpu"))
	must.Eq(t, k.V2, errors.Is(err, cgroupslib.ErrNotDelegated), must.Sprint(err))
	must.NoError(t, failure(k.Host.Claim(ctx, "parent", under, cgroupslib.RequireDelegated("pids"))))
}

func TestSwapLimit(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Host(t), "memory")
	swapOn(t)
	g := k.Create("swaps", limits{MemoryMax: cgroupslib.Max(8 * mib), SwapMax: cgroupslib.Max(16 * mib)})
	testcg.Shell(t, g, "exec dd if=/dev/zero count=1 bs=12M")
	testenv.Eventually(t, "it swaps", func() bool { return statsOf(t, g).Memory.Swap.Value > 2*mib })
	must.NoError(t, g.Kill(testenv.Context(t)))
	must.NoError(t, g.Set(t.Context(), limits{SwapMax: cgroupslib.Max(0)}))
	k.Overrun(g, g)

	// The new swap limit decides whether a smaller memory limit fits.
	must.NoError(t, g.Set(t.Context(), limits{MemoryMax: cgroupslib.Max(64 * mib), SwapMax: cgroupslib.Max(64 * mib)}))
	k.Hold(g, 12*mib)
	must.ErrorIs(t, g.Set(t.Context(), limits{MemoryMax: cgroupslib.Max(8 * mib), SwapMax: cgroupslib.Max(0)}), cgroupslib.ErrBelowUsage)
	must.NoError(t, g.Set(t.Context(), limits{SwapMax: cgroupslib.Max(0)}))
	must.NoError(t, g.Set(t.Context(), limits{MemoryMax: cgroupslib.Max(8 * mib), SwapMax: cgroupslib.Max(64 * mib)}))
	must.NoError(t, g.Kill(testenv.Context(t)))

	// With swap about, "none" can no longer be taken for granted.
	bare := testcg.ParentOn(t, testcg.Host(t, cgroupslib.WithControllers("pids")))
	must.ErrorIs(t, failure(bare.Create(t.Context(), "task", limits{SwapMax: cgroupslib.Max(0)})), cgroupslib.ErrUnavailable)
	must.ErrorIs(t, failure(bare.Create(t.Context(), "task", limits{Swappiness: new(0)})), cgroupslib.ErrUnavailable)
}
