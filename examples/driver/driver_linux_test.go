package main

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnstest"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/durable"
	"github.com/corral/corral/procs/procstest"
)

func TestStart(t *testing.T) {
	onBothVersions(t, func(t *testing.T, r *rig) {
		_, s := r.start("web", procstest.Behavior{}, "-memory=64M", "-pids=50", "-cpu-shares=1024", "-cpu-quota=1.5", "-cores=2")
		must.Eq(t, procs.ByCgroup, s.Containment)
		limits, err := r.group("web").Limits()
		must.NoError(t, err)
		must.Eq(t, "67108864", limits.MemoryMax.String())
		must.Eq(t, "50", limits.PidsMax.String())
		must.Eq(t, 100, limits.CPUWeight.Weight())
		must.Eq(t, 150*time.Millisecond, limits.CPUQuota)
		must.Eq(t, "0,4", s.Reserved.String()) // both threads of one core

		r.start("other", procstest.Behavior{})
		shared := func() string {
			cpus, err := cpuset.Effective(r.group("other"))
			must.NoError(t, err)
			return cpus.String()
		}
		must.Eq(t, "1-3,5-7", shared())
		r.fails("task-web", "start", "-cpus=4", "late", "true")
		r.fails("exists", "start", "web", "true")
		r.fails("is running", "rm", "web")
		r.ok("rm", "-f", "web")
		must.Eq(t, "0-7", shared())
	})
}

func TestFailedStartLeavesNothing(t *testing.T) {
	onBothVersions(t, func(t *testing.T, r *rig) {
		r.fails("no-such-program", "start", "-cores=1", "a", "no-such-program")
		r.mustBeEmpty()
		r.fails("too few", "start", "-cores=9", "a", "true")
		r.mustBeEmpty()
		r.fails("namespace", "start", "-netns", "a", "true") // nothing can enter a fake one
		r.mustBeEmpty()
		restore := r.cgroups.Fail(cgrouptest.OpWrite, "pids.max", syscall.EIO)
		r.fails("pids.max", "start", "-pids=9", "a", "true")
		restore()
		r.mustBeEmpty()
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

func TestInterruptedStartLeavesNothing(t *testing.T) {
	onBothVersions(t, func(t *testing.T, r *rig) {
		for n := int64(0); ; n++ {
			ctx := new(interrupted)
			ctx.Context, ctx.cancel = context.WithCancel(r.ctx)
			ctx.left.Store(n)
			err := r.driver().Start(ctx, Config{Name: "a", Argv: []string{"true"}, Cores: 1})
			ctx.cancel()
			if err == nil {
				must.Positive(t, n)
				return
			}
			must.ErrorIs(t, err, context.Canceled)
			r.mustBeEmpty()
		}
	})
}

func TestOOM(t *testing.T) {
	onBothVersions(t, func(t *testing.T, r *rig) {
		r.start("hog", procstest.Behavior{}, "-memory=64M")
		r.cgroups.SetUsage(r.group("hog"), cgrouptest.Usage{Anon: 63 << 20, User: time.Second})
		usage := decode[Usage](t, r.ok("stats", "-json", "hog"))
		must.Eq(t, 63<<20, usage.Cgroup.Memory.Current.Value)
		must.Len(t, 1, usage.Processes)
		must.StrContains(t, r.ok("stats", "hog"), "1s   63.0M")

		r.cgroups.OOMKill(r.group("hog"))
		out, _, status := r.run("wait", "hog")
		must.Eq(t, 137, status)
		must.Eq(t, "137 (out of memory)\n", out)
		must.True(t, r.ps()[0].Exit.OOMKilled)
	})
}

func TestRecover(t *testing.T) {
	onBothVersions(t, func(t *testing.T, r *rig) {
		w, s := r.start("job", procstest.Behavior{Code: 7})
		must.Eq(t, s.PID, r.ps()[0].PID)
		must.Eq(t, running, r.ps()[0].State)
		w.Finish()
		for range 2 {
			_, _, status := r.run("wait", "job")
			must.Eq(t, 7, status)
		}
		must.Eq(t, []string{"job", exited, "-", "7"}, strings.Fields(r.ok("ps"))[6:10])
		r.ok("rm", "job")
		r.mustBeEmpty()
	})
}

func TestStop(t *testing.T) {
	onBothVersions(t, func(t *testing.T, r *rig) {
		w, _ := r.start("stubborn", procstest.Behavior{IgnoreSignals: true, Daemon: true, Children: 2})
		for range 2 {
			exit := decode[procs.Exit](t, r.ok("stop", "-json", "-grace=10ms", "stubborn"))
			must.Eq(t, syscall.SIGKILL, exit.Signal)
			must.False(t, exit.OOMKilled)
			must.SliceEmpty(t, w.Running())
		}
		r.start("meek", procstest.Behavior{})
		must.Eq(t, "129 (hangup)\n", r.ok("stop", "-signal=hup", "-grace=1h", "meek"))
	})
}

func TestGC(t *testing.T) {
	onBothVersions(t, func(t *testing.T, r *rig) {
		d := r.driver()
		kept, _ := r.start("kept", procstest.Behavior{})
		orphan, _ := r.start("orphan", procstest.Behavior{Daemon: true}, "-cpus=2-3")
		stopping, _ := r.start("stopping", procstest.Behavior{})
		// What crashes in start, in stop and in rm leave.
		forget := func(name string) { must.NoError(t, os.Remove(r.file("tasks/"+name+"/record.json"))) }
		forget("orphan")
		beginStop := func(name string, grace time.Duration) {
			must.NoError(t, d.tasks.Update(r.ctx, func(tx *durable.Tx[Record]) error {
				return tx.Save(name, Record{StopBy: time.Now().Add(grace)})
			}))
		}
		beginStop("kept", time.Hour)
		beginStop("stopping", 0)
		for _, name := range []string{"kept", "orphan", "stuck"} {
			_, err := d.netns.Create(r.ctx, d.netnsName(name))
			must.NoError(t, err)
		}
		r.netns.Add("stranger")
		r.netns.FailDelete(d.netnsName("stuck"), errors.New("stuck fast"))

		out, stderr, status := r.run("gc", "-json")
		must.Eq(t, failed, status)
		must.StrContains(t, stderr, "stuck fast")
		must.Eq(t, Swept{[]string{"orphan"}, []string{"task-orphan"}, []string{d.netnsName("orphan")}}, decode[Swept](t, out))
		must.SliceEmpty(t, append(orphan.Running(), stopping.Running()...))
		must.Len(t, 1, kept.Running())
		must.Eq(t, "0-7", r.sharedCPUs())

		r.netns.FailDelete(d.netnsName("stuck"), nil)
		must.Eq(t, []string{"removed", "namespace", d.netnsName("stuck")}, strings.Fields(r.ok("gc")))
		must.SliceContainsAll(t, []string{d.netnsName("kept"), "stranger"}, r.netns.Names())

		forget("kept")
		forget("stopping")
		r.ok("gc")
		r.mustBeEmpty()
	})
}

func TestBestEffort(t *testing.T) {
	for name, c := range map[string]struct {
		option      cgrouptest.Option
		containment procs.Containment
	}{
		"plain user":  {cgrouptest.Unprivileged(), procs.BySupervisor},
		"controllers": {cgrouptest.Without("pids", "cpuset"), procs.ByCgroup},
	} {
		for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
			t.Run(name+"/"+string(mode), func(t *testing.T) {
				r := newRig(t, mode, c.option)
				must.StrContains(t, r.ok("doctor"), "pids, ")
				must.Eq(t, mode == cgroupslib.V1, strings.Contains(r.ok("doctor"), "host: io-hierarchy"))
				for _, check := range decode[Fingerprint](t, r.ok("doctor", "-json")).Checks {
					if check.Name == "pids" || check.Name == "cpuset" {
						must.False(t, check.Available)
						must.StrContains(t, check.Advice, "run as root")
					}
				}
				r.fails("-best-effort", "start", "-pids=50", "a", "true")
				r.fails("-best-effort", "start", "-cores=1", "a", "true")
				r.mustBeEmpty()

				w, s := r.start("a", procstest.Behavior{}, "-best-effort", "-pids=50", "-cores=1")
				must.Len(t, 2, s.Skipped)
				must.Eq(t, c.containment, s.Containment)
				must.Eq(t, "", r.ok("gc"))
				r.ok("stop", "a")
				must.SliceEmpty(t, w.Running())
			})
		}
	}
}

func TestLogsExecAndSignal(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	t.Setenv("SECRET", "leaked")
	r.ok("start", "-env=GREETING=hello", "-dir=/", "a", "--", "sh", "-c", `echo $GREETING $SECRET $PWD; echo oops >&2; exec sleep 600`)
	testenv.Eventually(t, "the output", func() bool {
		stdout, stderr, _ := r.run("logs", "a")
		return stdout == "hello /\n" && stderr == "oops\n"
	})
	record, err := os.ReadFile(r.file("tasks/a/record.json"))
	must.NoError(t, err)
	must.StrNotContains(t, string(record), "hello")

	out, _, status := r.run("exec", "a", "sh", "-c", "echo $GREETING; exit 3")
	must.Eq(t, "hello\n", out)
	must.Eq(t, 3, status)

	r.ok("signal", "a", "usr1")
	_, _, status = r.run("wait", "a")
	must.Eq(t, 128+int(syscall.SIGUSR1), status)
	r.fails("", "signal", "a", "usr1")
	_, _, status = r.run("start", "-wait", "b", "sh", "-c", "exit 4")
	must.Eq(t, 4, status)
}

func TestSignalEndsLogsThatNobodyReads(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	r.ok("start", "-wait", "a", "echo", "hello")
	ctx, cancel := context.WithCancel(r.ctx)
	unread, stdout := io.Pipe()
	defer unread.Close()
	go func() {
		_, _ = unread.Read(make([]byte, 1))
		cancel()
	}()
	c := cli{stdout: stdout, stderr: stdout, machine: r.machine}
	must.Eq(t, failed, c.run(ctx, []string{"-state", r.dir, "logs", "a"}))
}

func TestNetNS(t *testing.T) {
	netnstest.Sandbox(t, func() {
		r := newRig(t, cgroupslib.V2)
		r.netns = nil
		_, s := r.start("a", procstest.Behavior{}, "-netns")
		path := "/run/netns/" + r.driver().netnsName("a")
		r.ok("gc")
		pids, err := netnsutil.Procs(path)
		must.NoError(t, err)
		must.Eq(t, []int{s.PID}, pids)
		r.ok("rm", "-f", "a")
		must.FileNotExists(t, path)
	})
}

func TestConcurrentInvocations(t *testing.T) {
	r := newRig(t, cgroupslib.V1)
	d := r.driver()
	var wg sync.WaitGroup
	errs := make([]error, 8)
	for i, name := range []string{"a", "a", "b", "c"} {
		wg.Go(func() { errs[i] = d.Start(r.ctx, Config{Name: name, Argv: []string{"sleep", "600"}, Cores: 1}) })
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
}

func TestBadInput(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	for args, message := range map[string]string{
		"":                              "usage",
		"fly":                           `no command is named "fly"`,
		"ps a":                          "usage: driver ps",
		"start a":                       "usage: driver start",
		"start a --":                    "usage: driver start",
		"start ../a true":               "task name",
		"rm -f ..":                      "task name",
		"logs ../..":                    "task name",
		"start -memory=lots a true":     "-memory",
		"start -pids=9999999 a true":    "PidsMax",
		"start -cpu-quota=NaN a true":   "-cpu-quota",
		"start -cores=-1 a true":        "-cores",
		"start -cores=1 -cpus=1 a true": "not both",
		"start -env=A a true":           "NAME=VALUE",
		"start -memory= a true":         "empty",
		"start -pids= a true":           "empty",
		"start -cpus= a true":           "empty",
		"start -user= a true":           "empty",
		"start -dir= a true":            "empty",
		"start a -memory=64M true":      "flags come before",
		"signal a NOPE":                 "NOPE",
		"stop -grace=-1s a":             "negative",
		"stop a":                        "no task is named a",
		"wait a":                        "no task is named a",
		"rm a":                          "no task is named a",
	} {
		r.fails(message, strings.Fields(args)...)
	}
	must.SliceEmpty(t, r.cgroups.Writes())
	must.Eq(t, "[]\n", r.ok("ps", "-json"))
	must.Eq(t, `{"tasks":[],"cgroups":[],"namespaces":[]}`+"\n", r.ok("gc", "-json"))
	must.StrContains(t, r.ok("start", "-h"), "-best-effort")

	must.NoError(t, os.Chmod(r.dir, 0o777))
	r.fails("another user can write", "ps")
	must.NoError(t, os.Chmod(r.dir, 0o700))
}
