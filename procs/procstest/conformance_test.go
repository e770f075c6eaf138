package procstest_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/procstest"
	"github.com/corral/corral/procs/sandbox"
)

// The tests of this file hold the fake and the kernel to the same behaviour.

// A program is the same thing twice: for a shell, and for the fake.
type program struct {
	shell  string
	script procstest.Script
}

func run(f func(context.Context, *procstest.Process) int) procstest.Script {
	return procstest.Script{Run: f}
}

var (
	exits3   = program{"echo out; echo err >&2; exit 3", procstest.Script{Stdout: "out\n", Stderr: "err\n", Run: procstest.ExitAfter(0, 3)}}
	idles    = program{"echo ready; exec sleep 1000", procstest.Script{Stdout: "ready\n"}}
	stubborn = program{"trap '' TERM INT; echo ready; exec sleep 1000", procstest.Script{Stdout: "ready\n", IgnoreSignals: true}}
	leaves   = program{"sleep 1000 & echo ready", procstest.Script{Stdout: "ready\n", Daemon: true, Run: procstest.ExitAfter(0, 0)}}
	handles  = program{"trap 'exit 7' TERM; echo ready; while :; do sleep 0.01; done", procstest.Script{
		Stdout: "ready\n", IgnoreSignals: true, Run: func(ctx context.Context, p *procstest.Process) int {
			p.NextSignal(ctx)
			return 7
		},
	}}
	killsItself = program{"kill -KILL $$", run(func(_ context.Context, p *procstest.Process) int {
		p.Die(syscall.SIGKILL)
		return 0
	})}
	copies = program{"exec cat", run(func(_ context.Context, p *procstest.Process) int {
		_, _ = io.Copy(p.Stdout(), p.Stdin())
		return 0
	})}
	eatsMemory = program{"exec dd if=/dev/zero of=/dev/null count=1 bs=64M", run(func(_ context.Context, p *procstest.Process) int {
		p.SetMemory(64 << 20)
		return 0
	})}
	spins = program{"while :; do :; done", run(func(ctx context.Context, p *procstest.Process) int {
		for ctx.Err() == nil {
			p.UseCPU(10 * time.Millisecond)
		}
		return 0
	})}
)

// A rig is a fake host or the real one.
type rig struct {
	*procs.Host
	t    *testing.T
	ctx  context.Context
	fake *procstest.Host // nil on the kernel
	dir  string
}

func newRig(t *testing.T, fake bool) *rig {
	r := &rig{t: t, ctx: testenv.Context(t), dir: t.TempDir()}
	if fake {
		r.fake = procstest.NewHost(t)
		r.Host = r.fake.Host
	}
	return r
}

func onBoth(t *testing.T, test func(*testing.T, *rig)) {
	t.Run("fake", func(t *testing.T) { test(t, newRig(t, true)) })
	if runtime.GOOS == "linux" {
		t.Run("real", func(t *testing.T) { test(t, newRig(t, false)) })
	}
}

// inCgroups is onBoth with cgroups of the same kind.
func inCgroups(t *testing.T, test func(*testing.T, *rig, *testcg.Kernel), controllers ...string) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) { test(t, newRig(t, k.Fake != nil), k) }, controllers...)
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) argv(p program) []string {
	if r.fake == nil {
		return []string{"/bin/sh", "-c", p.shell}
	}
	r.fake.Install("program", p.script)
	return []string{"program"}
}

// start runs a program until the test ends.
func (r *rig) start(p program, spec procs.Spec) *procs.Task {
	r.t.Helper()
	spec.Argv, spec.Env = r.argv(p), append(spec.Env, "PATH="+os.Getenv("PATH"))
	task, err := r.Start(r.ctx, spec)
	must.NoError(r.t, err)
	r.t.Cleanup(func() {
		if left, err := r.Attach(r.ctx, task.Handle()); err == nil {
			r.stop(left, os.Kill, 0)
			left.Close()
		}
		task.Close()
	})
	return task
}

// ready starts a program that prints "ready", and waits for that.
func (r *rig) ready(p program, spec procs.Spec) *procs.Task {
	r.t.Helper()
	spec.StdoutLog = &procs.Log{Path: filepath.Join(r.t.TempDir(), "out")}
	task := r.start(p, spec)
	testenv.Eventually(r.t, "it is ready", func() bool { return r.read(spec.StdoutLog.Path) == "ready\n" })
	return task
}

func (r *rig) read(log string, opts ...procs.LogOption) string {
	r.t.Helper()
	var text strings.Builder
	must.NoError(r.t, r.ReadLog(r.ctx, log, &text, opts...))
	return text.String()
}

// An ending is the part of an Exit that does not vary.
type ending struct {
	Code   int
	Signal syscall.Signal
	Reason procs.Reason
}

func endingOf(e procs.Exit) ending { return ending{e.Code, e.Signal, e.Reason} }

func killed(why procs.Reason) ending     { return ending{137, syscall.SIGKILL, why} }
func terminated(why procs.Reason) ending { return ending{143, syscall.SIGTERM, why} }

func (r *rig) wait(task *procs.Task) procs.Exit {
	r.t.Helper()
	exit, err := task.Wait(r.ctx)
	must.NoError(r.t, err)
	return exit
}

func (r *rig) stop(task *procs.Task, sig os.Signal, grace time.Duration, opts ...procs.StopOption) ending {
	r.t.Helper()
	exit, err := task.Stop(r.ctx, sig, grace, opts...)
	must.NoError(r.t, err)
	return endingOf(exit)
}

func (r *rig) count(task *procs.Task) int {
	r.t.Helper()
	list, err := task.Processes()
	must.NoError(r.t, err)
	return len(list)
}

func (r *rig) recover(dir string) *procs.Task {
	r.t.Helper()
	task, err := r.Recover(r.ctx, dir)
	must.NoError(r.t, err)
	r.t.Cleanup(func() { task.Close() })
	return task
}

func TestBothPrintAndExit(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		var out, errOut strings.Builder
		task := r.start(exits3, procs.Spec{Stdout: &out, Stderr: &errOut})
		exit := r.wait(task)
		must.Eq(t, ending{3, 0, procs.Exited}, endingOf(exit))
		must.Eq(t, "out\n err\n", out.String()+" "+errOut.String())
		must.Eq(t, -1, exit.OOMKills)
		must.Eq(t, task.Started(), exit.Started)
		must.False(t, exit.Ended.Before(exit.Started))
		must.True(t, exit.Usage.CPUTime.Valid && !exit.Usage.PeakMemory.Valid)

		must.ErrorIs(t, task.Signal(os.Interrupt), procs.ErrGone)
		must.Eq(t, endingOf(exit), r.stop(task, nil, time.Hour))
		_, err := r.Attach(r.ctx, task.Handle())
		must.ErrorIs(t, err, procs.ErrGone)
		must.NoError(t, task.Close())
		must.Eq(t, exit, r.wait(task))

		must.Eq(t, killed(procs.Signaled), endingOf(r.wait(r.start(killsItself, procs.Spec{}))))
	})
}

func TestBothCopyInputAndKeepFiles(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		file, err := r.OpenLog(r.path("file"))
		must.NoError(t, err)
		in, feed := io.Pipe()
		task := r.start(copies, procs.Spec{Stdin: in, Stdout: file})
		must.NoError(t, file.Close())
		_, err = io.WriteString(feed, "hello")
		must.NoError(t, errors.Join(err, feed.Close()))
		r.wait(task)
		must.Eq(t, "hello", r.read(r.path("file")))
	})
}

type brokenWriter struct{}

func (brokenWriter) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestBothReportAWriterThatFails(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		exit, err := r.start(exits3, procs.Spec{Stdout: brokenWriter{}}).Wait(r.ctx)
		must.ErrorIs(t, err, io.ErrShortWrite)
		must.Eq(t, 3, exit.Code)
	})
}

func TestBothEndATaskWhoseOutputIsFull(t *testing.T) {
	if runtime.GOOS == "windows" || runtime.GOOS == "js" {
		t.Skip("a stream cannot be an os.Pipe here")
	}
	floods := program{"exec cat /dev/zero", run(func(_ context.Context, p *procstest.Process) int {
		_, _ = p.Stdout().Write(make([]byte, 4<<20))
		return 0
	})}
	onBoth(t, func(t *testing.T, r *rig) {
		unread, pipe, err := os.Pipe()
		must.NoError(t, err)
		defer unread.Close()
		task := r.start(floods, procs.Spec{Stdout: pipe})
		must.NoError(t, pipe.Close())
		_, err = unread.Read(make([]byte, 1))
		must.NoError(t, err)
		must.NoError(t, task.Signal(os.Kill))
		must.Eq(t, killed(procs.Signaled), endingOf(r.wait(task)))
	})
}

func TestBothLeaveABufferAloneAfterWait(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		in := bytes.NewBuffer(make([]byte, 4<<20))
		task := r.start(copies, procs.Spec{Stdin: in})
		r.stop(task, os.Kill, 0)
		r.wait(task)
		in.Reset() // a read that is still under way fails the test with -race
	})
}

func TestBothRotateLogs(t *testing.T) {
	prints := program{`printf '1\n2\n3\n4\n5\n6\n7\n'`, procstest.Script{Stdout: "1\n2\n3\n4\n5\n6\n7\n", Run: procstest.ExitAfter(0, 0)}}
	onBoth(t, func(t *testing.T, r *rig) {
		log := &procs.Log{Path: r.path("log"), MaxBytes: 4, MaxFiles: 3}
		r.wait(r.start(prints, procs.Spec{StdoutLog: log, StateDir: r.path("state")}))
		must.Eq(t, "3\n4\n5\n6\n7\n", r.read(log.Path))
		must.Eq(t, "6\n7\n", r.read(log.Path, procs.Tail(2)))
		must.Eq(t, "", r.read(log.Path, procs.Tail(0)))
		must.FileContains(t, log.Path+".2", "3\n4\n")
		must.FileNotExists(t, log.Path+".3")
		must.ErrorIs(t, r.ReadLog(r.ctx, r.path("none"), io.Discard), fs.ErrNotExist)

		log = &procs.Log{Path: r.path("followed")}
		task := r.start(exits3, procs.Spec{StdoutLog: log, StderrLog: log})
		must.Eq(t, "out\nerr\n", r.read(log.Path, procs.Follow(task)))
	})
}

func TestBothStop(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for _, dir := range []string{"", r.path("state")} {
			spec := procs.Spec{StateDir: dir}
			must.Eq(t, terminated(procs.Stopped), r.stop(r.ready(idles, spec), nil, time.Hour))
			must.Eq(t, terminated(procs.Stopped), r.stop(r.ready(idles, spec), nil, time.Hour, procs.SignalAll()))
			must.Eq(t, ending{7, 0, procs.Stopped}, r.stop(r.ready(handles, spec), nil, time.Hour))
			must.Eq(t, killed(procs.Stopped), r.stop(r.ready(stubborn, spec), os.Interrupt, time.Millisecond))

			ended, cancel := context.WithCancel(r.ctx)
			cancel()
			task := r.ready(stubborn, spec)
			_, err := task.Wait(ended)
			must.ErrorIs(t, err, context.Canceled)
			exit, err := task.Stop(ended, nil, time.Hour)
			must.NoError(t, err)
			must.Eq(t, killed(procs.Stopped), endingOf(exit))

			task = r.ready(idles, spec)
			must.NoError(t, task.Signal(syscall.SIGTERM))
			must.Eq(t, terminated(procs.Signaled), endingOf(r.wait(task)))
			r.stop(task, nil, 0)
		}
	})
}

func TestBothLetGo(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		task := r.ready(idles, procs.Spec{})
		must.Eq(t, procs.ByTree, task.Containment())
		must.ErrorIs(t, task.Resize(procs.TerminalSize{}), fs.ErrInvalid)
		data, err := json.Marshal(task.Handle())
		must.NoError(t, errors.Join(err, task.Close()))
		_, err = task.Wait(r.ctx)
		must.ErrorIs(t, err, fs.ErrClosed)
		must.ErrorIs(t, task.Signal(os.Kill), fs.ErrClosed)

		var handle procs.Handle
		must.NoError(t, json.Unmarshal(data, &handle))
		found, err := r.Find(task.PID())
		must.NoError(t, err)
		must.Eq(t, handle.Process(), found)
		again, err := r.Attach(r.ctx, handle)
		must.NoError(t, err)
		defer again.Close()
		must.Eq(t, 1, r.count(again))
		must.NoError(t, r.KillTree(r.ctx, found))
		r.wait(again)
		must.Zero(t, r.count(again))

		self, err := r.Find(os.Getpid())
		must.NoError(t, err)
		must.Eq(t, found.BootID, self.BootID)
		must.ErrorIs(t, r.KillTree(r.ctx, self), fs.ErrInvalid)
	})
}

func TestBothRecoverListAndDestroy(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		parent := r.path("tasks")
		dir := func(name string) string { return filepath.Join(parent, name) }
		must.NoError(t, os.MkdirAll(dir("empty"), 0o700))
		exit := r.wait(r.start(exits3, procs.Spec{StateDir: dir("ended")}))
		running := r.ready(stubborn, procs.Spec{StateDir: dir("running")})
		must.Eq(t, procs.BySupervisor, running.Containment())
		must.NoError(t, running.Close())

		states, err := r.List(r.ctx, parent)
		must.NoError(t, err)
		must.Len(t, 3, states)
		must.ErrorIs(t, states[0].Err, fs.ErrNotExist)
		must.Eq(t, &exit, states[1].Exit)
		must.True(t, states[2].Running && states[2].Handle.Equal(running.Handle()))
		must.Eq(t, exit, r.wait(r.recover(dir("ended"))))
		_, err = r.Recover(r.ctx, dir("empty"))
		must.ErrorIs(t, err, fs.ErrNotExist)

		running = r.recover(dir("running"))
		_, err = r.Start(r.ctx, procs.Spec{Argv: r.argv(idles), StateDir: dir("running")})
		must.ErrorIs(t, err, procs.ErrOccupied)
		successor := r.ready(idles, procs.Spec{StateDir: dir("running"), IfOccupied: procs.Evict})
		r.wait(running)
		for _, name := range []string{"empty", "ended", "running", "running"} {
			must.NoError(t, r.Destroy(r.ctx, dir(name)))
			must.DirNotExists(t, dir(name))
		}
		r.wait(successor)
		_, err = r.Attach(r.ctx, successor.Handle())
		must.ErrorIs(t, err, procs.ErrGone)
	})
}

func TestBothKeepDamagedRecords(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		dir := r.path("state")
		r.wait(r.start(exits3, procs.Spec{StateDir: dir}))
		must.NoError(t, os.WriteFile(filepath.Join(dir, "task.json"), []byte("{"), 0o600))
		_, err := r.Recover(r.ctx, dir)
		must.ErrorIs(t, err, procs.ErrBadHandle)
		must.ErrorIs(t, r.Destroy(r.ctx, dir), procs.ErrBadHandle)
		must.FileExists(t, filepath.Join(dir, "task.json"))
	})
}

func TestBothFindWhatOutlivesTheMainProcess(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		task := r.ready(leaves, procs.Spec{StateDir: r.path("state")})
		r.wait(task)
		task = r.recover(r.path("state"))
		must.Eq(t, 1, r.count(task))
		must.Eq(t, ending{0, 0, procs.Exited}, r.stop(task, nil, time.Hour))
		must.Zero(t, r.count(task))
	})
}

func TestBothTimeOut(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for _, dir := range []string{"", r.path("state")} {
			spec := procs.Spec{StateDir: dir, Timeout: 20 * time.Millisecond}
			task := r.start(idles, spec)
			must.Eq(t, killed(procs.TimedOut), endingOf(r.wait(task)))
			must.Eq(t, killed(procs.TimedOut), r.stop(task, nil, 0))
			spec.TimeLimitGrace = time.Hour
			must.Eq(t, terminated(procs.TimedOut), endingOf(r.wait(r.start(idles, spec))))
		}
	})
}

func TestBothExec(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		task := r.ready(idles, procs.Spec{StateDir: r.path("state")})
		exec := func(p program) (*procs.Task, error) {
			command, err := task.Exec(r.ctx, procs.Command{Argv: r.argv(p)})
			t.Cleanup(func() { command.Close() })
			return command, err
		}
		command, err := exec(exits3)
		must.NoError(t, err)
		must.Eq(t, 3, r.wait(command).Code)
		command, err = exec(idles)
		must.NoError(t, err)
		must.Eq(t, killed(procs.Stopped), r.stop(command, os.Kill, 0))
		must.Eq(t, 1, r.count(task))

		command, err = exec(idles)
		must.NoError(t, err)
		must.Eq(t, 2, r.count(task))
		r.stop(task, os.Kill, 0)
		must.Eq(t, killed(procs.Stopped), endingOf(r.wait(command)))
		_, err = exec(exits3)
		must.ErrorIs(t, err, procs.ErrGone)
		must.ErrorContains(t, err, "join task")
	})
}

func TestBothRefuseBadSpecs(t *testing.T) {
	for _, c := range []struct {
		step string
		is   error
		set  func(*procs.Spec)
	}{
		{"exec", fs.ErrNotExist, func(s *procs.Spec) { s.Argv = []string{"/no/such/thing"} }},
		{"check spec", fs.ErrInvalid, func(s *procs.Spec) { s.Argv = nil }},
		{"check spec", fs.ErrInvalid, func(s *procs.Spec) { s.Env = []string{"A=\x00"} }},
		{"check spec", fs.ErrInvalid, func(s *procs.Spec) { s.Dir = "\x00" }},
		{"check spec", fs.ErrInvalid, func(s *procs.Spec) { s.OOMScoreAdj = new(1001) }},
		{"check spec", fs.ErrInvalid, func(s *procs.Spec) { s.Umask = new(fs.FileMode(0o1000)) }},
		{"check spec", fs.ErrInvalid, func(s *procs.Spec) { s.Stderr = new(strings.Builder) }},
		{"check spec", fs.ErrInvalid, func(s *procs.Spec) { s.Timeout = -1 }},
		{"check spec", cgroupslib.ErrUnavailable, func(s *procs.Spec) { s.CPUTime = 1 }},
		{"set resource limits", fs.ErrInvalid, func(s *procs.Spec) { s.Rlimits = []procs.Rlimit{{Resource: "files"}} }},
		{"set resource limits", fs.ErrInvalid, func(s *procs.Spec) { s.Rlimits = []procs.Rlimit{{Resource: "core", Soft: 1}} }},
		{"set resource limits", fs.ErrInvalid, func(s *procs.Spec) { s.Rlimits = []procs.Rlimit{{Resource: "core"}, {Resource: "RLIMIT_CORE"}} }},
		{"enter sandbox", fs.ErrInvalid, func(s *procs.Spec) {
			s.Sandbox = &sandbox.Policy{Capabilities: &sandbox.Capabilities{Keep: []string{"CAP_NOTHING"}}}
		}},
		{"set up input and output", fs.ErrNotExist, func(s *procs.Spec) { s.StdoutLog.Path += "/no/log" }},
	} {
		onBoth(t, func(t *testing.T, r *rig) {
			spec := procs.Spec{Argv: r.argv(idles), StateDir: r.path("state"), StdoutLog: &procs.Log{Path: r.path("log")}}
			c.set(&spec)
			_, err := r.Start(r.ctx, spec)
			must.ErrorIs(t, err, c.is)
			failure, _ := errors.AsType[*procs.StartError](err)
			must.Eq(t, c.step, failure.Step)
			left, err := os.ReadDir(r.dir)
			must.NoError(t, err)
			must.SliceEmpty(t, left)
		})
	}
}

func TestBothParseSignals(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for name, want := range map[string]syscall.Signal{"sigterm": syscall.SIGTERM, "KILL": syscall.SIGKILL, "1": 1, "HUP": 1} {
			sig, err := r.ParseSignal(name)
			must.NoError(t, err)
			must.Eq(t, want, sig)
		}
		for _, name := range []string{"", "0", "65", "SIGNOTHING"} {
			_, err := r.ParseSignal(name)
			must.ErrorIs(t, err, fs.ErrInvalid)
		}
	})
}

func TestBothDealWithOccupants(t *testing.T) {
	inCgroups(t, func(t *testing.T, r *rig, k *testcg.Kernel) {
		g := k.Create("task", cgroupslib.Limits{})
		first := r.ready(idles, procs.Spec{Cgroup: g})
		must.Eq(t, procs.ByCgroup, first.Containment())
		_, err := r.Start(r.ctx, procs.Spec{Argv: r.argv(idles), Cgroup: g})
		must.ErrorIs(t, err, procs.ErrOccupied)

		second := r.ready(idles, procs.Spec{Cgroup: g, IfOccupied: procs.Evict})
		must.Eq(t, killed(procs.Stopped), endingOf(r.wait(first)))
		r.stop(first, os.Kill, 0)
		must.Eq(t, 1, r.count(second))

		third := r.ready(idles, procs.Spec{Cgroup: g, IfOccupied: procs.Share})
		must.Eq(t, procs.ByTree, second.Containment())
		r.stop(second, nil, time.Hour)
		pids, err := g.Procs()
		must.NoError(t, err)
		must.Eq(t, []int{third.PID()}, pids)

		must.NoError(t, g.Kill(r.ctx))
		must.Eq(t, killed(procs.Signaled), endingOf(r.wait(third)))
		must.NoError(t, g.Remove(r.ctx))
		_, err = r.Start(r.ctx, procs.Spec{Argv: r.argv(idles), Cgroup: g})
		must.ErrorIs(t, err, cgroupslib.ErrGone)
	})
}

func TestBothStopAllThatIsInTheirCgroup(t *testing.T) {
	inCgroups(t, func(t *testing.T, r *rig, k *testcg.Kernel) {
		g := k.Create("task", cgroupslib.Limits{})
		task := r.ready(idles, procs.Spec{Cgroup: g})
		k.Idle(g)
		must.Eq(t, 2, r.count(task))
		adopted, err := r.Adopt(r.ctx, task.Handle().Process(), g)
		must.NoError(t, err)
		defer adopted.Close()
		_, err = adopted.Exec(r.ctx, procs.Command{Argv: r.argv(exits3)})
		must.ErrorIs(t, err, errors.ErrUnsupported)

		must.NoError(t, g.Freeze(r.ctx))
		_, err = r.Start(r.ctx, procs.Spec{Argv: r.argv(idles), Cgroup: g, IfOccupied: procs.Share})
		must.ErrorIs(t, err, cgroupslib.ErrFrozen)
		must.Eq(t, terminated(procs.Stopped), r.stop(task, nil, time.Hour))
		r.wait(adopted)
		must.Zero(t, r.count(adopted))
		_, err = r.Adopt(r.ctx, procs.Process{}, g)
		must.ErrorIs(t, err, procs.ErrGone)
	})
}

func TestBothNeedTheSupervisorsCgroup(t *testing.T) {
	inCgroups(t, func(t *testing.T, r *rig, k *testcg.Kernel) {
		g := k.Create("supervisors", cgroupslib.Limits{})
		must.NoError(t, g.Remove(r.ctx))
		_, err := r.Start(r.ctx, procs.Spec{Argv: r.argv(idles), StateDir: r.path("state"), SupervisorCgroup: g})
		must.ErrorIs(t, err, cgroupslib.ErrGone)
		must.ErrorContains(t, err, "run supervisor")
		must.DirNotExists(t, r.path("state"))
	})
}

func TestBothRunOutOfMemory(t *testing.T) {
	inCgroups(t, func(t *testing.T, r *rig, k *testcg.Kernel) {
		limits, _, err := k.Parent.Enforceable(cgroupslib.Limits{MemoryMax: cgroupslib.Max(16 << 20), SwapMax: cgroupslib.Max(0)})
		must.NoError(t, err)
		g := k.Create("task", limits)
		exit := r.wait(r.start(eatsMemory, procs.Spec{Cgroup: g, StateDir: r.path("state")}))
		must.Eq(t, killed(procs.OutOfMemory), endingOf(exit))
		must.True(t, exit.OOMKilled && exit.OOMKills > 0)
		must.Eq(t, exit, r.wait(r.recover(r.path("state"))))

		// The kill of a command is not the task's, and nor is one before its start.
		task := r.ready(idles, procs.Spec{Cgroup: g})
		command, err := task.Exec(r.ctx, procs.Command{Argv: r.argv(eatsMemory)})
		must.NoError(t, err)
		defer command.Close()
		must.True(t, r.wait(command).OOMKilled)
		must.Eq(t, killed(procs.Stopped), r.stop(task, os.Kill, 0))
		exit = r.wait(r.start(killsItself, procs.Spec{Cgroup: g}))
		must.Eq(t, killed(procs.Signaled), endingOf(exit))
		must.Zero(t, exit.OOMKills)
	}, "memory")
}

func TestBothRunOutOfCPUTime(t *testing.T) {
	inCgroups(t, func(t *testing.T, r *rig, k *testcg.Kernel) {
		const limit = 50 * time.Millisecond
		exit := r.wait(r.start(spins, procs.Spec{Cgroup: k.Create("task", cgroupslib.Limits{}), CPUTime: limit}))
		must.Eq(t, killed(procs.OutOfCPUTime), endingOf(exit))
		must.GreaterEq(t, limit, exit.Usage.CPUTime.Value)
	}, "cpu")
}
