package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/procstest"
)

var (
	server   = procstest.Script{}
	stubborn = procstest.Script{IgnoreSignals: true, Daemon: true}
)

func TestStart(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		web := r.start("web", server, "-memory=64M", "-pids=50", "-cpu-shares=1024", "-cpu-quota=1.5",
			"-user=nobody", "-env=TOKEN=secret", "-isolate", "-address=10.88.0.2/24")
		spec, netns := web.Spec(), r.driver().netnsName("web")
		must.Eq(t, "nobody", spec.User)
		must.Eq(t, []string{"PATH=" + os.Getenv("PATH"), "TOKEN=secret"}, spec.Env)
		must.True(t, spec.Sandbox.Isolation.PID)
		must.Eq(t, netns, filepath.Base(spec.NetNS))
		must.Eq(t, "10.88.0.2/24", r.netns.Addresses(netns)[0].String())
		limits, err := spec.Cgroup.Limits()
		must.NoError(t, err)
		must.Eq(t, "67108864", limits.MemoryMax.String())
		must.Eq(t, "50", limits.PidsMax.String())
		must.Eq(t, 100, limits.CPUWeight.Weight())
		must.Eq(t, 150*time.Millisecond, limits.CPUQuota)

		s := r.ps()[0]
		must.Eq(t, running, s.State)
		must.Eq(t, web.PID(), s.PID)
		must.Eq(t, procs.ByCgroup, s.Containment)
		record, err := os.ReadFile(r.file("tasks/web/record.json"))
		must.NoError(t, err)
		must.StrNotContains(t, string(record), "secret")

		r.fails("exists", "start", "web", "server")
		r.fails("is running", "rm", "web")
		must.True(t, web.Running())
		must.Eq(t, []string{netns}, r.netns.Names())
	})
}

func TestReservedCPUs(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		other, db := r.start("other", server), r.start("db", server, "-cores=2")
		must.Eq(t, "0,4", r.ps()[0].Reserved.String()) // both threads of one core
		must.Eq(t, "0,4", r.cpus(db))
		must.Eq(t, "1-3,5-7", r.cpus(other))
		r.ok("stop", "db")
		r.fails("task-db", "start", "-cpus=4", "late", "server")
		r.ok("rm", "db")
		must.Eq(t, "0-7", r.cpus(other))
	})
}

func TestFailedStartLeavesNothing(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		fails := func(message, flag, program string) {
			t.Helper()
			r.fails(message, "start", "-netns", flag, "a", program)
			r.mustBeEmpty()
		}
		fails("no-such-program", "-cores=1", "no-such-program")
		fails("too few", "-cores=9", "server")
		r.procs.Install("broken", procstest.Script{FailStep: procs.StepOOMScore})
		fails(procs.StepOOMScore, "-cores=1", "broken")
		r.netns.FailConnect(r.driver().netnsName("a"), errors.New("no carrier"))
		fails("no carrier", "-address=10.88.0.2/24", "server")
		defer r.cgroups.Fail(cgrouptest.OpWrite, "pids.max", syscall.EIO)()
		fails("pids.max", "-pids=9", "server")
	})
}

// interrupted is a context that ends once it has been asked so many times.
type interrupted struct {
	context.Context
	cancel func()
	left   atomic.Int64
}

func (c *interrupted) Err() error {
	if c.left.Add(-1) < 0 {
		c.cancel()
	}
	return c.Context.Err()
}

// interruptStarts cancels a start at each point in turn, until one succeeds.
func (r *rig) interruptStarts(c Config) {
	for n := int64(0); ; n++ {
		ctx := new(interrupted)
		ctx.Context, ctx.cancel = context.WithCancel(r.ctx)
		ctx.left.Store(n)
		err := r.driver().Start(ctx, c)
		ctx.cancel()
		if err == nil {
			must.Positive(r.t, n)
			return
		}
		must.ErrorIs(r.t, err, context.Canceled)
		r.mustBeEmpty()
	}
}

func TestInterruptedStartLeavesNothing(t *testing.T) {
	onFakes(t, func(_ *testing.T, r *rig) {
		r.interruptStarts(Config{Name: "a", Argv: []string{"server"}, Cores: 1, NetNS: true})
	})
}

func TestStartReplacesWhatACrashLeft(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		r.start("a", stubborn, "-cpus=1", "-netns")
		r.loseRecord("a")
		second := r.start("a", server, "-cpus=1")
		must.Eq(t, []int{second.PID()}, r.procs.Running())
		must.SliceEmpty(t, r.netns.Names())
	})
}

func TestExitOutlastsTheDriver(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		r.start("job", procstest.Script{Run: procstest.ExitAfter(time.Hour, 7)})
		r.procs.Restart()
		must.Eq(t, running, r.ps()[0].State)
		r.waits("job", 7, "7")
		r.procs.Restart()
		r.waits("job", 7, "7")
		must.Eq(t, []string{"job", exited, "-", "7"}, strings.Fields(r.ok("ps"))[6:10])
		r.ok("rm", "job")
		r.mustBeEmpty()
	})
}

func TestLostSupervisor(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		r.start("a", stubborn).KillSupervisor()
		must.Eq(t, running, r.ps()[0].State)
		r.ok("stop", "a")
		must.SliceEmpty(t, r.procs.Running())
		must.Eq(t, lost, r.ps()[0].State)
		r.waits("a", failed, "unknown")
	})
}

func TestReboot(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		r.start("done", server).Exit(3)
		r.start("web", server, "-cpus=2", "-netns")
		r.procs.Reboot()
		r.cgroups.Reboot()
		r.netns.Reboot()

		r.waits("done", 3, "3")
		r.waits("web", failed, "unknown")
		must.Eq(t, lost, r.ps()[1].State)
		must.Eq(t, "2", r.cpus(r.start("next", server, "-cpus=2")))
		r.ok("gc")
		r.ok("rm", "web")
		must.Len(t, 1, r.procs.Running())
	})
}

func TestOutOfMemory(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		hog := r.start("hog", server, "-memory=64M")
		hog.SetMemory(63 << 20)
		hog.UseCPU(time.Second)
		usage := decode[Usage](t, r.ok("stats", "-json", "hog"))
		must.Eq(t, 63<<20, usage.Cgroup.Memory.Current.Value)
		must.Len(t, 1, usage.Processes)
		must.StrContains(t, r.ok("stats", "hog"), "1s   63.0M")

		hog.SetMemory(65 << 20)
		r.waits("hog", 137, "137 (out of memory)")
		must.True(t, r.ps()[0].Exit.OOMKilled)
	})
}

func TestTimeLimits(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		began := time.Now()
		r.start("slow", stubborn, "-timeout=1h")
		r.procs.Restart()
		r.waits("slow", 137, "137 (timed out)")
		must.Eq(t, time.Hour, time.Since(began).Round(time.Second))

		r.start("busy", server, "-cpu-time=1m").UseCPU(time.Minute)
		r.waits("busy", 137, "137 (out of CPU time)")
		must.Eq(t, time.Minute, decode[Usage](t, r.ok("stats", "-json", "busy")).Final.CPUTime.Value)
	})
}

func TestStop(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		stop := func(takes time.Duration, args ...string) procs.Exit {
			t.Helper()
			began := time.Now()
			exit := decode[procs.Exit](t, r.ok(append([]string{"stop", "-json", "-grace=1m"}, args...)...))
			must.Eq(t, takes, time.Since(began).Round(time.Second))
			must.SliceEmpty(t, r.procs.Running())
			return exit
		}
		r.start("meek", server)
		must.Eq(t, syscall.SIGINT, stop(0, "-signal=int", "meek").Signal)

		r.start("tidy", procstest.Script{IgnoreSignals: true, Run: func(ctx context.Context, p *procstest.Process) int {
			p.NextSignal(ctx)
			return procstest.ExitAfter(20*time.Second, 0)(ctx, p)
		}})
		must.Eq(t, 0, stop(20*time.Second, "tidy").Code)

		p := r.start("stubborn", stubborn)
		must.Eq(t, syscall.SIGKILL, stop(time.Minute, "stubborn").Signal)
		must.Eq[os.Signal](t, syscall.SIGTERM, p.Signals()[0])
		must.Eq(t, syscall.SIGKILL, stop(0, "stubborn").Signal) // a second stop has the same exit
	})
}

func TestGCFinishesAStopThatCrashed(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		r.start("a", stubborn)
		for _, grace := range []string{"1h", "1m", "2h"} { // the earliest end counts
			go r.run("stop", "-grace="+grace, "a")
			synctest.Wait()
			r.procs.Restart()
		}
		time.Sleep(59 * time.Second)
		r.ok("gc")
		must.Len(t, 2, r.procs.Running())
		time.Sleep(2 * time.Second)
		r.ok("gc")
		must.SliceEmpty(t, r.procs.Running())
		must.Eq(t, exited, r.ps()[0].State)
	})
}

func TestGC(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		d := r.driver()
		kept := r.start("kept", server, "-netns")
		r.start("orphan", stubborn, "-cpus=2-3", "-netns")
		r.loseRecord("orphan")
		_, err := d.netns.Create(r.ctx, d.netnsName("stuck"))
		must.NoError(t, err)
		r.netns.FailDelete(d.netnsName("stuck"), errors.New("stuck fast"))
		r.netns.Add("stranger")

		out, stderr, status := r.run("gc", "-json")
		must.Eq(t, failed, status)
		must.StrContains(t, stderr, "stuck fast")
		must.Eq(t, Swept{[]string{"orphan"}, []string{"task-orphan"}, []string{d.netnsName("orphan")}}, decode[Swept](t, out))
		must.Eq(t, []int{kept.PID()}, r.procs.Running())
		must.Eq(t, "0-7", r.cpus(kept))

		r.netns.FailDelete(d.netnsName("stuck"), nil)
		must.Eq(t, []string{"removed", "namespace", d.netnsName("stuck")}, strings.Fields(r.ok("gc")))
		must.SliceContainsAll(t, []string{d.netnsName("kept"), "stranger"}, r.netns.Names())

		r.loseRecord("kept")
		r.ok("gc")
		r.mustBeEmpty()
	})
}

func TestBestEffort(t *testing.T) {
	for name, c := range map[string]struct {
		option      cgrouptest.Option
		containment procs.Containment
		skipped     int
	}{
		"plain user":  {cgrouptest.Unprivileged(), procs.BySupervisor, 3},
		"controllers": {cgrouptest.Without("pids", "cpuset"), procs.ByCgroup, 2},
	} {
		t.Run(name, func(t *testing.T) {
			onFakes(t, func(t *testing.T, r *rig) {
				f := decode[Fingerprint](t, r.ok("doctor", "-json"))
				for _, check := range f.Checks {
					if check.Name == "pids" || check.Name == "cpuset" {
						must.False(t, check.Available)
						must.StrContains(t, check.Advice, "run as root")
					}
				}
				must.StrContains(t, r.ok("doctor"), "pids, ")
				must.Eq(t, f.Mode == "v1", strings.Contains(r.ok("doctor"), "host: io-hierarchy"))
				r.fails("-best-effort", "start", "-pids=50", "a", "server")
				r.fails("-best-effort", "start", "-cores=1", "a", "server")
				r.mustBeEmpty()

				r.start("a", stubborn, "-best-effort", "-pids=50", "-cores=1", "-cpu-time=1h")
				must.Len(t, c.skipped, r.ps()[0].Skipped)
				must.Eq(t, c.containment, r.ps()[0].Containment)
				must.Eq(t, "", r.ok("gc"))
				r.ok("stop", "a")
				must.SliceEmpty(t, r.procs.Running())
			}, c.option)
		})
	}
}

func TestLogs(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		r.start("a", procstest.Script{Stdout: "early\n", Stderr: "oops\n", Run: func(_ context.Context, p *procstest.Process) int {
			time.Sleep(time.Second)
			_, _ = io.WriteString(p.Stdout(), "late\n")
			return 0
		}})
		stdout, stderr, _ := r.run("logs", "-f", "a")
		must.Eq(t, "early\nlate\n", stdout)
		must.Eq(t, "oops\n", stderr)
		must.Eq(t, "late\n", r.ok("logs", "-n=1", "a"))
	})
}

func TestExecAndSignal(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		task := r.start("a", server, "-env=GREETING=hello")
		r.procs.Install("check", procstest.Script{Stdout: "unwell\n", Run: procstest.ExitAfter(0, 3)})
		out, _, status := r.run("exec", "a", "check")
		must.Eq(t, "unwell\n", out)
		must.Eq(t, 3, status)
		must.SliceContains(t, r.procs.Started()[1].Spec().Env, "GREETING=hello")

		// Ctrl-C kills the command, and spares the task.
		ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
		defer cancel()
		exit, err := r.driver().Exec(ctx, "a", procs.Command{Argv: []string{"server"}})
		must.NoError(t, err)
		must.Eq(t, syscall.SIGKILL, exit.Signal)
		must.Eq(t, []int{task.PID()}, r.procs.Running())

		r.ok("signal", "a", "int")
		must.Eq(t, []os.Signal{syscall.SIGINT}, task.Signals())
		r.fails("", "signal", "a", "int")
	})
}

func TestConcurrentInvocations(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		d := r.driver()
		var wg sync.WaitGroup
		errs := make([]error, 8)
		for i, name := range []string{"a", "a", "b", "c"} {
			wg.Go(func() { errs[i] = d.Start(r.ctx, Config{Name: name, Argv: []string{"server"}, Cores: 1}) })
			wg.Go(func() { _, errs[4+i] = d.GC(r.ctx) })
		}
		wg.Wait()
		must.True(t, (errs[0] == nil) != (errs[1] == nil))
		must.NoError(t, errors.Join(errs[2:]...))
		var reserved cpuset.Set
		for _, s := range r.ps() {
			must.Eq(t, running, s.State)
			reserved = reserved.Union(s.Reserved)
		}
		must.Eq(t, 3, reserved.Len())
	})
}
