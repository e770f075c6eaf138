package procs_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/oomscore"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

func TestStartGivesExactlyWhatWasAsked(t *testing.T) {
	t.Setenv("CALLERS_SECRET", "x")
	eachPath(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv, spec.Env = []string{"env"}, []string{"A=old", "B=\xff\n", "A=new", "LD_PRELOAD="}
		must.Eq(t, "B=\xff\n\nA=new\nLD_PRELOAD=", run(t, spec))

		spec.Dir, spec.Env = t.TempDir(), nil
		spec.Argv = append(sh(`pwd -P; printf '[%s]' "$@"`), "sh", "", "a b", "\xfe")
		must.Eq(t, spec.Dir+"\n[][a b][\xfe]", run(t, spec))

		spec.Argv = sleeper()
		task := start(t, spec)
		must.Eq(t, task.PID(), stat(t, task.PID()).Session)
		must.Eq(t, find(t, task.PID()), task.Handle().Process())
	})
}

func TestStartLooksInPath(t *testing.T) {
	dir := t.TempDir()
	must.NoError(t, os.WriteFile(dir+"/env", []byte("#!/bin/sh\necho mine\n"), 0o755))
	must.Eq(t, "mine", run(t, procs.Spec{Argv: []string{"env"}, Env: []string{"PATH=/nowhere:" + dir}}))
	must.Eq(t, "mine", run(t, procs.Spec{Argv: []string{"./env"}, Dir: dir}))

	t.Chdir(dir)
	_, err := procs.Start(t.Context(), procs.Spec{Argv: []string{"env"}, Env: []string{"PATH=.::"}})
	must.ErrorIs(t, err, exec.ErrNotFound)
}

func init() {
	// It has every bad habit that a task could inherit.
	testenv.Program("untidy-caller", func() {
		signal.Ignore(unix.SIGHUP, unix.SIGPIPE, unix.SIGTERM, unix.Signal(40))
		var blocked unix.Sigset_t
		blocked.Val[0] = 1<<(unix.SIGUSR1-1) | 1<<(unix.SIGINT-1)
		check(unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, nil))
		check(unix.Dup3(2, 7, 0))
		check(unix.Dup3(2, 200, 0))
		for _, spec := range []procs.Spec{{}, {Helper: viaHelper}, {StateDir: os.Args[1]}} {
			spec.Argv = sleeper()
			task, err := procs.Start(context.Background(), spec)
			check(err)
			fmt.Println(inheritance(task.PID()))
			if spec.StateDir != "" {
				s, err := proc.ReadStat(task.PID())
				check(err)
				_, err = os.Lstat(fmt.Sprintf("/proc/%d/fd/200", s.Parent))
				fmt.Println("supervisor is tidy:", os.IsNotExist(err))
			}
			_, err = task.Stop(context.Background(), unix.SIGKILL, 0)
			check(err)
		}
	})
}

func inheritance(pid int) string {
	for { // until the loader has closed its files
		if s, err := proc.ReadStat(pid); err != nil || s.State == 'S' {
			break
		}
	}
	fds, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	check(err)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	check(err)
	var files unix.Rlimit
	check(unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &files))
	return fmt.Sprintf("fds %d, blocked %t, ignored %t, files %d", len(fds),
		!bytes.Contains(status, []byte("SigBlk:\t0000000000000000")), !bytes.Contains(status, []byte("SigIgn:\t0000000000000000")), files.Cur)
}

func TestTaskInheritsNothingStray(t *testing.T) {
	out := run(t, procs.Spec{
		Argv: append(sh(`ulimit -S -n 333; exec "$@"`), append([]string{"sh"}, testenv.Command("untidy-caller", stateDir(t))...)...),
		Env:  os.Environ(),
	})
	must.Eq(t, strings.Repeat("fds 3, blocked false, ignored false, files 333\n", 3)+"supervisor is tidy: true", out)
}

func TestEveryChildIsInTheCgroup(t *testing.T) {
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		eachPath(t, func(t *testing.T, spec procs.Spec) {
			spec.Cgroup, spec.Argv = g, sh("sleep 600 & sleep 600 & sleep 600 & echo ready; wait")
			task, _ := startLogged(t, spec, 1)
			must.Len(t, 4, members(t, g))
			must.Eq(t, procs.ByCgroup, task.Containment())
			must.Eq(t, g, task.Cgroup())
		})
	})
}

func TestStartAfterCgroupKill(t *testing.T) {
	g := unifiedGroup(t)
	for range 3 {
		start(t, procs.Spec{Argv: sleeper(), Cgroup: g})
		must.NoError(t, g.Kill(testenv.Context(t)))
		must.Eq(t, "alive", run(t, procs.Spec{Argv: sh("echo alive"), Cgroup: g}))
	}
}

func TestStartUnderTightLimits(t *testing.T) {
	for name, limits := range map[string]cgroupslib.Limits{
		"one PID": {PidsMax: cgroupslib.Max(1)},
		"8 MiB":   {MemoryMax: cgroupslib.Max(8 << 20), SwapMax: cgroupslib.Max(0)},
	} {
		t.Run(name, func(t *testing.T) {
			g := testcg.Group(t, limits)
			for i := range rounds(3, 30, 2000) {
				ctx := testenv.Context(t) // for each, since a guest takes minutes over them all
				spec := procs.Spec{Argv: sh("exit 7"), Cgroup: g, Helper: viaHelper}
				if i == 0 {
					spec.Helper = ""
				}
				task, err := procs.Start(ctx, spec)
				must.NoError(t, err)
				exit, err := task.Wait(ctx)
				must.NoError(t, err)
				must.Eq(t, 7, exit.Code)
			}
		})
	}
}

func TestOOMScore(t *testing.T) {
	own, err := oomscore.Get(os.Getpid())
	must.NoError(t, err)
	eachPath(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = []string{"cat", "/proc/self/oom_score_adj"}
		must.Eq(t, strconv.Itoa(max(own, 0)), run(t, spec))
		spec.OOMScoreAdj = new(1000)
		must.Eq(t, "1000", run(t, spec))
	})
	after, err := oomscore.Get(os.Getpid())
	must.NoError(t, err)
	must.Eq(t, own, after)
}

func TestProtectedCallerGetsUnprotectedTask(t *testing.T) {
	own, err := oomscore.Get(os.Getpid())
	must.NoError(t, err)
	if err := oomscore.Set(os.Getpid(), -1000); err != nil {
		t.Skipf("cannot lower the score: %v", err)
	}
	defer func() { must.NoError(t, oomscore.Set(os.Getpid(), own)) }()
	eachPath(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = sh(fmt.Sprintf("cat /proc/self/oom_score_adj /proc/%d/oom_score_adj", os.Getpid()))
		must.Eq(t, "0\n-1000", run(t, spec))
	})
}

func TestNetNS(t *testing.T) {
	path, name := newNetNS(t)
	eachPath(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv, spec.NetNS = []string{"readlink", "/proc/self/ns/net"}, path
		must.Eq(t, name, run(t, spec))
	})
}

var printIDs = sh(`while read k v; do case $k in Uid:|Gid:|Groups:) echo $v;; esac; done </proc/self/status`)

func TestUser(t *testing.T) {
	testenv.Root(t)
	must.Eq(t, "70001 70001 70001 70001\n70002 70002 70002 70002\n5 70002 70003",
		run(t, procs.Spec{Argv: printIDs, User: "70001", Group: "70002", Groups: []string{"70003", "5"}}))
	must.Eq(t, "70001 70001 70001 70001\n70001 70001 70001 70001\n70001", run(t, procs.Spec{Argv: printIDs, User: "70001"}))

	// It can reopen its own output, and is in its cgroup.
	var out bytes.Buffer
	g := testcg.Group(t, cgroupslib.Limits{})
	task := start(t, procs.Spec{Argv: sh("cat /proc/self/cgroup >/proc/self/fd/1"), User: "70001", Stdout: &out, Cgroup: g})
	must.Eq(t, 0, wait(t, task).Code)
	must.StrContains(t, out.String(), g.String())
}

func TestUserInCpuset(t *testing.T) {
	testenv.Guest(t)
	g := testcg.Child(t, testcg.Parent(t, "cpuset"), "task", cgroupslib.Limits{})
	last := strconv.Itoa(runtime.NumCPU() - 1)
	must.NoError(t, os.WriteFile(g.Dir("cpuset")+"/cpuset.cpus", []byte(last), 0))
	for _, policy := range []*sandbox.Policy{nil, {Capabilities: &sandbox.Capabilities{}}} {
		out := run(t, procs.Spec{Argv: []string{"cat", "/proc/self/status", "/proc/self/cgroup"}, User: "70001", Cgroup: g, Sandbox: policy})
		if last != "0" { // with one CPU online there is nothing to narrow
			must.StrContains(t, out, "Cpus_allowed_list:\t"+last+"\n")
		}
		must.StrContains(t, out, "/task")
		must.StrContains(t, out, "CapPrm:\t0000000000000000")
	}
}

func TestUserByName(t *testing.T) {
	account, err := user.Current()
	if os.Geteuid() == 0 {
		account, err = user.Lookup("nobody")
	}
	if err != nil {
		t.Skipf("no account to name: %v", err)
	}
	group, err := user.LookupGroupId(account.Gid)
	if err != nil {
		t.Skipf("no group to name: %v", err)
	}
	want := account.Uid + "\n" + account.Gid
	must.Eq(t, want, run(t, procs.Spec{Argv: sh("id -u; id -g"), User: account.Username}))
	must.Eq(t, want, run(t, procs.Spec{Argv: sh("id -u; id -g"), User: account.Uid, Group: group.Name}))
}

func TestRlimits(t *testing.T) {
	out := run(t, procs.Spec{
		Argv: sh("ulimit -S -n; ulimit -H -n; ulimit -v; ulimit -t"),
		// The helper itself could not run within the second.
		Rlimits: []procs.Rlimit{{"RLIMIT_NOFILE", 20, 30}, {"as", 32 << 20, 32 << 20}, {"cpu", procs.RlimitInfinity, procs.RlimitInfinity}},
	})
	must.Eq(t, "20\n30\n32768\nunlimited", out)
}

// withNetRaw copies a program, and gives the copy a file capability.
func withNetRaw(t *testing.T, program string) string {
	testenv.Root(t)
	dir := publicDir(t)
	var fs unix.Statfs_t
	must.NoError(t, unix.Statfs(dir, &fs))
	bounded, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_NET_RAW, 0, 0, 0)
	noNewPrivs, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	if fs.Flags&unix.ST_NOSUID != 0 || bounded != 1 || noNewPrivs == 1 {
		t.Skip("file capabilities have no effect here")
	}
	path := copyFile(t, program, filepath.Join(dir, filepath.Base(program)))
	const revision2Effective = 0x02000001
	attr, _ := binary.Append(nil, binary.LittleEndian, [5]uint32{revision2Effective, 1 << unix.CAP_NET_RAW})
	if err := unix.Setxattr(path, "security.capability", attr, 0); err != nil {
		t.Skipf("cannot set file capabilities: %v", err)
	}
	return path
}

func TestFileCapabilitiesWork(t *testing.T) {
	cat, err := exec.LookPath("cat")
	must.NoError(t, err)
	spec := procs.Spec{Argv: []string{withNetRaw(t, cat), "/proc/self/status"}, User: "70001"}
	must.StrContains(t, run(t, spec), "CapEff:\t0000000000002000")
	spec.Sandbox = &sandbox.Policy{NoNewPrivs: true}
	must.StrContains(t, run(t, spec), "CapPrm:\t0000000000000000")
}

func init() {
	testenv.Program("start-true", func() {
		task, err := procs.Start(context.Background(), procs.Spec{Argv: []string{"/bin/sh", "-c", ":"}, Helper: os.Args[1]})
		if err == nil {
			_, err = task.Wait(context.Background())
		}
		fmt.Println(err)
	})
}

func TestPrivilegedBinaryNeedsDedicatedHelper(t *testing.T) {
	argv := testenv.Command("start-true", viaHelper)
	plain := argv[0]
	argv[0] = withNetRaw(t, plain)
	must.StrContains(t, run(t, procs.Spec{Argv: argv, User: "70001"}), "file-capability binary cannot be the helper")
	argv[2] = copyFile(t, plain, publicDir(t)+"/helper")
	must.Eq(t, "<nil>", run(t, procs.Spec{Argv: argv, User: "70001"}))
}

func TestDedicatedHelperKeepsItsOutputToItself(t *testing.T) {
	// The stand-in prints, as another package's init might, then runs the helper.
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip("needs bash, for exec -a")
	}
	self, err := os.Executable()
	must.NoError(t, err)
	dir := t.TempDir()
	script := fmt.Sprintf("#!%s\necho noise; echo noise >&2; echo \"[$SECRET]\" >%s/ran\nexec -a corral-helper %s\n", bash, dir, self)
	must.NoError(t, os.WriteFile(dir+"/helper", []byte(script), 0o755))
	t.Setenv("SECRET", "caller's")
	must.Eq(t, "task's", run(t, procs.Spec{Argv: sh("echo $SECRET"), Env: []string{"SECRET=task's"}, Helper: dir + "/helper"}))
	must.FileContains(t, dir+"/ran", "[]")
}

func TestOccupiedCgroup(t *testing.T) {
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		spec := procs.Spec{Argv: sleeper(), Cgroup: g}
		first := start(t, spec)
		_, err := procs.Start(t.Context(), spec)
		must.ErrorIs(t, err, procs.ErrOccupied)

		// A sharer that fails to start takes nothing from the owner.
		_, err = procs.Start(t.Context(), procs.Spec{Argv: []string{"/nowhere"}, Cgroup: g, IfOccupied: procs.Share})
		must.ErrorIs(t, err, os.ErrNotExist)
		must.Eq(t, procs.ByCgroup, first.Containment())

		spec.IfOccupied = procs.Evict
		second := start(t, spec)
		must.Eq(t, syscall.SIGKILL, wait(t, first).Signal)
		stop(t, first, forever)
		must.Eq(t, []int{second.PID()}, members(t, g))

		spec.IfOccupied = procs.Share
		third, fourth := start(t, spec), start(t, spec)
		must.Eq(t, procs.ByTree, second.Containment())
		stop(t, second, forever)
		stop(t, third, forever)
		must.Eq(t, []int{fourth.PID()}, members(t, g))
	})
}

// Recent kernels still count a process in its cgroup for a moment after it was reaped.
// A limit that stayed in force because of that would leak its descriptor.
func TestRestartAtOnceInTheSameCgroup(t *testing.T) {
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		for range rounds(10, 500, 20_000) {
			task, err := procs.Start(t.Context(), procs.Spec{Argv: []string{"true"}, Cgroup: g, CPUTime: time.Hour})
			must.NoError(t, err)
			must.Eq(t, procs.Exited, wait(t, task).Reason)
			must.NoError(t, task.Close())
		}
	})
}

func TestConcurrentStartsGetOneSeat(t *testing.T) {
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		ctx, errs := testenv.Context(t), make(chan error)
		for range 8 {
			go func() {
				_, err := procs.Start(ctx, procs.Spec{Argv: sleeper(), Cgroup: g})
				errs <- err
			}()
		}
		for range 8 {
			if err := <-errs; err != nil {
				must.ErrorIs(t, err, procs.ErrOccupied)
			}
		}
		must.Len(t, 1, members(t, g))
	})
}

func TestEvictRefusesTheCallersCgroup(t *testing.T) {
	testenv.Guest(t)
	self, err := testcg.Host(t).Self()
	must.NoError(t, err)
	_, err = procs.Start(t.Context(), procs.Spec{Argv: sleeper(), Cgroup: self, IfOccupied: procs.Evict})
	must.ErrorIs(t, err, cgroupslib.ErrProtected)
}

func init() {
	// It starts a task from a thread that then ends, and exits when its input does.
	testenv.Program("mortal-caller", func() {
		var task *procs.Task
		tid := make(chan int)
		go func() {
			runtime.LockOSThread()
			var err error
			task, err = procs.Start(context.Background(), procs.Spec{Argv: sleeper(), DieWithCaller: true, User: os.Args[1]})
			check(err)
			tid <- unix.Gettid()
		}()
		for thread := <-tid; unix.Tgkill(os.Getpid(), thread, 0) == nil; {
			runtime.Gosched()
		}
		check(task.Signal(unix.SIGSTOP)) // which a dying process would not obey
		fmt.Println("ready", task.PID())
		_, _ = io.ReadAll(os.Stdin)
	})
}

func TestDieWithCaller(t *testing.T) {
	name := ""
	if os.Geteuid() == 0 {
		name = "70001"
	}
	r, w, err := os.Pipe()
	must.NoError(t, err)
	defer r.Close()
	_, out := startLogged(t, procs.Spec{Argv: testenv.Command("mortal-caller", name), Env: os.Environ(), Stdin: r}, 1)
	p := announced(t, out)[0]
	testenv.Eventually(t, "the task to stop, not die", func() bool { return stat(t, p.PID).State == 'T' })
	w.Close()
	testenv.Eventually(t, "the task to die", func() bool { return !running(p) })
}

func TestProbe(t *testing.T) {
	s, err := procs.Probe(testenv.Context(t))
	must.NoError(t, err)
	must.True(t, s.Helper)
	works := func(spec procs.Spec) bool {
		spec.Argv = sh(":")
		task, err := procs.Start(testenv.Context(t), spec)
		return err == nil && wait(t, task).Code == 0
	}
	must.Eq(t, s.User, works(procs.Spec{User: "1"}))
	must.Eq(t, s.NetNS, works(procs.Spec{NetNS: "/proc/self/ns/net"}))
	must.Eq(t, s.Terminal, works(procs.Spec{Terminal: &procs.TerminalSize{}}))
	must.Eq(t, s.LowerOOMScore, works(procs.Spec{OOMScoreAdj: new(-1000)}))
	must.Eq(t, s.Direct, helpersRun(t, func() { works(procs.Spec{}) }) == 0)
	if testenv.InGuest() && os.Geteuid() == 0 {
		must.True(t, s.User && s.NetNS && s.LowerOOMScore && s.RaiseRlimits)
		must.Eq(t, runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64", s.Direct)

	}
}
