package procs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/sandbox"
)

//ci:guest arm64

func TestLaunchNamesWhyAProgramCannotRun(t *testing.T) {
	dir := t.TempDir()
	file := func(name, content string, mode os.FileMode) []string {
		must.NoError(t, os.WriteFile(dir+"/"+name, []byte(content), mode))
		return []string{dir + "/" + name}
	}
	cases := []struct {
		argv  []string
		cause error
		says  string
	}{
		{file("dos", "#!/bin/sh\r\necho\r\n", 0o755), fs.ErrNotExist, `interpreter "/bin/sh\r" does not exist: the script has Windows line endings`},
		{file("foreign", "#! /no/python3 -u\n", 0o755), fs.ErrNotExist, `interpreter "/no/python3" does not exist`},
		{file("bare", "echo\n", 0o755), unix.ENOEXEC, `"#!"`},
		{file("text", "", 0o644), fs.ErrPermission, "not marked executable"},
		{[]string{dir}, fs.ErrPermission, "it is a directory"},
		{[]string{dir + "/missing"}, fs.ErrNotExist, "/missing: no such file or directory"},
		{sh(strings.Repeat(":", 32*os.Getpagesize())), unix.E2BIG, "an argument or a variable may have at most"},
	}
	eachRoute(t, func(t *testing.T, r route) {
		for _, c := range cases[:rounds(2, len(cases), len(cases))] {
			_, err := r.start(t, procs.Spec{Argv: c.argv})
			must.ErrorIs(t, err, c.cause)
			must.ErrorContains(t, err, c.says)
		}
	})
}

func TestLaunchNamesAMissingLoader(t *testing.T) {
	program, err := os.ReadFile("/bin/ip")
	if err != nil || !bytes.Contains(program, []byte("/ld-linux")) {
		t.Skip("needs a program that is linked with glibc")
	}
	path := t.TempDir() + "/foreign"
	must.NoError(t, os.WriteFile(path, bytes.Replace(program, []byte("/ld-linux"), []byte("/ld-other"), 1), 0o755))
	_, err = procs.Start(testenv.Context(t), procs.Spec{Argv: []string{path}})
	must.ErrorIs(t, err, fs.ErrNotExist)
	must.RegexMatch(t, regexp.MustCompile(`dynamic loader "/lib(64)?/ld-other`), err.Error())
}

func TestLaunchNamesTheMemoryLimit(t *testing.T) {
	for _, limit := range []int64{1000, 16 << 10} {
		eachRoute(t, func(t *testing.T, r route) {
			if r.joined {
				return // no task could run there
			}
			g := testcg.Group(t, cgroupslib.Limits{MemoryMax: cgroupslib.Max(limit), SwapMax: cgroupslib.Max(0)})
			task, err := r.start(t, procs.Spec{Argv: sleeper(), Cgroup: g})
			if err == nil { // it got past the point where execve can fail
				must.NotEq(t, 0, wait(t, keep(t, task, err)).Code)
				must.Eq(t, 16<<10, limit)
				return
			}
			must.ErrorIs(t, err, unix.ENOMEM)
			must.ErrorContains(t, err, fmt.Sprintf("the memory limit of %d bytes in %s", limit&^int64(os.Getpagesize()-1), g.Dir("memory")))
			must.StrNotContains(t, err.Error(), "argument list")
		})
	}
}

func TestLaunchNamesAnEmptyCpuset(t *testing.T) {
	if testcg.Host(t).Mode() == cgroupslib.V2 {
		t.Skip("needs cgroup v1")
	}
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		g := testcg.Child(t, testcg.Parent(t, "cpuset"), "task", cgroupslib.Limits{})
		file := g.Dir("cpuset") + "/" + name
		must.NoError(t, os.WriteFile(file, []byte("\n"), 0))
		eachPath(t, func(t *testing.T, spec procs.Spec) {
			spec.Argv, spec.Cgroup = sleeper(), g
			_, err := procs.Start(testenv.Context(t), spec)
			must.ErrorContains(t, err, file+" is empty")
		})
	}
}

// Each round gives the start a little longer before the removal, until it succeeds.
func TestLaunchIntoACgroupThatIsBeingRemoved(t *testing.T) {
	race := func(t *testing.T, parent *cgroupslib.Group) {
		eachPath(t, func(t *testing.T, spec procs.Spec) {
			step := time.Duration(rounds(3000, 10, 1)) * time.Microsecond
			for delay, successes := time.Duration(0), 0; successes < rounds(1, 10, 100); delay += step + delay/time.Duration(rounds(1, 30, 300)) {
				ctx := testenv.Context(t)
				spec.Argv, spec.Cgroup = sleeper(), testcg.Child(t, parent, testenv.Name(), cgroupslib.Limits{})
				removed := make(chan error)
				go func() {
					for begin := time.Now(); time.Since(begin) < delay; {
						runtime.Gosched()
					}
					removed <- spec.Cgroup.Remove(ctx)
				}()
				task, err := procs.Start(ctx, spec)
				must.NoError(t, <-removed)
				if !errors.Is(err, cgroupslib.ErrGone) {
					successes++
					must.Eq(t, unix.SIGKILL, wait(t, keep(t, task, err)).Signal)
				}
			}
		})
	}
	t.Run("cgroup", func(t *testing.T) { race(t, testcg.Parent(t)) })
	t.Run("unified", func(t *testing.T) { race(t, unifiedParent(t)) })
}

func TestLaunchNeverEntersACgroupThatWasMadeAgain(t *testing.T) {
	if testcg.Host(t).Mode() == cgroupslib.V2 {
		t.Skip("needs cgroup v1")
	}
	g := testcg.Child(t, testcg.Parent(t, "pids"), "task", cgroupslib.Limits{})
	must.NoError(t, os.Remove(g.Dir("pids")))
	must.NoError(t, os.Mkdir(g.Dir("pids"), 0o755))
	eachRoute(t, func(t *testing.T, r route) {
		r.joined = false
		_, err := r.start(t, procs.Spec{Argv: sleeper(), Cgroup: g})
		must.ErrorIs(t, err, cgroupslib.ErrGone)
	})
}

func init() {
	// It lives under a filter such as systemd's, which kills for a call that is not listed.
	testenv.Program("filtered", func() {
		for _, call := range []uintptr{unix.SYS_LANDLOCK_CREATE_RULESET, unix.SYS_KEYCTL, unix.SYS_SCHED_SETAFFINITY, unix.SYS_UMASK} {
			filterCall(call, unix.SECCOMP_RET_KILL_PROCESS)
		}
		ctx := context.Background()
		support, err := procs.Probe(ctx)
		check(err)
		fmt.Println("Landlock", support.Sandbox.Landlock, "user", support.User == (os.Geteuid() == 0))
		_, err = procs.Start(ctx, procs.Spec{Argv: sleeper(), Sandbox: &sandbox.Policy{Paths: shellPaths()}})
		fmt.Println(errors.Is(err, errors.ErrUnsupported), strings.Contains(err.Error(), "SystemCallFilter="))
		_, err = procs.Start(ctx, procs.Spec{Argv: sleeper(), Umask: new(fs.FileMode), Helper: viaHelper})
		fmt.Println(strings.Contains(err.Error(), "SystemCallFilter="))
	})
}

func TestLaunchUnderAFilterThatKills(t *testing.T) {
	t.Chdir(t.TempDir()) // for a core
	must.Eq(t, "Landlock 0 user true\ntrue true\ntrue", inProcess(t, "filtered"))
}

func TestLaunchNamesWhereItLookedForAUser(t *testing.T) {
	_, err := procs.Start(t.Context(), procs.Spec{Argv: sleeper(), User: "only-in-ldap"})
	must.RegexMatch(t, regexp.MustCompile(`unknown user only-in-ldap.*/etc/passwd.*a number`), err.Error())
}

func TestPublicStepsAreThePlans(t *testing.T) {
	must.Eq(t, launch.StepExec, procs.StepExec)
	must.Eq(t, launch.StepOOMScore, procs.StepOOMScore)
}

// The child is killed while the caller records it, and the supervisor clears the record.
func TestLaunchBlamesTheDeathNotTheRecord(t *testing.T) {
	g := testcg.Group(t, cgroupslib.Limits{MemoryMax: cgroupslib.Max(0), SwapMax: cgroupslib.Max(0)})
	for range testenv.Rounds(20, 1000) {
		_, err := procs.Start(testenv.Context(t), procs.Spec{Argv: sleeper(), Cgroup: g, User: "54321", StateDir: t.TempDir() + "/state"})
		must.ErrorIs(t, err, unix.ENOMEM)
	}
}
