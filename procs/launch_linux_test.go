package procs_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/osthread"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/oomscore"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

//ci:guest arm64

// A route is one of the ways in which a program gets started.
type route struct {
	name                       string
	helper, supervised, joined bool
	hidden                     uintptr // a system call that the host lacks, if not 0
}

var routes = []route{
	{name: "direct"},
	{name: "helper", helper: true},
	{name: "in place", hidden: unix.SYS_CLONE3},
	{name: "supervised", supervised: true},
	{name: "supervised in place", supervised: true, hidden: unix.SYS_CLOSE_RANGE},
	{name: "exec", joined: true},
	{name: "exec in place", supervised: true, joined: true, hidden: unix.SYS_CLONE3},
}

// eachRoute runs f for each route, on a thread that it may change as it likes.
func eachRoute(t *testing.T, f func(*testing.T, route)) {
	for _, r := range routes {
		t.Run(r.name, func(t *testing.T) {
			osthread.Run(func() {
				if r.hidden != 0 {
					filterCall(r.hidden, unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS))
				}
				f(t, r)
			})
		})
	}
}

// filterCall gives the calling thread a seccomp filter for one system call.
func filterCall(number uintptr, action uint32) {
	if os.Geteuid() != 0 {
		check(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	}
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(number), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: action},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program))); errno != 0 {
		panic(errno)
	}
}

// start starts spec's program by this route. A command joins a task with spec's settings.
func (r route) start(t *testing.T, spec procs.Spec) (*procs.Task, error) {
	if r.helper {
		spec.Helper = viaHelper
	}
	if r.supervised {
		spec.StateDir = stateDir(t)
	}
	if !r.joined {
		return procs.Start(testenv.Context(t), spec)
	}
	cmd := procs.Command{Argv: spec.Argv, Stdout: spec.Stdout, Stderr: spec.Stderr, Terminal: spec.Terminal, DieWithCaller: spec.DieWithCaller}
	spec.Argv, spec.Stdout, spec.Stderr, spec.Terminal, spec.DieWithCaller = []string{"/bin/sleep", "600"}, nil, nil, nil, false
	return attach(t, start(t, spec).Handle()).Exec(testenv.Context(t), cmd)
}

// output returns what a script prints, with single spaces.
func (r route) output(t *testing.T, spec procs.Spec, script string) string {
	t.Helper()
	out := newLog(t)
	spec.Argv, spec.Stdout, spec.Stderr = sh(script), out.File, out.File
	task, err := r.start(t, spec)
	must.Eq(t, 0, wait(t, keep(t, task, err)).Code, must.Sprint(out))
	return strings.Join(strings.Fields(out.String()), " ")
}

// status is a script that prints fields of /proc/self/status.
func status(fields ...string) string {
	return "while read k v; do case $k in " + strings.Join(fields, ":|") + ":) echo $v;; esac; done </proc/self/status"
}

func needLandlock(t *testing.T) {
	if host, err := sandbox.Probe(); err != nil || host.Landlock == 0 {
		t.Skip("needs Landlock")
	}
}

// shellPaths lets a task run a shell, and nothing more.
func shellPaths() *sandbox.Paths {
	paths := &sandbox.Paths{TolerateTruncate: true}
	for _, dir := range []string{"/bin", "/usr", "/lib", "/lib64"} {
		if _, err := os.Stat(dir); err == nil {
			paths.Execute = append(paths.Execute, dir)
		}
	}
	return paths
}

// settings has a row for each setting. It fills in the spec, and returns a script and
// what that must print.
var settings = map[string]func(*testing.T, route, *procs.Spec) (script, want string){
	"Env": func(_ *testing.T, _ route, s *procs.Spec) (string, string) {
		s.Env = []string{"A=old", "B=\xff", "A=new"}
		return "echo $A $B $HOME", "new \xff"
	},
	"Dir": func(t *testing.T, _ route, s *procs.Spec) (string, string) {
		s.Dir = t.TempDir() + "/not-\xff-UTF-8"
		must.NoError(t, os.Mkdir(s.Dir, 0o755))
		return "pwd -P", s.Dir
	},
	"Umask": func(_ *testing.T, _ route, s *procs.Spec) (string, string) {
		s.Umask = new(fs.FileMode(0o027))
		return "umask", "0027"
	},
	"Umask of 0": func(_ *testing.T, _ route, s *procs.Spec) (string, string) {
		s.Umask = new(fs.FileMode(0))
		return "umask", "0000"
	},
	"ExtraFiles": func(t *testing.T, r route, s *procs.Spec) (string, string) {
		for _, text := range []string{"three", "", "five", "six", "seven", "eight"} {
			var file *os.File
			if text != "" {
				file = newLog(t).File
				must.NoError(t, os.WriteFile(file.Name(), []byte(text+"\n"), 0))
			}
			s.ExtraFiles = append(s.ExtraFiles, file)
		}
		script := "for n in 3 4 5 6 7 8 9; do if [ -e /proc/$$/fd/$n ]; then cat <&$n; fi; done"
		if r.joined {
			return script, ""
		}
		return script, "three five six seven eight"
	},
	"Terminal": func(t *testing.T, r route, s *procs.Spec) (string, string) {
		if r.supervised && !r.joined {
			return "(: </dev/tty) 2>&- || echo none", "none" // it is refused with StateDir
		}
		s.Terminal = &procs.TerminalSize{Rows: 31, Columns: 91}
		return "stty size </dev/tty", "31 91"
	},
	"OOMScoreAdj": func(_ *testing.T, _ route, s *procs.Spec) (string, string) {
		s.OOMScoreAdj = new(987)
		return "cat /proc/self/oom_score_adj", "987"
	},
	"Rlimits": func(_ *testing.T, _ route, s *procs.Spec) (string, string) {
		s.Rlimits = []procs.Rlimit{{"RLIMIT_NOFILE", 20, 30}, {"as", 32 << 20, 32 << 20}}
		return "ulimit -S -n; ulimit -H -n; ulimit -v", "20 30 32768"
	},
	"User that the host does not list": func(t *testing.T, _ route, s *procs.Spec) (string, string) {
		testenv.Root(t)
		s.User = "54321"
		return status("Uid", "Gid", "Groups", "CapPrm"), strings.Repeat("54321 ", 9) + "0000000000000000"
	},
	"Groups": func(t *testing.T, _ route, s *procs.Spec) (string, string) {
		testenv.Root(t)
		s.User, s.Groups = "nobody", []string{"4001"}
		return status("Groups"), "4001 65534"
	},
	"NetNS": func(t *testing.T, _ route, s *procs.Spec) (string, string) {
		var name string
		s.NetNS, name = newNetNS(t)
		return "readlink /proc/self/ns/net", name
	},
	"Cgroup": func(t *testing.T, _ route, s *procs.Spec) (string, string) {
		s.Cgroup = testcg.Group(t, cgroupslib.Limits{})
		return "grep -c " + s.Cgroup.String() + " /proc/self/cgroup", strconv.Itoa(len((*cgfs.Group)(s.Cgroup).Nodes()))
	},
	"Cgroup on v2": func(t *testing.T, _ route, s *procs.Spec) (string, string) {
		s.Cgroup = unifiedGroup(t)
		return "grep ^0: /proc/self/cgroup", "0::" + s.Cgroup.String()
	},
	"NoNewPrivs": func(_ *testing.T, _ route, s *procs.Spec) (string, string) {
		s.Sandbox = &sandbox.Policy{NoNewPrivs: true}
		return status("NoNewPrivs"), "1"
	},
	"Capabilities": func(t *testing.T, _ route, s *procs.Spec) (string, string) {
		testenv.Root(t)
		s.User, s.Sandbox = "54321", &sandbox.Policy{Capabilities: &sandbox.Capabilities{Keep: []string{"kill"}, Allowed: []string{"all"}}}
		return status("CapPrm", "CapEff", "CapBnd"), strings.TrimSpace(strings.Repeat("0000000000000020 ", 3))
	},
	"Paths": func(t *testing.T, _ route, s *procs.Spec) (string, string) {
		needLandlock(t)
		open, shut := t.TempDir(), t.TempDir()
		s.Sandbox = &sandbox.Policy{Paths: shellPaths()}
		s.Sandbox.Paths.Write, s.Sandbox.Paths.Read = []string{open}, []string{"/proc/self"}
		return fmt.Sprintf("for d in %s %s; do (: >$d/f) 2>&- && echo yes || echo no; done; %s", open, shut, status("NoNewPrivs")), "yes no 1"
	},
	"Seccomp": func(_ *testing.T, _ route, s *procs.Spec) (string, string) {
		s.Sandbox = &sandbox.Policy{Seccomp: filterFor(unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_ERRNO|uint32(unix.EPERM), unix.SYS_CHDIR)}
		return "cd / 2>&- || echo denied; " + status("NoNewPrivs", "Seccomp"), "denied 1 2"
	},

	// These are inherited from the calling thread.
	"thread's network namespace": func(t *testing.T, r route, s *procs.Spec) (string, string) {
		testenv.Root(t)
		must.NoError(t, unix.Unshare(unix.CLONE_NEWNET))
		name, err := os.Readlink("/proc/thread-self/ns/net")
		must.NoError(t, err)
		s.DieWithCaller = !r.supervised
		return "readlink /proc/self/ns/net", name
	},
	"thread's priority and affinity": func(t *testing.T, r route, s *procs.Spec) (string, string) {
		must.NoError(t, unix.Setpriority(unix.PRIO_PROCESS, 0, 19))
		cpu := pinThread(t)
		s.DieWithCaller = !r.supervised
		return "cut -d' ' -f19 /proc/self/stat; " + status("Cpus_allowed_list"), fmt.Sprint(19, " ", cpu)
	},

	// These are not.
	"thread's affinity in a cpuset": func(t *testing.T, _ route, s *procs.Spec) (string, string) {
		s.Cgroup = testcg.Child(t, testcg.Parent(t, "cpuset"), "task", cgroupslib.Limits{})
		pinThread(t)
		cpus, err := cpuset.Effective(s.Cgroup)
		must.NoError(t, err)
		return status("Cpus_allowed_list"), cpus.String()
	},
	"thread's signal mask": func(t *testing.T, _ route, _ *procs.Spec) (string, string) {
		var blocked unix.Sigset_t
		blocked.Val[0] = 1 << (unix.SIGUSR1 - 1)
		must.NoError(t, unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, nil))
		return "exec grep SigBlk /proc/self/status", "SigBlk: 0000000000000000"
	},
	"thread's session keyring": func(t *testing.T, _ route, s *procs.Spec) (string, string) {
		testenv.Root(t)
		name := testenv.Name()
		if _, err := unix.KeyctlJoinSessionKeyring(name); err != nil {
			t.Skipf("no keyrings: %v", err)
		}
		s.User = "54321"
		return "grep -c " + name + " /proc/keys || :", "0"
	},
}

// pinThread pins the calling thread to the first CPU that it has.
func pinThread(t *testing.T) (cpu int) {
	var allowed, one unix.CPUSet
	must.NoError(t, unix.SchedGetaffinity(0, &allowed))
	for !allowed.IsSet(cpu) {
		cpu++
	}
	one.Set(cpu)
	must.NoError(t, unix.SchedSetaffinity(0, &one))
	return cpu
}

func TestLaunchEverySettingByEveryRoute(t *testing.T) {
	for name, setting := range settings {
		t.Run(name, func(t *testing.T) {
			eachRoute(t, func(t *testing.T, r route) {
				var spec procs.Spec
				script, want := setting(t, r, &spec)
				must.Eq(t, want, r.output(t, spec, script))
			})
		})
	}
}

func needDirect(t *testing.T) {
	testenv.Root(t)
	if s, err := procs.Probe(testenv.Context(t)); err != nil || !s.Direct {
		t.Skip("no direct clone here")
	}
}

// realTask has all the settings that need no helper.
func realTask() procs.Spec {
	spec := procs.Spec{
		Argv: sh("exit 7"), User: "nobody", Groups: []string{"4001"}, OOMScoreAdj: new(500), Umask: new(fs.FileMode(0o077)),
		Rlimits: []procs.Rlimit{{"nofile", 64, 64}}, Terminal: new(procs.TerminalSize), DieWithCaller: true,
		Sandbox: &sandbox.Policy{NoNewPrivs: true, Capabilities: new(sandbox.Capabilities)},
	}
	if host, _ := sandbox.Probe(); host.Landlock > 0 {
		spec.Sandbox.Paths = shellPaths()
	}
	return spec
}

func TestLaunchNeedsNoHelper(t *testing.T) {
	needDirect(t)
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		spec := realTask()
		spec.Cgroup = g
		run := func() { must.Eq(t, 7, wait(t, start(t, spec)).Code) }
		must.Eq(t, 0, helpersRun(t, run))
		spec.Helper = viaHelper
		must.Eq(t, 1, helpersRun(t, run))
		spec.Terminal, spec.DieWithCaller, spec.StateDir = nil, false, stateDir(t)
		must.Eq(t, 1, helpersRun(t, run)) // the supervisor
	})
}

func TestLaunchUsesTheHelperWhereUsersStayDumpable(t *testing.T) {
	testenv.Guest(t)
	const file = "/proc/sys/fs/suid_dumpable"
	must.NoError(t, os.WriteFile(file, []byte("1"), 0))
	defer func() { must.NoError(t, os.WriteFile(file, []byte("0"), 0)) }()
	must.Eq(t, 1, helpersRun(t, func() { must.Eq(t, 7, wait(t, start(t, realTask())).Code) }))
}

func init() {
	testenv.Program("dumpable", func() {
		caps := &sandbox.Policy{Capabilities: new(sandbox.Capabilities)}
		for _, spec := range []procs.Spec{{OOMScoreAdj: new(1000)}, {Sandbox: caps, Helper: viaHelper}, {Sandbox: caps}, {OOMScoreAdj: new(1000)}} {
			spec.Argv = sh(":")
			task, err := procs.Start(context.Background(), spec)
			check(err)
			_, err = task.Wait(context.Background())
			check(err)
			dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
			fmt.Print(dumpable)
		}
	})
}

func TestLaunchClearsTheDumpableFlagOnlyWhenItMust(t *testing.T) {
	want := "1111"
	if os.Geteuid() == 0 {
		needDirect(t)
		want = "1100"
	}
	must.Eq(t, want, inProcess(t, "dumpable"))
}

func TestLaunchLeavesTheCallerAsItWas(t *testing.T) {
	describe := func() string {
		score, err := oomscore.Get(os.Getpid())
		check(err)
		limits, err := os.ReadFile("/proc/self/limits")
		check(err)
		status, err := os.ReadFile("/proc/thread-self/status")
		check(err)
		return fmt.Sprint(score, string(limits), regexp.MustCompile(`(?m)^(Umask|Uid|Gid|Groups|Cap...|NoNewPrivs|Cpus_allowed):.*`).FindAllString(string(status), -1))
	}
	before, ctx := describe(), testenv.Context(t)
	var group sync.WaitGroup
	for n := range 8 {
		group.Go(func() {
			for range rounds(2, 25, 500) {
				var out strings.Builder
				spec := realTask()
				spec.Argv, spec.Stdout = sh("read score </proc/self/oom_score_adj; echo $score"), &out
				spec.OOMScoreAdj, spec.Terminal, spec.Sandbox.Paths = new(900+n), nil, nil
				if os.Geteuid() != 0 {
					spec.User, spec.Groups = "", nil
				}
				task, err := procs.Start(ctx, spec)
				if err == nil {
					_, err = task.Wait(ctx)
				}
				test.NoError(t, err)
				test.Eq(t, fmt.Sprintln(900+n), out.String())
				test.Eq(t, before, describe())
			}
		})
	}
	group.Wait()
}

// The kernel wakes a vfork parent before the child has left its memory. On one CPU the
// parent then often runs first.
func TestLaunchReturnsOnceTheOldMemoryIsGone(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		pinThread(t)
		for range 3 {
			task, err := r.start(t, procs.Spec{Argv: []string{"/bin/sleep", "600"}})
			argv, readErr := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", keep(t, task, err).PID()))
			must.NoError(t, readErr)
			must.SliceContains(t, []string{"", "/bin/sleep\x00600\x00"}, string(argv)) // empty while it is loaded
		}
	})
}

func TestLaunchKeepsNoExtraFileOpen(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		pipe, end, err := os.Pipe()
		must.NoError(t, err)
		defer pipe.Close()
		spec := procs.Spec{Argv: sh("echo done >&3; exec sleep 600 3>&-"), ExtraFiles: []*os.File{end}}
		if r.joined {
			end.Close()
			return // a command has none
		}
		if r.supervised && os.Geteuid() == 0 {
			spec.SupervisorCgroup = testcg.Group(t, cgroupslib.Limits{})
		}
		task, err := r.start(t, spec)
		keep(t, task, err)
		end.Close()
		deadline, _ := testenv.Context(t).Deadline()
		must.NoError(t, pipe.SetDeadline(deadline))
		all, err := io.ReadAll(pipe)
		must.NoError(t, err)
		must.Eq(t, "done\n", string(all))
		must.NoError(t, task.Signal(syscall.Signal(0)))
	})
}

//ci:cpus 6
func TestLaunchGivesAPinnedCallersTaskAllItsCores(t *testing.T) {
	testenv.Guest(t)
	if runtime.NumCPU() < 6 {
		t.Skip("needs six CPUs")
	}
	partition, err := cpuset.OpenPartition(testenv.Context(t), testcg.Parent(t, "cpuset"))
	must.NoError(t, err)
	for i, cpus := range []string{"1-4", "5"} {
		reserved, err := cpuset.Parse(cpus)
		must.NoError(t, err)
		g, err := partition.Reserve(testenv.Context(t), strconv.Itoa(i), reserved, cgroupslib.Limits{})
		must.NoError(t, err)
		eachRoute(t, func(t *testing.T, r route) {
			must.NoError(t, unix.SchedSetaffinity(0, &unix.CPUSet{0b11}))
			must.Eq(t, cpus, r.output(t, procs.Spec{Cgroup: g}, status("Cpus_allowed_list")))
		})
	}
}

func TestExecFollowsATaskThatWasStartedInAThreadsNamespace(t *testing.T) {
	testenv.Root(t)
	var task *procs.Task
	osthread.Run(func() {
		must.NoError(t, unix.Unshare(unix.CLONE_NEWNET))
		task = start(t, procs.Spec{Argv: sleeper()})
	})
	name, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", task.PID()))
	must.NoError(t, err)
	must.Eq(t, name, execIn(t, task, procs.Command{Argv: []string{"readlink", "/proc/self/ns/net"}}))
}

func TestLaunchOfScriptsThatWereJustWritten(t *testing.T) {
	dir, ctx := t.TempDir(), testenv.Context(t)
	var group sync.WaitGroup
	for n := range 16 {
		group.Go(func() {
			for i := range rounds(2, 50, 150) {
				path := filepath.Join(dir, fmt.Sprint(n, "-", i))
				test.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n"), 0o755))
				task, err := procs.Start(ctx, procs.Spec{Argv: []string{path}})
				if err == nil {
					_, err = task.Wait(ctx)
				}
				test.NoError(t, err)
			}
		})
	}
	group.Wait()
}

func TestLaunchWaitsForItsProgramToBeClosed(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		path := t.TempDir() + "/script"
		must.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\nexit 7\n"), 0o755))
		writer, err := os.OpenFile(path, os.O_WRONLY, 0)
		must.NoError(t, err)
		defer writer.Close()
		defer time.AfterFunc(100*time.Millisecond, func() { writer.Close() }).Stop()
		task, err := r.start(t, procs.Spec{Argv: []string{path}})
		must.Eq(t, 7, wait(t, keep(t, task, err)).Code)
	})
}

func init() {
	testenv.Program("terminal-without-input", func() {
		check(unix.Close(0))
		task, err := procs.Start(context.Background(), procs.Spec{Argv: sh("stty size"), Terminal: new(procs.TerminalSize), Stdout: os.Stdout})
		check(err)
		_, err = task.Wait(context.Background())
		check(err)
	})
	testenv.Program("start-as", func() {
		for _, spec := range []procs.Spec{{User: "0"}, {User: "root", Group: "0"}, {User: "0", Groups: []string{"5"}}} {
			spec.Argv, spec.Stdout = sh("id -u"), os.Stdout
			task, err := procs.Start(context.Background(), spec)
			if err != nil {
				fmt.Println(err)
				continue
			}
			_, err = task.Wait(context.Background())
			check(err)
		}
	})
}

func TestLaunchOfATerminalWhenStandardInputIsClosed(t *testing.T) {
	must.Eq(t, "24 80", inProcess(t, "terminal-without-input"))
}

func TestLaunchAsRootOfAUserNamespaceThatDeniesSetgroups(t *testing.T) {
	argv := testenv.Command("start-as")
	cmd := exec.CommandContext(testenv.Context(t), argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		t.Skipf("no user namespace: %v", err)
	}
	must.NoError(t, err, must.Sprint(string(out)))
	must.RegexMatch(t, regexp.MustCompile(`^0\n0\n.*set groups.*/proc/self/setgroups.*\n$`), string(out))
}

func TestExecJoinsATaskThatMovedToAChildCgroup(t *testing.T) {
	g := unifiedGroup(t)
	dir := g.Dir("freezer")
	task, _ := startLogged(t, procs.Spec{Cgroup: g, Dir: dir, Argv: sh(`set -e; mkdir init; echo 0 >init/cgroup.procs
		for c in $(cat cgroup.controllers); do echo +$c >cgroup.subtree_control; done; echo ready; exec sleep 600`)}, 1)
	must.Eq(t, "0::"+g.String()+"/init", execIn(t, task, procs.Command{Argv: sh("grep ^0: /proc/self/cgroup")}))
}
