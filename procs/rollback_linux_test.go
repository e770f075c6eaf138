package procs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

// mustFail checks that a start fails at a step, and leaves nothing behind.
func mustFail(t *testing.T, ctx context.Context, spec procs.Spec, step string, cause error, says ...string) {
	t.Helper()
	before := holdings()
	task, err := procs.Start(ctx, spec)
	must.Nil(t, task)
	failure, ok := errors.AsType[*procs.StartError](err)
	must.True(t, ok, must.Sprint(err))
	must.Eq(t, step, failure.Step, must.Sprint(err))
	must.StrContains(t, err.Error(), step)
	if step != procs.StepExec { // "exec format error" is the kernel's
		must.StrNotContains(t, err.Error(), step+": "+step)
	}
	must.StrContains(t, err.Error(), spec.NetNS)
	must.StrNotContains(t, err.Error(), "roll back")
	if cause != nil {
		must.ErrorIs(t, err, cause)
	}
	must.Eq(t, before, holdings())
	if spec.StateDir != "" {
		must.DirNotExists(t, spec.StateDir)
	}
	for _, text := range says {
		must.ErrorContains(t, err, text)
	}
}

type fault struct {
	name   string
	change func(*procs.Spec)
	step   string
	cause  error
}

func faults(t *testing.T) []fault {
	dir := t.TempDir()
	must.NoError(t, os.WriteFile(dir+"/script", []byte("#!/no/such/interpreter\n"), 0o755))
	must.NoError(t, os.WriteFile(dir+"/text", nil, 0o644))
	must.NoError(t, os.WriteFile(dir+"/garbage", []byte("garbage"), 0o755))
	closed, err := os.Open(os.DevNull)
	must.NoError(t, err)
	closed.Close()
	program := func(name string) func(*procs.Spec) {
		return func(s *procs.Spec) { s.Argv, s.Env = []string{name}, []string{"PATH=" + dir} }
	}
	list := []fault{
		{"not in PATH", program("missing"), procs.StepExec, fs.ErrNotExist},
		{"no such file", program(dir + "/missing"), procs.StepExec, fs.ErrNotExist},
		{"bad interpreter", program("script"), procs.StepExec, fs.ErrNotExist},
		{"not executable", program("text"), procs.StepExec, fs.ErrPermission},
		{"not a program", program("garbage"), procs.StepExec, unix.ENOEXEC},
		{"long argument", func(s *procs.Spec) { s.Argv = sh(strings.Repeat(":", 32*os.Getpagesize())) }, procs.StepExec, unix.E2BIG},
		{"unknown user", func(s *procs.Spec) { s.User = "no-such-user" }, "change user", nil},
		{"unknown group", func(s *procs.Spec) { s.Groups = []string{"no-such-group"} }, "change user", nil},
		{"user -1", func(s *procs.Spec) { s.User = "4294967295" }, "change user", fs.ErrInvalid},
		{"missing directory", func(s *procs.Spec) { s.Dir = dir + "/missing" }, "change directory", fs.ErrNotExist},
		{"missing namespace", func(s *procs.Spec) { s.NetNS = dir + "/missing" }, "enter network namespace", fs.ErrNotExist},
		{"not a namespace", func(s *procs.Spec) { s.NetNS = dir + "/text" }, "enter network namespace", fs.ErrInvalid},
		{"closed file", func(s *procs.Spec) { s.Stderr = closed }, "set up input and output", fs.ErrClosed},
		{"closed extra file", func(s *procs.Spec) { s.ExtraFiles = []*os.File{closed} }, "set up input and output", fs.ErrClosed},
		{"unknown limit", func(s *procs.Spec) { s.Rlimits = []procs.Rlimit{{Resource: "luck"}} }, "set resource limits", fs.ErrInvalid},
		{"refused limit", func(s *procs.Spec) { s.Rlimits = []procs.Rlimit{{"nofile", 1, 1 << 40}} }, "set resource limits", fs.ErrPermission},
		{"capability", func(s *procs.Spec) {
			s.Sandbox = &sandbox.Policy{Capabilities: &sandbox.Capabilities{Keep: []string{"net_raw"}}}
		}, "enter sandbox", sandbox.ErrNotAllowed},
	}
	support, err := procs.Probe(testenv.Context(t))
	must.NoError(t, err)
	if !support.LowerOOMScore {
		list = append(list, fault{"refused score", func(s *procs.Spec) { s.OOMScoreAdj = new(-1000) }, "set OOM score", fs.ErrPermission})
	}
	if !support.User {
		list = append(list, fault{"refused user", func(s *procs.Spec) { s.User = "70001" }, "change user", nil})
	}
	return list
}

func TestFaultAtEveryStep(t *testing.T) {
	list := faults(t)
	eachPath(t, func(t *testing.T, base procs.Spec) {
		base.Argv = sleeper()
		if base.StateDir == "" {
			base.Stdin, base.Stdout = strings.NewReader("input"), new(bytes.Buffer)
		}
		for i, f := range list {
			if base.StateDir != "" && i%rounds(5, 1, 1) != 0 {
				continue
			}
			t.Run(f.name, func(t *testing.T) {
				spec := base
				f.change(&spec)
				mustFail(t, testenv.Context(t), spec, f.step, f.cause)
			})
		}
	})
}

func TestManyFailuresInARow(t *testing.T) {
	ctx, list, dir := testenv.Context(t), faults(t), stateDir(t)
	for i := range rounds(3, 100, 2000) {
		spec := []procs.Spec{{}, {Helper: viaHelper}, {StateDir: dir}}[i/len(list)%3]
		spec.Argv = sleeper()
		f := list[i%len(list)]
		f.change(&spec)
		mustFail(t, ctx, spec, f.step, f.cause)
	}
}

func TestBadSpec(t *testing.T) {
	dir := stateDir(t)
	for name, spec := range map[string]procs.Spec{
		"zero":                {},
		"empty name":          {Argv: []string{""}},
		"NUL":                 {Argv: sleeper(), Env: []string{"A=\x00"}},
		"long path":           {Argv: sleeper(), Dir: strings.Repeat("/x", 1<<20)},
		"umask":               {Argv: sleeper(), Umask: new(fs.FileMode(0o1000))},
		"too many files":      {Argv: sleeper(), ExtraFiles: make([]*os.File, 1001)},
		"score":               {Argv: sleeper(), OOMScoreAdj: new(1001)},
		"occupancy":           {Argv: sleeper(), IfOccupied: 3},
		"mortal writer":       {Argv: sleeper(), StateDir: dir, Stdout: new(bytes.Buffer)},
		"mortal reader":       {Argv: sleeper(), StateDir: dir, Stdin: new(bytes.Buffer)},
		"mortal terminal":     {Argv: sleeper(), StateDir: dir, Terminal: &procs.TerminalSize{}},
		"mortal and immortal": {Argv: sleeper(), StateDir: dir, DieWithCaller: true},
		"no supervisor":       {Argv: sleeper(), SupervisorCgroup: new(cgroupslib.Group)},
	} {
		t.Run(name, func(t *testing.T) { mustFail(t, t.Context(), spec, "check spec", fs.ErrInvalid) })
	}
	mustFail(t, t.Context(), procs.Spec{Argv: sh(strings.Repeat(":", 7<<20))}, "check spec", unix.E2BIG)
	mustFail(t, t.Context(), procs.Spec{Argv: sleeper(), Cgroup: new(cgroupslib.Group)}, "enter cgroup", nil)
	must.Eq(t, 0, wait(t, start(t, procs.Spec{
		Argv: sh("cat; echo"), Stdin: (*os.File)(nil), Stdout: (*bytes.Buffer)(nil), Sandbox: new(sandbox.Policy),
	})).Code)
}

func TestBrokenHelper(t *testing.T) {
	dir := t.TempDir()
	must.NoError(t, os.WriteFile(dir+"/quits", []byte("#!/bin/sh\nexit 0\n"), 0o755))
	must.NoError(t, os.WriteFile(dir+"/hangs", []byte("#!/bin/sh\n: >"+dir+"/hung\nexec /bin/sleep 600\n"), 0o755))
	for step, spec := range map[string]procs.Spec{"run helper": {Helper: viaHelper}, "run supervisor": {StateDir: stateDir(t)}} {
		spec.Argv, spec.Helper = sleeper(), dir+"/missing"
		mustFail(t, testenv.Context(t), spec, step, fs.ErrNotExist)
		spec.Helper = dir + "/quits"
		mustFail(t, testenv.Context(t), spec, step, nil)

		spec.Helper = dir + "/hangs"
		ctx, cancel := context.WithCancel(t.Context())
		before := holdings()
		go func() {
			defer cancel()
			for _, err := os.Stat(dir + "/hung"); err != nil; _, err = os.Stat(dir + "/hung") {
				time.Sleep(time.Millisecond)
			}
		}()
		_, err := procs.Start(ctx, spec)
		must.ErrorIs(t, err, context.Canceled)
		must.Eq(t, before, holdings())
		must.NoError(t, os.Remove(dir+"/hung"))
	}
}

func TestUnusableCgroup(t *testing.T) {
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		ctx := testenv.Context(t)
		try := func(cause error) {
			mustFail(t, ctx, procs.Spec{Argv: sleeper(), Cgroup: g}, "enter cgroup", cause)
			mustFail(t, ctx, procs.Spec{Argv: sleeper(), Cgroup: g, StateDir: stateDir(t)}, "enter cgroup", cause)
		}
		must.NoError(t, g.Freeze(ctx))
		try(cgroupslib.ErrFrozen)
		must.NoError(t, g.Remove(ctx))
		try(cgroupslib.ErrGone)
	})
}

// Each round gives the start a little longer, until it succeeds.
func TestContextEndsMidway(t *testing.T) {
	sweep := func(t *testing.T, spec procs.Spec) {
		spec.Argv = sh("sleep 600 & exec sleep 600")
		before := holdings()
		step, percent := time.Duration(rounds(8000, 20, 20))*time.Microsecond, rounds(300, 25, 2)
		for limit := time.Duration(0); ; limit += step + time.Duration(int64(limit)*int64(percent)/100) {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			task, err := procs.Start(ctx, spec)
			cancel()
			if err == nil {
				must.Eq(t, syscall.SIGTERM, stop(t, task, time.Second).Signal) // the context bounded only the start
				return
			}
			must.ErrorIs(t, err, context.DeadlineExceeded)
			must.StrNotContains(t, err.Error(), "roll back")
			must.Eq(t, before, holdings())
			if spec.StateDir != "" {
				must.DirNotExists(t, spec.StateDir)
			}
			if spec.Cgroup != nil {
				must.SliceEmpty(t, members(t, spec.Cgroup))
			}
		}
	}
	if !testenv.InGuest() {
		eachPath(t, sweep)
	}
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		eachPath(t, func(t *testing.T, spec procs.Spec) {
			spec.Cgroup = g
			sweep(t, spec)
		})
	})
}

func init() {
	// It allows one more descriptor each round, so that each step that needs one
	// is in its turn the first to fail.
	testenv.Program("short-of-descriptors", func() {
		ctx := context.Background()
		// Go's runtime dies if it has no descriptor for its poller, which a timer starts.
		time.AfterFunc(time.Hour, func() {}).Stop()
		for _, spec := range []procs.Spec{{Stdout: new(bytes.Buffer), Stdin: new(bytes.Buffer)}, {Helper: viaHelper}, {StateDir: os.Args[1]}} {
			spec.Argv = sh(":")
			for spare := 0; ; spare++ {
				before := holdings()
				release := useUpDescriptors(spare)
				task, err := procs.Start(ctx, spec)
				release()
				if err == nil {
					_, err = task.Stop(ctx, nil, forever)
					check(err)
					fmt.Println(spare > 2)
					break
				}
				_, statErr := os.Stat(os.Args[1])
				if after := holdings(); after != before || statErr == nil || !errors.Is(err, unix.EMFILE) || strings.Contains(err.Error(), "roll back") {
					panic(fmt.Sprintf("%v: %s, then %s; state: %v", err, before, after, statErr))
				}
			}
		}
	})
}

func useUpDescriptors(spare int) (release func()) {
	var limit unix.Rlimit
	check(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	check(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 100, Max: limit.Max}))
	var fds []int
	for fd, err := unix.FcntlInt(2, unix.F_DUPFD_CLOEXEC, 0); err == nil; fd, err = unix.FcntlInt(2, unix.F_DUPFD_CLOEXEC, 0) {
		fds = append(fds, fd)
	}
	for _, fd := range fds[:spare] {
		unix.Close(fd)
	}
	return func() {
		for _, fd := range fds[spare:] {
			unix.Close(fd)
		}
	}
}

func TestOutOfDescriptors(t *testing.T) {
	must.Eq(t, "true\ntrue\ntrue", inProcess(t, "short-of-descriptors", stateDir(t)))
}

// A start that meets a freeze must not keep the runtime from running the thaw.
func TestFreezeDuringStartStallsNothing(t *testing.T) {
	parent := unifiedParent(t)
	ctx, cancel := context.WithCancel(testenv.Context(t))
	toggled := make(chan error)
	go func() {
		var err error
		for file := parent.Dir("freezer") + "/cgroup.freeze"; ctx.Err() == nil && err == nil; time.Sleep(200 * time.Microsecond) {
			err = os.WriteFile(file, []byte("1"), 0)
			runtime.GC()
			err = errors.Join(err, os.WriteFile(file, []byte("0"), 0))
		}
		toggled <- err
	}()
	g := testcg.Child(t, parent, "task", cgroupslib.Limits{})
	for started := 0; started < rounds(2, 30, 2000); {
		task, err := procs.Start(ctx, procs.Spec{Argv: sh(":"), Cgroup: g})
		if !errors.Is(err, cgroupslib.ErrFrozen) {
			must.NoError(t, err)
			must.Eq(t, 0, wait(t, task).Code)
			started++
		}
	}
	cancel()
	must.NoError(t, <-toggled)
}

func TestStateDirThatIsNotClean(t *testing.T) {
	dir := t.TempDir()
	must.NoError(t, os.MkdirAll(dir+"/a/b", 0o700))
	must.NoError(t, os.Symlink("a/b", dir+"/link"))
	for _, path := range []string{dir + "/state/", dir + "/link/../state"} {
		mustFail(t, testenv.Context(t), procs.Spec{Argv: []string{"/no/such/program"}, StateDir: path}, procs.StepExec, fs.ErrNotExist)
		must.Eq(t, 7, wait(t, start(t, procs.Spec{Argv: sh("exit 7"), StateDir: path})).Code)
		must.NoError(t, procs.Destroy(testenv.Context(t), path))
		must.DirNotExists(t, dir+"/state")
		must.DirNotExists(t, dir+"/a/state")
	}
}
