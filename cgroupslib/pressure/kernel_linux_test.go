package pressure_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/pressure"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

var noLimits cgroupslib.Limits

// realKernel returns a throwaway v2 parent, on a hybrid host too.
func realKernel(t *testing.T) *testcg.Kernel {
	k := testcg.On(t, testcg.Unified(t))
	if _, err := os.ReadFile(file(k.Parent, "cpu.pressure")); err != nil {
		t.Skipf("pressure is not measured: %v", err)
	}
	return k
}

func file(g *cgroupslib.Group, name string) string {
	return filepath.Join((*cgfs.Group)(g).Nodes()[0].Dir(), name)
}

// contend runs two busy processes on one CPU, so that one of them always waits.
func contend(t *testing.T, g *cgroupslib.Group) {
	mine, err := cpuset.Affinity(0)
	must.NoError(t, err)
	for cpu := range mine.All() {
		for range 2 {
			pid := testcg.Shell(t, g, "while :; do :; done").Process.Pid
			must.NoError(t, cpuset.SetAffinity(pid, cpuset.MustParse(strconv.Itoa(cpu))))
		}
		return
	}
}

func TestCPUPressure(t *testing.T) {
	t.Parallel()
	k := realKernel(t)
	g, idle := k.Create("busy", noLimits), k.Create("idle", noLimits)
	events, above := watch(t, g, trigger(pressure.CPU, 100*ms)), watch(t, k.Parent, trigger(pressure.CPU, 100*ms))
	quiet := []<-chan pressure.Event{watch(t, idle, trigger(pressure.CPU, ms)), watch(t, g, trigger(pressure.IO, 2*time.Second))}
	contend(t, g)

	first, second := <-events, <-events
	must.NoError(t, errors.Join(first.Err, second.Err))
	must.GreaterEq(t, 100*ms, first.Total)
	must.Greater(t, first.Total, second.Total)
	must.Positive(t, (<-above).Count)
	stats, err := g.Stats()
	must.NoError(t, err)
	must.GreaterEq(t, second.Total, stats.Pressure.CPU.Some.Total.Value)

	must.NoError(t, k.Parent.Remove(testenv.Context(t)))
	drain(t, events)
	drain(t, above)
	for _, events := range quiet {
		must.Zero(t, drain(t, events).Count)
	}
}

func TestEarlierStallsAreNotReported(t *testing.T) {
	t.Parallel()
	k := realKernel(t)
	g := k.Create("task", noLimits)
	total := func() time.Duration {
		stats, err := g.Stats()
		must.NoError(t, err)
		return stats.Pressure.CPU.Some.Total.Value
	}
	contend(t, g)
	testenv.Eventually(t, "a long stall", func() bool { return total() > 1200*ms })
	must.NoError(t, g.Kill(testenv.Context(t)))

	before := total()
	high, low := watch(t, g, trigger(pressure.CPU, time.Second)), watch(t, g, trigger(pressure.CPU, ms))
	contend(t, g)
	testenv.Eventually(t, "a short stall", func() bool { return total() > before+10*ms })
	must.NoError(t, g.Freeze(testenv.Context(t)))
	must.Positive(t, (<-low).Count) // so the kernel has looked at both
	must.NoError(t, g.Remove(testenv.Context(t)))
	drain(t, low)
	for e := range high {
		must.GreaterEq(t, before+time.Second, e.Total)
	}
}

func TestMemoryAndIOPressure(t *testing.T) {
	testenv.Guest(t)
	t.Parallel()
	k := realKernel(t)
	slowDisk := cgroupslib.Limits{IOMax: []cgroupslib.IOMax{{Device: "/dev/ram0", ReadIOPS: cgroupslib.Max(4)}}}
	for resource, c := range map[pressure.Resource]struct {
		limits cgroupslib.Limits
		script string
	}{
		pressure.Memory: {cgroupslib.Limits{MemoryHigh: cgroupslib.Max(4 << 20), MemoryMax: cgroupslib.Max(64 << 20)}, "exec dd if=/dev/zero of=/dev/null bs=32M"},
		pressure.IO:     {slowDisk, "exec dd if=/dev/ram0 of=/dev/null bs=4096 iflag=direct"},
	} {
		g := testcg.Child(t, k.Parent, string(resource), c.limits)
		full := trigger(resource, 50*ms)
		full.Full = true
		events := watch(t, g, full)
		testcg.Shell(t, g, c.script)
		must.GreaterEq(t, 50*ms, (<-events).Total, must.Sprint(resource))
		must.NoError(t, g.Remove(testenv.Context(t)))
		drain(t, events)
	}
}

func TestFullCPUPressureNeedsAKernelThatMeasuresIt(t *testing.T) {
	g := realKernel(t).Parent
	text, err := os.ReadFile(file(g, "cpu.pressure"))
	must.NoError(t, err)
	full := trigger(pressure.CPU, ms)
	full.Full = true
	if _, err = pressure.Watch(t.Context(), g, full); strings.Contains(string(text), "full") {
		must.NoError(t, err)
	} else {
		must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
	}
}

func TestWatchesShareAThread(t *testing.T) {
	k := realKernel(t)
	threads := pprof.Lookup("threadcreate")
	before := threads.Count()
	ctx, cancel := context.WithCancel(t.Context())
	var all []<-chan pressure.Event
	const watches = 60
	for range watches {
		events, err := pressure.Watch(ctx, k.Parent, trigger(pressure.Memory, time.Second))
		must.NoError(t, err)
		all = append(all, events)
	}
	must.Less(t, before+watches/3, threads.Count())
	cancel()
	for _, events := range all {
		must.Zero(t, drain(t, events).Count)
	}
}

func TestTurningPressureOffFailsTheWatch(t *testing.T) {
	g := realKernel(t).Create("task", noLimits)
	if _, err := os.Stat(file(g, "cgroup.pressure")); err != nil {
		t.Skip("needs cgroup.pressure, from Linux 6.1")
	}
	events := watch(t, g, trigger(pressure.CPU, ms))
	must.NoError(t, os.WriteFile(file(g, "cgroup.pressure"), []byte("0"), 0))
	must.ErrorContains(t, (<-events).Err, "cancelled")
	drain(t, events)
	_, err := pressure.Watch(t.Context(), g, trigger(pressure.CPU, ms))
	must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
}

func TestShortageOfDescriptors(t *testing.T) {
	k := realKernel(t)
	needed := shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
		g := k.Create(testenv.Name(), noLimits)
		var events <-chan pressure.Event
		err := under(func(context.Context) (err error) {
			events, err = pressure.Watch(t.Context(), g, trigger(pressure.IO, ms))
			return err
		})
		if err != nil {
			must.ErrorIs(t, err, syscall.EMFILE)
			events = watch(t, g, trigger(pressure.IO, ms))
		}
		must.NoError(t, g.Remove(testenv.Context(t)))
		drain(t, events)
	})
	must.LessEq(t, 4, needed)
}

const nobody = 65534

func init() {
	// plain-user prints what comes of three watches on the cgroup that it is given.
	testenv.Program("plain-user", func() {
		host, err := cgroupslib.Detect(cgroupslib.WithMountPoint(os.Args[1]))
		if err = errors.Join(err, syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody)); err != nil {
			log.Fatal(err)
		}
		g, err := host.Open(os.Args[2])
		if err != nil {
			log.Fatal(err)
		}
		for _, t := range []pressure.Trigger{trigger(pressure.CPU, ms), {Resource: pressure.CPU, Stall: ms, Window: 100 * ms}, trigger(pressure.IO, ms)} {
			_, err := pressure.Watch(context.Background(), g, t)
			fmt.Println(errors.Is(err, cgroupslib.ErrUnavailable), err)
		}
	})
}

func TestPlainUser(t *testing.T) {
	testenv.Root(t)
	g := realKernel(t).Parent
	must.NoError(t, os.Chown(file(g, "cpu.pressure"), nobody, nobody))
	argv := testenv.Command("plain-user", (*cgfs.Group)(g).Nodes()[0].Hierarchy.Mount, g.String())
	out, err := exec.CommandContext(testenv.Context(t), argv[0], argv[1:]...).CombinedOutput()
	must.NoError(t, err, must.Sprint(string(out)))
	lines := strings.Split(string(out), "\n")
	must.Eq(t, "false <nil>", lines[0])
	must.StrHasPrefix(t, "true", lines[1])
	must.StrContains(t, lines[1], "refuses a window of 100ms")
	must.StrHasPrefix(t, "true", lines[2])
	must.StrContains(t, lines[2], "permission denied")
}
