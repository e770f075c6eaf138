package procs_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

// These tests try the ways out that are known from container runtimes.

// eachConfinement runs f for the kinds of isolated task that must not get out.
func eachConfinement(t *testing.T, f func(*testing.T, procs.Spec, *sandbox.Isolation)) {
	for name, change := range map[string]func(*testing.T, *procs.Spec){
		"another user":                           func(t *testing.T, s *procs.Spec) { testenv.Root(t); s.User = "54321" },
		"the caller's user with no capabilities": func(_ *testing.T, s *procs.Spec) { s.Sandbox.Capabilities = new(sandbox.Capabilities) },
		"a user namespace":                       func(_ *testing.T, s *procs.Spec) { s.Sandbox.Isolation.UserNS = new(sandbox.UserNS) },
	} {
		t.Run(name, func(t *testing.T) {
			spec, iso := isolated(t)
			change(t, &spec)
			f(t, spec, iso)
		})
	}
}

// spy reports each process, other than those that run the task's programs, whose
// root, directory, binary, descriptors or memory it can get at.
const spy = `for p in /proc/[0-9]*; do
	for way in root/etc cwd/../../../../../etc fd/3/../../../../../etc; do [ -e $p/$way ] && echo reached $p/$way; done
	case $(readlink $p/exe) in *.test*|*memfd*) echo reached $p/exe;; esac
done 2>&-`

func TestIsolatedTaskCannotReachItsInit(t *testing.T) {
	eachConfinement(t, func(t *testing.T, spec procs.Spec, _ *sandbox.Isolation) {
		must.Eq(t, "", route{}.output(t, spec, `for f in mem environ exe fd/0 root/ cwd/; do (: </proc/1/$f) 2>&- && echo reached $f; done; `+spy+"; :"))
	})
}

func TestIsolatedTaskCannotReachACommandThatIsJoining(t *testing.T) {
	eachConfinement(t, func(t *testing.T, spec procs.Spec, _ *sandbox.Isolation) {
		spec.Argv = sh("echo ready; while :; do " + spy + "; done")
		task, out := startLogged(t, spec, 1)
		for range rounds(2, 20, 500) {
			execIn(t, task, procs.Command{Argv: sh(":")})
		}
		stop(t, task, 0)
		must.Eq(t, "ready\n", out.String())
	})
}

func TestIsolatedTaskGetsNoDescriptorOfTheStart(t *testing.T) {
	eachPath(t, func(t *testing.T, base procs.Spec) {
		spec, _ := isolated(t)
		spec.Argv, spec.Helper, spec.StateDir, spec.ExtraFiles = sleeper(), base.Helper, base.StateDir, []*os.File{nil, nil}
		if os.Geteuid() == 0 {
			spec.Cgroup = unifiedGroup(t)
		}
		task := start(t, spec)
		must.StrHasPrefix(t, "fds 3,", inheritance(task.PID()))
		for fd := 3; fd < rounds(6, 24, 64); fd++ {
			_, err := task.Exec(testenv.Context(t), procs.Command{Argv: sleeper(), Dir: fmt.Sprint("/proc/self/fd/", fd)})
			must.ErrorIs(t, err, fs.ErrNotExist)
		}
		stop(t, task, 0)
		for fd := 3; fd < rounds(6, 24, 64); fd++ {
			spec.Dir = fmt.Sprint("/proc/self/fd/", fd)
			_, err := procs.Start(testenv.Context(t), spec)
			must.ErrorIs(t, err, fs.ErrNotExist)
		}
	})
}

func init() {
	// It is what an isolated task turns into by executing /proc/self/exe.
	testenv.Program("describe-own-binary", func() {
		var st unix.Stat_t
		check(unix.Stat("/proc/self/exe", &st))
		fmt.Println(st.Dev, st.Ino)
	})
}

func TestIsolatedTaskNeverGetsABinaryThatItCouldChange(t *testing.T) {
	var host unix.Stat_t
	must.NoError(t, unix.Stat("/proc/self/exe", &host))
	eachParent(t, func(t *testing.T, spec procs.Spec, _ *sandbox.Isolation) {
		if host.Uid != uint32(os.Geteuid()) {
			t.Skip("needs to own the test binary")
		}
		spec.Argv, spec.Sandbox.Capabilities = sleeper(), new(sandbox.Capabilities)
		argv := testenv.Command("describe-own-binary")
		argv[0] = "/proc/self/exe"
		task := start(t, spec)
		must.NotEq(t, fmt.Sprint(host.Dev, host.Ino), execIn(t, task, procs.Command{Argv: argv}))
		stop(t, task, 0)
		spec.Argv = argv
		must.NotEq(t, fmt.Sprint(host.Dev, host.Ino), run(t, spec))
	})
}

func TestLinkInRootLeadsNothingOutside(t *testing.T) {
	outside := publicDir(t)
	must.NoError(t, os.WriteFile(outside+"/file", nil, 0o644))
	for _, to := range []string{outside, "../../../../../.." + outside, "/shared", "/proc/1/root" + outside, "/proc/self/fd/5"} {
		for _, m := range []sandbox.Mount{
			{Type: sandbox.Tmpfs, Target: "/link/new/dir"}, {Source: outside + "/file", Target: "/link/new"}, {Type: sandbox.Tmpfs, Target: "/link"},
		}[:rounds(1, 3, 3)] {
			spec, iso := isolated(t)
			must.NoError(t, os.Symlink(to, iso.Root+"/link"))
			spec.Argv, iso.Mounts = sh(":"), append(iso.Mounts, sandbox.Mount{Source: outside, Target: "/shared"}, m)
			if task, err := procs.Start(testenv.Context(t), spec); err == nil {
				wait(t, keep(t, task, err))
			} else {
				must.ErrorContains(t, err, m.Target)
			}
			left, err := filepath.Glob(outside + "/*")
			must.NoError(t, err)
			must.Eq(t, []string{outside + "/file"}, left)
			must.StrNotContains(t, hostMounts(t), outside)
		}
	}
	// One that stays inside is followed, and /proc may be none.
	spec, iso := isolated(t)
	must.NoError(t, os.Mkdir(iso.Root+"/real", 0o755))
	must.NoError(t, os.Symlink("/../real", iso.Root+"/link"))
	iso.Mounts = append(iso.Mounts, sandbox.Mount{Source: outside, Target: "/link/new"})
	must.Eq(t, "file", route{}.output(t, spec, "ls /real/new"))
	must.NoError(t, os.Remove(iso.Root+"/proc"))
	must.NoError(t, os.Symlink("real", iso.Root+"/proc"))
	spec.Argv = sleeper()
	_, err := procs.Start(testenv.Context(t), spec)
	must.ErrorContains(t, err, "proc on /proc")
}

func TestTargetThatIsSwappedForALinkLeadsNothingOutside(t *testing.T) {
	spec, iso := isolated(t)
	outside := publicDir(t)
	must.NoError(t, os.Mkdir(iso.Root+"/dir", 0o755))
	must.NoError(t, os.Symlink(outside, iso.Root+"/link"))
	ctx, cancel := context.WithCancel(testenv.Context(t))
	var swapper sync.WaitGroup
	defer swapper.Wait()
	defer cancel()
	swapper.Go(func() {
		for ; ctx.Err() == nil; runtime.Gosched() {
			check(unix.Renameat2(unix.AT_FDCWD, iso.Root+"/dir", unix.AT_FDCWD, iso.Root+"/link", unix.RENAME_EXCHANGE))
		}
	})
	spec.Argv, iso.Mounts = sh(":"), append(iso.Mounts, sandbox.Mount{Type: sandbox.Tmpfs})
	for i := range rounds(3, 50, 2000) {
		iso.Mounts[len(iso.Mounts)-1].Target = fmt.Sprint("/dir/", i)
		if task, err := procs.Start(ctx, spec); err == nil {
			wait(t, keep(t, task, err))
		}
	}
	left, err := os.ReadDir(outside)
	must.NoError(t, err)
	must.SliceEmpty(t, left)
}

func init() {
	// It tries the classic way out of a chroot.
	testenv.Program("climb", func() {
		check(unix.Chdir("/"))
		check(unix.Chroot("/tmp"))
		check(unix.Chdir(strings.Repeat("../", 30)))
		_, err := os.Stat("etc")
		fmt.Println(os.IsNotExist(err))
	})
}

func TestIsolatedRootCannotClimbOut(t *testing.T) {
	testenv.Root(t)
	spec, iso := isolated(t)
	spec.Argv = testenv.Command("climb")
	iso.Mounts = append(iso.Mounts, sandbox.Mount{Source: spec.Argv[0], Target: spec.Argv[0], ReadOnly: true})
	must.Eq(t, "true", run(t, spec))
}

// The task replaces one of its paths with a link to where it may not write.
func TestCommandGetsNoPathThatItsTaskDidNot(t *testing.T) {
	needLandlock(t)
	alloc, elsewhere := t.TempDir(), t.TempDir()
	must.NoError(t, os.Mkdir(alloc+"/tmp", 0o755))
	paths := shellPaths()
	paths.Write = []string{alloc, alloc + "/tmp"}
	task, _ := startLogged(t, procs.Spec{Argv: sh("rmdir tmp && ln -s " + elsewhere + " tmp && echo ready; exec sleep 600"), Dir: alloc, Sandbox: &sandbox.Policy{Paths: paths}}, 1)
	unpinned := edit(t, task.Handle(), func(h map[string]any) { delete(h["setting"].(map[string]any), "granted") })
	for _, task := range []*procs.Task{task, attach(t, task.Handle()), attach(t, unpinned)} {
		must.Eq(t, "yes\nno", execIn(t, task, procs.Command{Argv: sh("for d in . tmp; do (: >$d/f) 2>&- && echo yes || echo no; done")}))
	}
}

func TestGrantInProcOutlastsTheKernelsCaches(t *testing.T) {
	testenv.Guest(t)
	needLandlock(t)
	try := func(t *testing.T, spec procs.Spec, files ...string) {
		spec.Sandbox.Paths = shellPaths()
		spec.Sandbox.Paths.Read, spec.Sandbox.Paths.Write = files, []string{"/dev/null"}
		spec.Argv = sh(onUSR1("for f in " + strings.Join(files, " ") + "; do read line <$f || exit 1; done; exit 0"))
		task, _ := startLogged(t, spec, 1)
		for range 2 {
			must.NoError(t, os.WriteFile("/proc/sys/vm/drop_caches", []byte("2"), 0))
		}
		must.NoError(t, task.Signal(unix.SIGUSR1))
		must.Eq(t, 0, wait(t, task).Code)
	}
	eachPath(t, func(t *testing.T, spec procs.Spec) {
		spec.Sandbox = new(sandbox.Policy)
		try(t, spec, "/proc/loadavg", "/proc/sys/kernel/ostype", "/proc/self/stat", "/sys/devices/system/cpu/online")
	})
	eachParent(t, func(t *testing.T, spec procs.Spec, _ *sandbox.Isolation) { try(t, spec, "/proc/loadavg") })
}

func TestCommandEntersNoNamespaceThatItsTaskMade(t *testing.T) {
	for _, userNS := range []*sandbox.UserNS{nil, {}} {
		spec, iso := isolated(t)
		if os.Geteuid() == 0 {
			spec.User, iso.UserNS = "54321", userNS
		}
		// The command goes where the task began, not into its new user namespace.
		spec.Argv = sh("readlink /proc/self/ns/user; exec unshare -U sh -c 'echo ready; exec sleep 600'")
		task, out := startLogged(t, spec, 1)
		first, _, _ := strings.Cut(out.String(), "\n")
		must.Eq(t, first, execIn(t, task, procs.Command{Argv: []string{"readlink", "/proc/self/ns/user"}}))

		spec.Argv = sh("exec unshare -Urm sh -c 'echo ready; exec sleep 600'")
		task, _ = startLogged(t, spec, 1)
		_, err := task.Exec(testenv.Context(t), procs.Command{Argv: sleeper()})
		must.ErrorIs(t, err, fs.ErrPermission)
		must.ErrorContains(t, err, "mnt namespace of its own making")
	}
}
