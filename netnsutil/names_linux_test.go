package netnsutil_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/shoenig/test/must"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/osthread"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/internal/nettest"
)

func backdate(t *testing.T, path string) {
	old := time.Now().Add(-time.Hour)
	must.NoError(t, os.Chtimes(path, old, old))
}

func TestWorksWithIPNetns(t *testing.T) {
	nettest.NeedKernel(t)
	if out, _ := exec.Command("ip", "-V").Output(); !bytes.Contains(out, []byte("iproute2")) {
		t.Skip("needs iproute2")
	}
	ip := func(args ...string) string {
		out, err := exec.Command("ip", args...).CombinedOutput()
		must.NoError(t, err, must.Sprint(string(out)))
		return string(out)
	}
	ours, theirs := testenv.Name(), "old"+testenv.Name()
	s, err := netnsutil.NewStore("driver", adoptOld)
	must.NoError(t, err)
	must.Eq(t, "/run/netns/"+ours, create(t, s, ours))
	must.Eq(t, ours+"\n", ip("netns", "list"))
	must.StrContains(t, ip("-n", ours, "link", "show", "lo"), "LOOPBACK,UP")
	ip("netns", "add", theirs)
	must.SliceContains(t, linksIn(t, "/run/netns/"+theirs), "lo")
	ip("netns", "delete", ours)
	must.Eq(t, report{Removed: list(ours, theirs)}, reconcile(t, s, nil))
	must.Eq(t, "", ip("netns", "list"))
}

func TestDirectoryIsOneSharedMountUnderItsLock(t *testing.T) {
	t.Parallel()
	k := newKernel(t)
	s := k.Store("driver")
	must.NoError(t, os.Mkdir(k.dir, 0o755))
	dir, err := os.Open(k.dir)
	must.NoError(t, err)
	defer dir.Close()
	must.NoError(t, unix.Flock(int(dir.Fd()), unix.LOCK_EX))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = s.Create(ctx, "a")
	must.ErrorIs(t, err, context.DeadlineExceeded)
	k.mustBeEmpty()

	must.NoError(t, unix.Flock(int(dir.Fd()), unix.LOCK_UN))
	create(t, s, "a", "b")
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (bool, bool) { return m.Mountpoint != k.dir, false })
	must.NoError(t, err)
	must.Len(t, 1, mounts)
	must.StrContains(t, mounts[0].Optional, "shared:")
}

// A driver on vishvananda/netns mounts its names in a directory that is no mount.
func TestAdoptsNamesOlderThanTheSharedMount(t *testing.T) {
	t.Parallel()
	for _, propagation := range []uintptr{unix.MS_PRIVATE, unix.MS_SHARED} {
		k := newKernel(t)
		must.NoError(t, unix.Mount("", filepath.Dir(k.dir), "", propagation, ""))
		k.Add("old")
		k.Add("other")
		link := plug(t, hold(t, k.path("old")))
		s := k.Store("driver", adoptOld)
		create(t, s, "new")
		must.Eq(t, report{Removed: list("old"), Kept: list("new")}, reconcile(t, s, list("new")))
		must.False(t, hasLink(link))
		must.Eq(t, list("new", "other"), k.Names())
		for _, name := range k.Names() {
			must.SliceContains(t, linksIn(t, k.path(name)), "lo")
		}
		mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(k.path("old")))
		must.NoError(t, err)
		must.SliceEmpty(t, mounts)
		must.NoError(t, s.Delete(t.Context(), "new"))
		must.Eq(t, list("other"), k.Names())
	}
}

func TestOtherLibrariesOpenOurNames(t *testing.T) {
	nettest.NeedKernel(t)
	name := testenv.Name()
	s, err := netnsutil.NewStore("driver")
	must.NoError(t, err)
	path := create(t, s, name)
	handle, err := netns.GetFromName(name)
	must.NoError(t, err)
	defer handle.Close()
	osthread.Run(func() {
		must.NoError(t, netns.Set(handle))
		must.Eq(t, inode(t, path), inode(t, thisThread))
		must.NoError(t, netns.Set(mustHome(t)))
	})
	must.NoError(t, s.Delete(t.Context(), name))
}

func mustHome(t testing.TB) netns.NsHandle {
	home, err := netns.GetFromPath("/proc/self/ns/net")
	must.NoError(t, err)
	t.Cleanup(func() { home.Close() })
	return home
}

func TestLeftoverFileIsReplaced(t *testing.T) {
	t.Parallel()
	k := newKernel(t)
	s := k.Store("driver", adoptOld)
	create(t, s, "rebooted", "swept")
	for _, name := range list("rebooted", "swept") {
		must.NoError(t, unix.Unmount(k.path(name), unix.MNT_DETACH))
	}
	for _, name := range list("crashed", "deleted", "old", "other") {
		k.touch(name)
	}
	for _, name := range k.Names() {
		backdate(t, k.path(name))
	}
	must.NoError(t, os.WriteFile(k.record("only-locked"), nil, 0o600))

	for _, name := range list("crashed", "rebooted") {
		must.SliceContains(t, linksIn(t, create(t, s, name)), "lo")
	}
	must.NoError(t, s.Delete(t.Context(), "deleted"))
	must.Eq(t, report{Removed: list("old", "swept"), Kept: list("crashed", "rebooted")},
		reconcile(t, s, nil, netnsutil.WithGrace(time.Hour)))
	must.Eq(t, list("crashed", "other", "rebooted"), k.Names())
	must.Eq(t, list("crashed", "rebooted"), k.records())
}

func TestFreshFileIsLeftToItsMaker(t *testing.T) {
	t.Parallel()
	k := newKernel(t)
	k.touch("a")
	future := time.Now().Add(time.Hour) // fresh, however slowly this test runs
	must.NoError(t, os.Chtimes(k.path("a"), future, future))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := k.Store("driver").Create(ctx, "a")
	must.ErrorIs(t, err, context.DeadlineExceeded)
	must.Eq(t, list("a"), k.Names())
	create(t, k.Store("driver"), "a") // but not for ever
}

func TestFailedCreateLeavesNothing(t *testing.T) {
	k := newKernel(t)
	s := k.Store("driver")
	existing := create(t, s, "existing")
	before := inode(t, existing)
	_, err := s.Create(t.Context(), "existing")
	must.ErrorIs(t, err, fs.ErrExist)

	must.NoError(t, unix.Mount("", k.dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	_, err = s.Create(t.Context(), "a")
	must.ErrorIs(t, err, unix.EROFS)
	must.Eq(t, list("existing"), k.Names())
	must.Eq(t, list("existing"), k.records())
	must.Eq(t, before, inode(t, existing))
	noThreadAstray(t)
}

func TestNoSymlinkIsFollowed(t *testing.T) {
	t.Parallel()
	k := newKernel(t)
	s := k.Store("driver", adoptOld)
	target := create(t, newKernel(t).Store("driver"), "target")
	link := plug(t, target)
	create(t, s, "swapped")
	k.Remove("swapped")
	must.NoError(t, os.Symlink(target, k.path("swapped")))
	must.NoError(t, os.Symlink(target, k.path("old-link")))
	must.NoError(t, os.Symlink(k.path("nowhere"), k.path("old-dangling")))
	must.NoError(t, os.Mkdir(k.path("old-dir"), 0o755))
	must.NoError(t, os.WriteFile(k.path("old-notes"), []byte("precious"), 0o600))
	k.alias("old-uts", "/proc/self/ns/uts")
	names := k.Names()
	for _, name := range names {
		must.ErrorIs(t, s.Delete(t.Context(), name), netnsutil.ErrNotOwned)
		_, err := s.Create(t.Context(), name)
		must.ErrorIs(t, err, fs.ErrExist)
	}
	must.Eq(t, report{}, reconcile(t, s, nil))
	must.Eq(t, names, k.Names())
	must.SliceEmpty(t, k.records())
	must.True(t, hasLink(link))
}

func TestOnlyAnExactRecordCounts(t *testing.T) {
	t.Parallel()
	k := newKernel(t)
	s := k.Store("driver")
	edits := map[string][2]string{
		"boot":    {`"boot_id":"`, `"boot_id":"x`},
		"cookie":  {`"(cookie|ctime_ns)":\d+`, `"$1":1`},
		"damaged": {`}`, ``},
		"newer":   {`"version":1`, `"version":2`},
	}
	for name, edit := range edits {
		create(t, s, name)
		data, err := os.ReadFile(k.record(name))
		must.NoError(t, err)
		must.NoError(t, os.WriteFile(k.record(name), regexp.MustCompile(edit[0]).ReplaceAll(data, []byte(edit[1])), 0o600))
	}
	must.NoError(t, os.WriteFile(k.record("junk"), []byte("\x00\x00"), 0o600))
	r, err := s.Reconcile(t.Context(), want(), netnsutil.WithGrace(0))
	must.ErrorIs(t, err, errors.ErrUnsupported)
	must.MapLen(t, 2, r.Failed)
	must.MapContainsKeys(t, r.Failed, list("damaged", "newer"))
	for name := range edits {
		must.ErrorIs(t, s.Delete(t.Context(), name), netnsutil.ErrNotOwned)
	}
	must.Len(t, 4, k.Names())
	must.Eq(t, list("damaged", "newer"), k.records())
}

func TestRecordDirectory(t *testing.T) {
	t.Parallel()
	k := newKernel(t)
	state := filepath.Join(filepath.Dir(k.dir), "state", "driver")
	records := filepath.Join(state, "netns.owners")
	s := k.Store("driver", netnsutil.WithRecordDir(state))
	create(t, s, "a")
	must.Eq(t, list("a"), listDir(t, records))
	must.SliceEmpty(t, k.records())
	for _, mode := range []os.FileMode{0o707, 0o770} {
		must.NoError(t, os.Chmod(records, mode))
		must.ErrorContains(t, s.Delete(t.Context(), "a"), "can be written by another user")
	}

	// Another path to the same names finds the same records.
	create(t, k.Store("driver"), "b")
	must.NoError(t, os.Symlink(k.dir, k.dir+"-link"))
	s, err := netnsutil.NewStore("driver", netnsutil.WithDir(k.dir+"-link"))
	must.NoError(t, err)
	must.Eq(t, list("b"), reconcile(t, s, nil).Removed)
}

func TestBrokenNameDoesNotHideTheRest(t *testing.T) {
	t.Parallel()
	k := newKernel(t)
	s := k.Store("driver")
	create(t, s, "broken", "sound")
	must.NoError(t, os.Remove(k.record("broken")))
	must.NoError(t, os.Mkdir(k.record("broken"), 0o700))
	infos, err := s.List(t.Context())
	must.ErrorContains(t, err, "broken")
	must.Len(t, 1, infos)
	must.Eq(t, "sound", infos[0].Name)
	r, err := s.Reconcile(t.Context(), want(), netnsutil.WithGrace(0))
	must.ErrorContains(t, err, "broken")
	must.Eq(t, list("sound"), r.Removed)
}

func TestRecordDirectoryMayHoldOtherThings(t *testing.T) {
	t.Parallel()
	k := newKernel(t)
	state := filepath.Join(filepath.Dir(k.dir), "state")
	must.NoError(t, os.Mkdir(state, 0o700))
	must.NoError(t, os.WriteFile(state+"/tasks.json", []byte(`{"tasks":[]}`), 0o600))
	must.NoError(t, os.WriteFile(state+"/lock", nil, 0o600))
	reconcile(t, k.Store("driver", netnsutil.WithRecordDir(state)), nil)
	must.Eq(t, list("lock", "tasks.json"), listDir(t, state))

	// Nor does a symbolic link make records of them.
	must.NoError(t, os.Symlink(state, k.dir+".owners"))
	_, err := k.Store("driver").Reconcile(t.Context(), want())
	must.ErrorIs(t, err, unix.ENOTDIR)
	must.Eq(t, list("lock", "tasks.json"), listDir(t, state))
}

func init() {
	testenv.Program("plain", func() {
		s, err := netnsutil.NewStore("driver", netnsutil.WithDir(os.Args[1]))
		check(err)
		do := netnsutil.Do("/proc/self/ns/net", func() error { return nil })
		for _, err := range append(everyOperation(context.Background(), s, "a"), do) {
			fmt.Println(errors.Is(err, fs.ErrPermission), err)
		}
	})
	// rootless cannot return to its own network, which its user namespace does not own.
	testenv.Program("rootless", func() {
		ctx := context.Background()
		s, err := netnsutil.NewStore("driver", netnsutil.WithDir(os.Args[1]))
		check(err)
		path, err := s.Create(ctx, "a")
		check(err)
		check(netnsutil.Do(path, func() error { return addLink(path, veth("one", "two")) }))
		pids, err := netnsutil.Procs(path)
		check(err)
		r, err := s.Reconcile(ctx, want(), netnsutil.WithGrace(0))
		check(err)
		fmt.Println(pids, r.Removed)
	})
}

// runAs runs a program as uid of a new user namespace.
func runAs(t *testing.T, uid int, program, dir string) string {
	cmd := command(program, dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Getegid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		t.Skipf("needs user namespaces: %v", err)
	}
	must.NoError(t, err, must.Sprint(string(out)))
	return string(out)
}

// The next two tests copy the mount table, and so do not run in parallel.

func TestPlainUserGetsAClearError(t *testing.T) {
	k := newKernel(t)
	lines := strings.Split(strings.TrimSpace(runAs(t, 1000, "plain", k.dir)), "\n")
	must.Len(t, 6, lines)
	for _, line := range lines {
		must.StrHasPrefix(t, "true netnsutil: ", line)
		must.StrContains(t, line, "run as root")
	}
	must.SliceEmpty(t, listDir(t, filepath.Dir(k.dir)))
}

func TestInAUserNamespace(t *testing.T) {
	k := newKernel(t)
	must.Eq(t, "[] [a]\n", runAs(t, 0, "rootless", k.dir))
	k.mustBeEmpty()
}
