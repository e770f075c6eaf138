package procs_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/osthread"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

// isolated returns a spec with namespaces of every kind, and a root that has the host's
// programs, /dev and /tmp. A plain user gets a user namespace too.
func isolated(t testing.TB) (procs.Spec, *sandbox.Isolation) {
	t.Helper()
	iso := &sandbox.Isolation{
		PID: true, IPC: true, Cgroup: true, Net: true, Hostname: "box", Root: publicDir(t),
		Mounts: []sandbox.Mount{{Type: sandbox.Dev, Target: "/dev"}, {Type: sandbox.Tmpfs, Target: "/tmp"}},
	}
	for _, dir := range shellPaths().Execute {
		iso.Mounts = append(iso.Mounts, sandbox.Mount{Source: dir, Target: dir, ReadOnly: true})
	}
	support, err := hostSupport()
	must.NoError(t, err)
	if !support.Isolation {
		if iso.UserNS = new(sandbox.UserNS); !support.UserNS {
			t.Skip("needs Linux 5.12, and root or user namespaces")
		}
	}
	return procs.Spec{Sandbox: &sandbox.Policy{Isolation: iso}, Env: []string{"PATH=/nowhere:/usr/sbin:/usr/bin:/bin"}}, iso
}

var hostSupport = sync.OnceValues(func() (procs.Support, error) { return procs.Probe(context.Background()) })

// eachIsolatedRoute runs f for the routes that can isolate, and as root also for another
// user in a user namespace.
func eachIsolatedRoute(t *testing.T, f func(*testing.T, route, procs.Spec, *sandbox.Isolation)) {
	for _, r := range routes {
		if r.hidden == 0 {
			t.Run(r.name, func(t *testing.T) {
				spec, iso := isolated(t)
				f(t, r, spec, iso)
			})
		}
	}
	t.Run("user namespace", func(t *testing.T) {
		testenv.Root(t)
		spec, iso := isolated(t)
		spec.User, iso.UserNS = "54321", new(sandbox.UserNS)
		f(t, route{supervised: true, joined: true}, spec, iso)
	})
}

// eachParent runs f for a task with a supervisor and for one without.
func eachParent(t *testing.T, f func(*testing.T, procs.Spec, *sandbox.Isolation)) {
	for _, name := range []string{"unsupervised", "supervised"} {
		t.Run(name, func(t *testing.T) {
			spec, iso := isolated(t)
			if name == "supervised" {
				spec.StateDir = stateDir(t)
			}
			f(t, spec, iso)
		})
	}
}

func initOf(t testing.TB, task *procs.Task) procs.Process {
	var stored struct{ Init procs.Process }
	data, err := task.Handle().MarshalJSON()
	must.NoError(t, err)
	must.NoError(t, json.Unmarshal(data, &stored))
	must.Positive(t, stored.Init.PID)
	return stored.Init
}

func hostMounts(t testing.TB) string {
	data, err := os.ReadFile("/proc/thread-self/mountinfo")
	must.NoError(t, err)
	return string(data)
}

//ci:guest arm64
func TestLaunchIsolatedSeesOnlyItsOwn(t *testing.T) {
	var kinds []string
	for _, kind := range []string{"mnt", "pid", "ipc", "uts", "cgroup", "net"} {
		host, err := os.Readlink("/proc/self/ns/" + kind)
		must.NoError(t, err)
		kinds = append(kinds, fmt.Sprintf(`test "$(readlink /proc/self/ns/%s)" != "%s"`, kind, host))
	}
	eachIsolatedRoute(t, func(t *testing.T, r route, spec procs.Spec, iso *sandbox.Isolation) {
		script := "set -e; " + strings.Join(kinds, "; ") + `
			test $$ != 1; test ! -e /etc; pwd; uname -n; set -- /proc/[0-9]*; echo $#
			cut -d: -f3 /proc/self/cgroup | sort -u; tail -n +3 /proc/1/net/dev | grep -c ' lo:'
			grep -c 127.0.0.1 /proc/net/fib_trie >/dev/null
			cd /dev; echo *; head -c 3 zero | wc -c; : >shm/f; : <ptmx; stat -c %a /tmp; cd ../../..; pwd -P`
		processes := "2"
		if r.joined {
			processes = "3"
		}
		must.Eq(t, "/ box "+processes+" / 1 fd full null ptmx pts random shm stderr stdin stdout tty urandom zero 3 1777 /", r.output(t, spec, script))
		must.StrNotContains(t, hostMounts(t), iso.Root)
	})
}

func TestIsolatedMounts(t *testing.T) {
	eachIsolatedRoute(t, func(t *testing.T, r route, spec procs.Spec, iso *sandbox.Isolation) {
		shared := publicDir(t)
		must.NoError(t, os.Chmod(shared, 0o777))
		must.NoError(t, os.Chmod(iso.Root, 0o777))
		must.NoError(t, os.Mkdir(shared+"/small", 0o755))
		must.NoError(t, os.WriteFile(shared+"/file", []byte("content\n"), 0o644))
		spec.Umask, spec.Dir, iso.ReadOnlyRoot = new(fs.FileMode(0o077)), "a/rw", true
		iso.Mounts = append(iso.Mounts,
			sandbox.Mount{Source: shared, Target: "/a/rw"}, sandbox.Mount{Source: shared, Target: "/a/ro/", ReadOnly: true},
			sandbox.Mount{Source: shared + "/file", Target: "/tmp/deep/file"}, sandbox.Mount{Source: "/dev/zero", Target: "/zero"},
			sandbox.Mount{Type: sandbox.Tmpfs, Target: "/a/ro/small", Size: 64 << 10},
		)
		must.Eq(t, "/a/rw 0077 content no no yes 65536 1 nosuid,nodev nosuid", r.output(t, spec, `pwd; umask; cat /tmp/deep/file
			for d in / /a/ro /a/rw; do (: >$d/new) 2>&- && echo yes || echo no; done
			cat /zero 2>&- >/a/ro/small/f; wc -c </a/ro/small/f; head -c 1 /zero | wc -c
			for m in /a/rw /zero; do cut -d' ' -f5,6 /proc/self/mountinfo | grep "^$m " | grep -oE 'nosuid(,nodev)?'; done`))
		must.FileExists(t, shared+"/new")
	})
}

func TestIsolatedSharedMemoryCanBeBounded(t *testing.T) {
	spec, iso := isolated(t)
	iso.Mounts = append(iso.Mounts, sandbox.Mount{Type: sandbox.Tmpfs, Target: "/dev/shm", Size: 64 << 10})
	must.Eq(t, "65536", route{}.output(t, spec, "head -c 200000 /dev/zero 2>&- >/dev/shm/f; wc -c </dev/shm/f"))
}

func TestIsolatedOnTheHostsRoot(t *testing.T) {
	eachIsolatedRoute(t, func(t *testing.T, r route, spec procs.Spec, iso *sandbox.Isolation) {
		hidden := publicDir(t)
		must.NoError(t, os.Mkdir(hidden+"/cwd", 0o755))
		t.Chdir(hidden + "/cwd")
		iso.Root, iso.ReadOnlyRoot, iso.Mounts = "", true, []sandbox.Mount{{Type: sandbox.Tmpfs, Target: hidden}}
		must.Eq(t, "/ lo no yes", r.output(t, spec, `pwd -P; cd /sys/class/net; for link in *; do grep -qx 772 $link/type 2>&- && echo $link; done
			test -z "$(ls /sys/firmware)" || echo unmasked
			for d in /tmp `+hidden+`; do (: >$d/new) 2>&- && echo yes || echo no; done`))

		iso.Mounts[0].Target += "/missing"
		_, err := route{}.start(t, procs.Spec{Argv: sleeper(), Sandbox: spec.Sandbox, User: spec.User})
		must.ErrorIs(t, err, fs.ErrNotExist)
		must.DirNotExists(t, hidden+"/missing")
	})
}

// inMountNS runs f on a thread whose mounts are shared among themselves, as under
// systemd, but not with the host.
func inMountNS(t *testing.T, f func()) {
	testenv.Root(t)
	osthread.Run(func() {
		must.NoError(t, unix.Unshare(unix.CLONE_NEWNS))
		must.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		must.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
		f()
	})
}

func TestIsolatedReadOnlyAllTheWayDownAndNothingPropagates(t *testing.T) {
	spec, iso := isolated(t)
	source := publicDir(t)
	inMountNS(t, func() {
		tmpfs := func(dir string) (unmount func()) {
			must.NoError(t, os.MkdirAll(dir, 0o755))
			must.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
			return func() { must.NoError(t, unix.Unmount(dir, 0)) }
		}
		defer tmpfs(source + "/sub")()
		defer tmpfs(iso.Root + "/sub")()
		before := hostMounts(t)
		spec.Argv, iso.ReadOnlyRoot = sleeper(), true
		iso.Mounts = append(iso.Mounts, sandbox.Mount{Source: source, Target: "/ro", ReadOnly: true})
		task := start(t, spec)
		must.Eq(t, before, hostMounts(t))
		defer tmpfs(source + "/later")()
		must.Eq(t, "no\nno\nno", execIn(t, task, procs.Command{Argv: sh("for d in /sub /ro/sub /ro/later; do (: >$d/f) 2>&- && echo yes || echo no; done")}))
	})
}

func TestIsolatedSysShowsTheTasksLinks(t *testing.T) {
	path, _ := newNetNS(t)
	for _, source := range []string{"/sys", "/sys/class", "/"} {
		spec, iso := isolated(t)
		spec.NetNS, iso.Net = path, false
		iso.Mounts = append(iso.Mounts, sandbox.Mount{Source: source, Target: filepath.Join("/host", source), ReadOnly: true})
		// The caller has a link that the task must not see.
		inMountNS(t, func() {
			must.NoError(t, unix.Unshare(unix.CLONE_NEWNET))
			must.NoError(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "callers0"}, PeerName: "callers1"}))
			must.NoError(t, unix.Mount("sysfs", "/sys", "sysfs", 0, ""))
			links := route{}.output(t, spec, "ls /host/sys/class/net")
			must.StrContains(t, links, "lo")
			must.StrNotContains(t, links, "callers")
		})
	}
	spec, iso := isolated(t)
	spec.NetNS, spec.Argv = path, sleeper()
	_, err := procs.Start(t.Context(), spec)
	must.ErrorIs(t, err, fs.ErrInvalid)
	iso.Net, iso.Root, iso.Mounts = false, "", nil
	cgroups, err := os.ReadDir("/sys/fs/cgroup")
	must.NoError(t, err)
	must.StrContains(t, route{}.output(t, spec, "ls /sys/fs/cgroup"), cgroups[0].Name())
}

func TestIsolatedProcIsMasked(t *testing.T) {
	spec, _ := isolated(t)
	must.Eq(t, "0 bus fs irq keys sys", route{}.output(t, spec, `cd /proc; cat kcore keys timer_list interrupts 2>&- | head -c 9 | wc -c; ls acpi scsi 2>&- | grep -v ':\|^$'
		for p in bus fs irq keys sys; do if [ ! -e $p ] || grep -q " /proc/$p ro," self/mountinfo; then echo $p; fi; done
		(echo other >sys/kernel/hostname) 2>&- && echo written; :`))
}

func TestIsolatedExitsAreExact(t *testing.T) {
	eachParent(t, func(t *testing.T, spec procs.Spec, _ *sandbox.Isolation) {
		before := holdings()
		spec.Argv, spec.Rlimits = sh("kill -SEGV $$"), []procs.Rlimit{{Resource: "core"}}
		must.Eq(t, unix.SIGSEGV, wait(t, start(t, spec)).Signal)
		spec.Argv = sh("exit 7")
		must.Eq(t, 7, wait(t, start(t, spec)).Code)
		spec.Argv = sleeper()
		task := start(t, spec)
		must.Eq(t, "sleep", stat(t, task.PID()).Name)
		must.Eq(t, procs.ByNamespace, task.Containment())
		must.Eq(t, unix.SIGTERM, stop(t, task, forever).Signal)
		mustBeDead(t, initOf(t, task))
		testenv.Eventually(t, "each init to be reaped", func() bool { return holdings() == before })
	})
}

func TestIsolatedInitKeepsTheOrphans(t *testing.T) {
	eachParent(t, func(t *testing.T, spec procs.Spec, _ *sandbox.Isolation) {
		spec.Argv = sh("(true &); (setsid /bin/sleep 600 &); (setsid /bin/sleep 601 &)")
		task := start(t, spec)
		init := initOf(t, task)
		must.Eq(t, 0, wait(t, task).Code)
		var orphans []procs.ProcessInfo
		testenv.Eventually(t, "the init to hold two orphans and no zombie", func() bool {
			all, err := proc.Descendants(init.PID)
			must.NoError(t, err)
			orphans, err = task.Processes()
			must.NoError(t, err)
			return len(all) == 2 && len(orphans) == 2 && orphans[0].Name == "sleep" && orphans[1].Name == "sleep"
		})
		must.Eq(t, init.PID, orphans[0].Parent)

		must.NoError(t, procs.KillTree(testenv.Context(t), orphans[0].Process))
		must.True(t, running(init))
		stop(t, attach(t, task.Handle()), forever)
		mustBeDead(t, orphans[1].Process, init)
	})
}

func TestIsolatedInitExitsOnceItIsAlone(t *testing.T) {
	spec, _ := isolated(t)
	spec.Argv = sleeper()
	task := start(t, spec)
	cmd, err := task.Exec(testenv.Context(t), procs.Command{Argv: sleeper()})
	keep(t, cmd, err)
	must.NoError(t, task.Signal(unix.SIGTERM))
	wait(t, task)
	must.Eq(t, unix.SIGTERM, stop(t, cmd, forever).Signal) // not the SIGKILL of an init that left early
	testenv.Eventually(t, "the init to exit", func() bool { return !running(initOf(t, task)) })
}

func init() {
	testenv.Program("isolating-driver", func() {
		var spec procs.Spec
		check(json.Unmarshal([]byte(os.Args[1]), &spec))
		task, err := procs.Start(context.Background(), spec)
		check(err)
		check(json.NewEncoder(os.Stdout).Encode(task.Handle()))
	})
}

func TestIsolatedTaskOutlivesItsCaller(t *testing.T) {
	eachParent(t, func(t *testing.T, spec procs.Spec, _ *sandbox.Isolation) {
		spec.Argv = sh("echo mine >/tmp/note; exec /bin/sleep 600")
		arg, err := json.Marshal(map[string]any{"Argv": spec.Argv, "Env": spec.Env, "Sandbox": spec.Sandbox, "StateDir": spec.StateDir})
		must.NoError(t, err)
		var h procs.Handle
		must.NoError(t, json.Unmarshal([]byte(inProcess(t, "isolating-driver", string(arg))), &h))
		task := attach(t, h)
		if spec.StateDir != "" {
			task, err = procs.Recover(testenv.Context(t), spec.StateDir)
			keep(t, task, err)
		}
		testenv.Eventually(t, "the task to sleep", func() bool { return stat(t, task.PID()).Name == "sleep" })
		must.Eq(t, "mine\nbox", execIn(t, task, procs.Command{Argv: sh("cat /tmp/note; uname -n")}))
		stop(t, task, time.Second)
		mustBeDead(t, h.Process())
		must.True(t, !running(initOf(t, task)) || stat(t, initOf(t, task).PID).Exiting())
	})
}

func TestIsolatedInitIsOutsideTheTasksCgroup(t *testing.T) {
	eachParent(t, func(t *testing.T, spec procs.Spec, _ *sandbox.Isolation) {
		parent := testcg.Parent(t)
		spec.Argv, spec.Cgroup = sleeper(), testcg.Child(t, parent, "task", cgroupslib.Limits{PidsMax: cgroupslib.Max(1)})
		if spec.StateDir != "" {
			spec.SupervisorCgroup = testcg.Child(t, parent, "supervisors", cgroupslib.Limits{})
		}
		task := start(t, spec)
		must.Eq(t, []int{task.PID()}, members(t, spec.Cgroup))
		if spec.StateDir != "" {
			must.SliceContains(t, members(t, spec.SupervisorCgroup), initOf(t, task).PID)
		}
		must.Eq(t, "box", execIn(t, task, procs.Command{Argv: []string{"uname", "-n"}}))
		stop(t, task, forever)

		spec.Argv, spec.Cgroup = sh("exec "+hog), smallGroup(t)
		must.True(t, wait(t, start(t, spec)).OOMKilled)
	})
}

func TestIsolatedStartAfterCgroupKill(t *testing.T) {
	eachParent(t, func(t *testing.T, spec procs.Spec, _ *sandbox.Isolation) {
		spec.Cgroup, spec.IfOccupied = unifiedGroup(t), procs.Evict
		for range 2 {
			spec.Argv = sleeper()
			task := start(t, spec)
			must.Eq(t, []int{task.PID()}, members(t, spec.Cgroup))
			must.NoError(t, spec.Cgroup.Kill(testenv.Context(t)))
		}
	})
}

func TestIsolatedPathsMeanWhatTheyDoInside(t *testing.T) {
	needLandlock(t)
	eachIsolatedRoute(t, func(t *testing.T, r route, spec procs.Spec, iso *sandbox.Isolation) {
		iso.Mounts = append(iso.Mounts, sandbox.Mount{Type: sandbox.Tmpfs, Target: "/only/inside"})
		must.NoError(t, os.Symlink("/only/inside", iso.Root+"/link"))
		spec.Sandbox.Paths = shellPaths()
		spec.Sandbox.Paths.Write = []string{"/link"}
		must.Eq(t, "yes no", r.output(t, spec, "for d in /only/inside /tmp; do (: >$d/f) 2>&- && echo yes || echo no; done"))
	})
}

func TestIsolatedStartSaysWhatFailed(t *testing.T) {
	eachPath(t, func(t *testing.T, base procs.Spec) {
		for _, c := range []struct {
			change     func(*procs.Spec, *sandbox.Isolation)
			step, says string
			cause      error
		}{
			{func(_ *procs.Spec, i *sandbox.Isolation) { i.Mounts[2].Source = "/no/such" }, "mount", "/no/such on /", fs.ErrNotExist},
			{func(_ *procs.Spec, i *sandbox.Isolation) { i.Root += "/missing" }, "mount", "/missing", fs.ErrNotExist},
			{func(_ *procs.Spec, i *sandbox.Isolation) { check(os.WriteFile(i.Root+"/tmp", nil, 0o644)) }, "mount", "tmpfs on /tmp: invalid argument (a directory needs", unix.EINVAL},
			{func(_ *procs.Spec, i *sandbox.Isolation) { i.Mounts = nil }, procs.StepExec, "not found", exec.ErrNotFound},
			{func(_ *procs.Spec, i *sandbox.Isolation) {
				i.Mounts = append(i.Mounts, sandbox.Mount{Source: t.TempDir(), Target: "/ro", ReadOnly: true}, sandbox.Mount{Type: sandbox.Tmpfs, Target: "/ro/new"})
			}, "mount", "tmpfs on /ro/new", fs.ErrNotExist},
			{func(s *procs.Spec, i *sandbox.Isolation) {
				check(os.Mkdir(i.Root+"/nowhere", 0))
				s.Argv, s.Sandbox.Capabilities = []string{"missing"}, new(sandbox.Capabilities)
			}, procs.StepExec, "not found", exec.ErrNotFound},
			{func(s *procs.Spec, _ *sandbox.Isolation) { s.Dir = "/etc" }, "change directory", "/etc", fs.ErrNotExist},
			{func(_ *procs.Spec, i *sandbox.Isolation) {
				i.UserNS = &sandbox.UserNS{UIDs: []sandbox.IDMap{{Host: 77777, Count: 1}}}
			}, "isolate", "UserNS.UIDs", fs.ErrInvalid},
		} {
			spec, iso := isolated(t)
			spec.Argv, spec.Helper, spec.StateDir = sleeper(), base.Helper, base.StateDir
			c.change(&spec, iso)
			mustFail(t, testenv.Context(t), spec, c.step, c.cause, c.says)
			must.StrNotContains(t, hostMounts(t), iso.Root)
		}
	})
}

func TestIsolatedStartThatIsCancelledLeavesNothing(t *testing.T) {
	eachPath(t, func(t *testing.T, base procs.Spec) {
		spec, _ := isolated(t)
		spec.Argv, spec.Helper, spec.StateDir = sh("sleep 600 & exec sleep 600"), base.Helper, base.StateDir
		before := holdings()
		step, percent := time.Duration(rounds(8000, 50, 20))*time.Microsecond, rounds(300, 15, 2)
		for limit := time.Duration(0); ; limit += step + limit*time.Duration(percent)/100 {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			task, err := procs.Start(ctx, spec)
			if cancel(); err == nil {
				stop(t, task, 0)
				return
			}
			must.ErrorIs(t, err, context.DeadlineExceeded)
			must.StrNotContains(t, err.Error(), "roll back")
			must.Eq(t, before, holdings())
		}
	})
}

func TestIsolationIsRefusedWithoutClone3(t *testing.T) {
	spec, _ := isolated(t)
	spec.Argv = sleeper()
	osthread.Run(func() {
		filterCall(unix.SYS_CLONE3, unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS))
		_, err := procs.Start(testenv.Context(t), spec)
		must.ErrorIs(t, err, errors.ErrUnsupported)
	})
}

func TestIsolatedIDMaps(t *testing.T) {
	eachIsolatedRoute(t, func(t *testing.T, r route, spec procs.Spec, iso *sandbox.Isolation) {
		uid, gid, count := uint32(os.Geteuid()), uint32(os.Getegid()), uint32(1)
		if uid == 0 {
			uid, gid, count, spec.User = 100000, 100000, 65536, "100000"
		}
		iso.UserNS = &sandbox.UserNS{UIDs: []sandbox.IDMap{{Host: uid, Count: count}}, GIDs: []sandbox.IDMap{{Host: gid, Count: count}}}
		// It is root in there, but not of its mounts, its namespaces or its init.
		must.Eq(t, fmt.Sprint("0 0 0 ", uid, " ", count, " held held held held"), r.output(t, spec, `id -u; id -g; cat /proc/self/uid_map
			for try in 'umount -l /proc/sys' 'mount -o remount,bind,rw /bin' 'hostname other' 'ls /proc/1/root/'; do $try >/dev/null 2>&1 || echo held; done`))
		spec.Sandbox.Capabilities = &sandbox.Capabilities{Keep: []string{"kill"}, Allowed: []string{"all"}}
		must.Eq(t, "0000000000000020 0000000000000020", r.output(t, spec, status("CapEff", "CapBnd")))
	})
}

func TestIsolationNamesTheSettingThatForbidsIt(t *testing.T) {
	testenv.Guest(t)
	spec, iso := isolated(t)
	iso.UserNS, iso.Root, iso.Mounts = new(sandbox.UserNS), "", nil
	arg, err := json.Marshal(map[string]any{"Argv": sh(":"), "Env": spec.Env, "Sandbox": spec.Sandbox})
	must.NoError(t, err)
	argv := testenv.Command("isolating-driver", string(arg))
	for _, name := range []string{"user.max_user_namespaces", "user.max_pid_namespaces", "kernel.unprivileged_userns_clone"} {
		file := "/proc/sys/" + strings.ReplaceAll(name, ".", "/")
		old, err := os.ReadFile(file)
		if err != nil && strings.HasPrefix(name, "kernel") {
			continue // it is a patch of Debian's
		}
		must.NoError(t, os.WriteFile(file, []byte("0"), 0))
		task, out := startLogged(t, procs.Spec{Argv: argv, User: "54321"}, 0)
		wait(t, task)
		must.NoError(t, os.WriteFile(file, old, 0))
		must.StrContains(t, out.String(), name)
	}
}

// The other tests skip where a plain user cannot isolate. In a guest it must be able to.
func TestIsolationAsAPlainUser(t *testing.T) {
	testenv.Guest(t)
	isolated(t)
	self, err := os.Executable()
	must.NoError(t, err)
	out := run(t, procs.Spec{User: "54321", Env: os.Environ(), Argv: []string{self, "-test.v", "-test.run=^(TestIsolatedMounts|TestIsolatedIDMaps)$/^(direct|exec)$"}})
	must.Eq(t, 6, strings.Count(out, "--- PASS"), must.Sprint(out))
}

func TestIsolatedTargetBehindALinkIntoAnEarlierMount(t *testing.T) {
	spec, iso := isolated(t)
	file := publicDir(t) + "/file"
	must.NoError(t, os.WriteFile(file, []byte("content"), 0o644))
	must.NoError(t, os.Mkdir(iso.Root+"/var", 0o755))
	must.NoError(t, os.Symlink("../run", iso.Root+"/var/run"))
	iso.Mounts = append(iso.Mounts, sandbox.Mount{Type: sandbox.Tmpfs, Target: "/run"}, sandbox.Mount{Source: file, Target: "/var/run/app/file"})
	must.Eq(t, "content", route{}.output(t, spec, "cat /run/app/file"))
	must.DirNotExists(t, iso.Root+"/run/app")
}

func TestIsolatedTerminalHasAName(t *testing.T) {
	spec, _ := isolated(t)
	spec.Terminal = &procs.TerminalSize{Rows: 31, Columns: 91}
	must.Eq(t, "31 91 31 91", route{}.output(t, spec, "stty size </dev/tty; stty size </dev/console"))
}

func TestIsolatedInitIsUpBeforeTheTask(t *testing.T) {
	spec, _ := isolated(t)
	for range rounds(2, 20, 500) {
		must.Eq(t, "alive", route{}.output(t, spec, "kill -TERM 1 2>&-; kill -QUIT 1 2>&-; grep cgroup /proc/1/mountinfo; echo alive"))
	}
}
