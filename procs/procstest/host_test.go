package procstest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnstest"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/procstest"
	"github.com/corral/corral/procs/sandbox"
)

// The tests of this file are of what only the fake can play. All have a made-up clock.

func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, ctx: context.WithoutCancel(t.Context()), dir: t.TempDir(), fake: procstest.NewHost(t)}
		r.Host = r.fake.Host
		test(t, r)
	})
}

func fakeGroup(t *testing.T, mode cgroupslib.Mode) (*cgrouptest.Fake, *cgroupslib.Group) {
	fake := cgrouptest.New(t, mode)
	parent, err := fake.Host().Claim(t.Context(), "driver")
	must.NoError(t, err)
	g, err := parent.Create(t.Context(), "task", cgroupslib.Limits{MemoryMax: cgroupslib.Max(64 << 20)})
	must.NoError(t, err)
	return fake, g
}

func TestFakeKeepsTime(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		start := time.Now()
		must.Eq(t, killed(procs.Stopped), r.stop(r.start(stubborn, procs.Spec{}), nil, time.Hour))
		must.Eq(t, time.Hour, time.Since(start))
		must.Eq(t, []os.Signal{syscall.SIGTERM, syscall.SIGKILL}, r.fake.Last().Signals())

		exit := r.wait(r.start(stubborn, procs.Spec{Timeout: time.Hour, TimeLimitGrace: time.Minute, TimeLimitSignal: os.Interrupt}))
		must.Eq(t, killed(procs.TimedOut), endingOf(exit))
		must.Eq(t, time.Hour+time.Minute, exit.Ended.Sub(exit.Started))
		must.Eq(t, []os.Signal{syscall.SIGINT, syscall.SIGKILL}, r.fake.Last().Signals())
	})
}

func TestFakeShowsTheSpec(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.fake.Install("web", procstest.Script{})
		task, err := r.Start(r.ctx, procs.Spec{Argv: []string{"/usr/bin/web", "-v"}, Env: []string{"A=1"}, User: "www", Terminal: &procs.TerminalSize{}})
		must.NoError(t, err)
		p := r.fake.Last()
		must.Eq(t, task.PID(), p.PID())
		must.Eq(t, []string{"/usr/bin/web", "-v"}, p.Spec().Argv)
		must.NoError(t, task.Resize(procs.TerminalSize{Rows: 50}))
		must.Eq(t, procs.TerminalSize{Rows: 50, Columns: 80}, p.TerminalSize())
		must.True(t, p.Running())

		_, err = task.Exec(r.ctx, procs.Command{Argv: []string{"web"}, Dir: "/tmp"})
		must.NoError(t, err)
		spec := r.fake.Last().Spec()
		must.Eq(t, "www /tmp [A=1]", fmt.Sprint(spec.User, " ", spec.Dir, " ", spec.Env))

		support, err := r.Probe(r.ctx)
		must.NoError(t, err)
		must.SliceContains(t, support.Sandbox.Capabilities, "CAP_NET_RAW")
	})
}

func TestFakeFailsAtAStep(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		_, g := fakeGroup(t, cgroupslib.V2)
		first := r.start(idles, procs.Spec{Cgroup: g})
		r.fake.Install("web", procstest.Script{FailStep: procs.StepOOMScore})
		_, err := r.Start(r.ctx, procs.Spec{Argv: []string{"web"}, Cgroup: g, IfOccupied: procs.Share, StateDir: r.path("state")})
		must.EqError(t, err, `procs: start "web": set OOM score: permission denied`)
		must.ErrorIs(t, err, fs.ErrPermission)
		must.DirNotExists(t, r.path("state"))
		must.Eq(t, []int{first.PID()}, r.fake.Running())
		must.Eq(t, procs.ByCgroup, first.Containment())
	})
}

func TestFakeRestart(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		start := func(spec procs.Spec) (*procs.Task, *procstest.Process) { return r.start(idles, spec), r.fake.Last() }
		supervised, _ := start(procs.Spec{StateDir: r.path("state"), Timeout: time.Hour})
		plain, orphan := start(procs.Spec{Timeout: time.Hour})
		_, bound := start(procs.Spec{DieWithCaller: true})
		_, terminal := start(procs.Spec{Terminal: &procs.TerminalSize{}})
		_, piped := start(procs.Spec{StdoutLog: &procs.Log{Path: r.path("log")}})

		r.fake.Restart()
		_, err := supervised.Wait(r.ctx)
		must.ErrorIs(t, err, fs.ErrClosed)
		must.False(t, bound.Running() || terminal.Running())
		_, err = io.WriteString(piped.Stdout(), "more")
		must.ErrorIs(t, err, syscall.EPIPE)
		time.Sleep(2 * time.Hour)
		must.Eq(t, []int{orphan.PID()}, r.fake.Running())
		must.Eq(t, killed(procs.TimedOut), endingOf(r.wait(r.recover(r.path("state")))))

		plain, err = r.Attach(r.ctx, plain.Handle())
		must.NoError(t, err)
		orphan.Exit(3)
		must.Eq(t, ending{Code: -1}, endingOf(r.wait(plain)))
	})
}

func TestFakeReboot(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		cgroups, g := fakeGroup(t, cgroupslib.V1)
		r.wait(r.start(exits3, procs.Spec{StateDir: r.path("ended"), Cgroup: g}))
		lost := r.start(stubborn, procs.Spec{StateDir: r.path("lost"), Cgroup: g})
		r.fake.Reboot()
		cgroups.Reboot()

		must.SliceEmpty(t, r.fake.Running())
		self, err := r.Find(os.Getpid())
		must.NoError(t, err)
		must.NotEq(t, lost.Handle().Process().BootID, self.BootID)
		ended := r.recover(r.path("ended"))
		must.Eq(t, 3, r.wait(ended).Code)
		must.Nil(t, ended.Cgroup())
		_, err = r.Recover(r.ctx, r.path("lost"))
		must.ErrorIs(t, err, procs.ErrGone)
		states, err := r.List(r.ctx, r.dir)
		must.NoError(t, err)
		must.ErrorIs(t, states[1].Err, procs.ErrGone)
		must.NoError(t, r.Destroy(r.ctx, r.path("lost")))
	})
}

func TestFakeLosesItsSupervisor(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		task := r.start(idles, procs.Spec{StateDir: r.path("state")})
		r.fake.Last().KillSupervisor()
		must.Eq(t, procs.ByTree, task.Containment())
		r.fake.Last().Exit(3)
		must.Eq(t, -1, r.wait(task).Code)
		_, err := r.Recover(r.ctx, r.path("state"))
		must.ErrorIs(t, err, procs.ErrGone)
	})
}

func TestFakeLosesADaemonOnlyByTree(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		_, g := fakeGroup(t, cgroupslib.V2)
		isolated := &sandbox.Policy{Isolation: &sandbox.Isolation{PID: true}}
		for _, spec := range []procs.Spec{{Cgroup: g}, {StateDir: r.path("state")}, {Sandbox: isolated}} {
			r.stop(r.start(leaves, spec), nil, time.Hour)
			must.SliceEmpty(t, r.fake.Running())
		}
		r.stop(r.start(leaves, procs.Spec{}), nil, time.Hour)
		must.Len(t, 1, r.fake.Running())
	})
}

func TestFakeDatesOOMKills(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
			cgroups, g := fakeGroup(t, mode)
			task := r.start(idles, procs.Spec{Cgroup: g})
			r.fake.Last().SetMemory(32 << 20)
			cgroups.OOMKill(g)
			exit := r.wait(task)
			must.True(t, exit.OOMKilled)
			must.Eq(t, 32<<20, exit.Usage.PeakMemory.Value)

			for later, want := range map[time.Duration]procs.Reason{time.Second / 2: procs.OutOfMemory, 2 * time.Second: procs.Exited} {
				task = r.start(idles, procs.Spec{Cgroup: g})
				shell := r.fake.Last()
				_, err := task.Exec(r.ctx, procs.Command{Argv: r.argv(idles)})
				must.NoError(t, err)
				r.fake.Last().OOMKill()
				time.Sleep(later)
				shell.Exit(137)
				must.Eq(t, ending{137, 0, want}, endingOf(r.wait(task)))
			}
		}
	})
}

func TestFakeOccupiesFakeNamespaces(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		network := netnstest.New(t)
		store := network.Store("driver")
		path, err := store.Create(r.ctx, "web")
		must.NoError(t, err)
		task := r.start(stubborn, procs.Spec{NetNS: path})

		none := func(context.Context) ([]string, error) { return nil, nil }
		_, err = store.Reconcile(r.ctx, none, netnsutil.WithGrace(0))
		must.NoError(t, err)
		must.Eq(t, []string{"web"}, network.Names())
		_, err = store.Reconcile(r.ctx, none, netnsutil.WithGrace(0), netnsutil.KillInUse())
		must.NoError(t, err)
		must.Eq(t, killed(procs.Signaled), endingOf(r.wait(task)))
		_, err = r.Start(r.ctx, procs.Spec{Argv: r.argv(idles), NetNS: path})
		must.ErrorIs(t, err, fs.ErrNotExist)
	})
}

func TestFakeRefusesARealCgroup(t *testing.T) {
	r, g := newRig(t, true), testcg.Group(t, cgroupslib.Limits{})
	_, err := r.Start(r.ctx, procs.Spec{Argv: r.argv(idles), Cgroup: g, IfOccupied: procs.Evict})
	must.ErrorIs(t, err, fs.ErrInvalid)
	_, err = r.Adopt(r.ctx, procs.Process{}, g)
	must.ErrorIs(t, err, fs.ErrInvalid)
}

func TestFakeEndsWithAScriptThatCallsFatal(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		quits := program{script: run(func(context.Context, *procstest.Process) int {
			runtime.Goexit() // as t.Fatal does
			return 0
		})}
		must.Eq(t, ending{1, 0, procs.Exited}, endingOf(r.wait(r.start(quits, procs.Spec{}))))
	})
}

// A stuckWriter says when a Write has begun, and holds it until release is closed.
type stuckWriter struct{ begun, release chan struct{} }

func (w stuckWriter) Write(b []byte) (int, error) {
	close(w.begun)
	<-w.release
	return len(b), nil
}

func TestFakeEndsWithTheTest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var host *procstest.Host
		var dir string
		ctx, w := context.Background(), stuckWriter{make(chan struct{}), make(chan struct{})}
		t.Cleanup(func() { // after the Host's
			close(w.release)
			_, err := host.Start(ctx, procs.Spec{Argv: []string{"web"}})
			must.ErrorIs(t, err, fs.ErrClosed)
		})
		host = procstest.NewHost(t)
		t.Cleanup(func() { must.DirExists(t, dir) }) // it must outlast the scripts, which write there
		dir = t.TempDir()

		host.Install("web", procstest.Script{Stdout: "hi", Run: procstest.ExitAfter(0, 0)})
		_, err := host.Start(ctx, procs.Spec{Argv: []string{"web"}, Stdout: w})
		must.NoError(t, err)
		<-w.begun
	})
}

func TestFakeLiftsTheTimeoutOfATaskThatIsOver(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		for _, p := range []program{exits3, leaves} {
			cgroups, g := fakeGroup(t, cgroupslib.V2)
			task := r.start(p, procs.Spec{Cgroup: g, Timeout: time.Minute})
			if r.wait(task); p.script.Daemon {
				r.stop(task, nil, 0)
			}
			stranger := cgroups.AddProcess(g)
			time.Sleep(time.Hour)
			pids, err := g.Procs()
			must.NoError(t, err)
			must.Eq(t, []int{stranger}, pids)
		}
	})
}

func TestFakeStopSparesASuccessor(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		_, g := fakeGroup(t, cgroupslib.V2)
		spec := procs.Spec{Cgroup: g, IfOccupied: procs.Evict}
		task := r.start(idles, spec)
		for range 50 {
			var stopping sync.WaitGroup
			old := task
			stopping.Go(func() { _, _ = old.Stop(r.ctx, nil, time.Hour) })
			task = r.start(idles, spec)
			stopping.Wait()
			must.Eq(t, []int{task.PID()}, r.fake.Running())
		}
	})
}

// Whatever calls meet, Destroy leaves no process, and the bubble no goroutine.
func TestFakeUnderRandomCalls(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		cgroups, g := fakeGroup(t, cgroupslib.V2)
		r.fake.Install("web", procstest.Script{Daemon: true, IgnoreSignals: true, Stdout: "hi\n", Run: procstest.ExitAfter(3*time.Second, 1)})
		dir, log := r.path("state"), &procs.Log{Path: filepath.Join(r.dir, "log"), MaxBytes: 8}
		var callers sync.WaitGroup
		for seed := range uint64(4) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 1))
				for range 100 {
					task, err := r.Start(r.ctx, procs.Spec{
						Argv: []string{"web"}, StateDir: dir, Cgroup: g, StdoutLog: log,
						Timeout: 2 * time.Second, IfOccupied: procs.Occupancy(random.IntN(2)),
					})
					if errors.Is(err, procs.ErrOccupied) {
						task, err = r.Recover(r.ctx, dir)
					}
					if err == nil {
						err = []func() error{
							func() error { _, err := task.Wait(r.ctx); return err },
							func() error { _, err := task.Stop(r.ctx, nil, time.Second); return err },
							func() error { _, err := task.Exec(r.ctx, procs.Command{Argv: []string{"web"}}); return err },
							func() error { return r.Destroy(r.ctx, dir) },
							func() error { cgroups.OOMKill(g); return nil },
							func() error { r.fake.Restart(); return nil },
							func() error { r.fake.Reboot(); return nil },
						}[random.IntN(7)]()
					}
					if err != nil && !errors.Is(err, procs.ErrGone) && !errors.Is(err, fs.ErrClosed) && !errors.Is(err, fs.ErrNotExist) {
						t.Error(err)
					}
				}
			})
		}
		callers.Wait()
		must.NoError(t, r.Destroy(r.ctx, dir))
		must.SliceEmpty(t, r.fake.Running())
	})
}
