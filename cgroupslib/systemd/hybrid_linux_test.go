package systemd

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/internal/testing/testsystemd"
	"github.com/corral/corral/procs"
)

//ci:guest systemd-hybrid

// A hybridReport is what the stepped driver prints after each step.
type hybridReport struct {
	Driver, Task int               // PIDs
	Dirs         map[string]string // of the task's cgroup, by controller
	Skipped      []string          // the limits that Enforceable left out
	Stats        cgroupslib.Stats
	Err          string
}

// The stepped driver claims a parent. At its first SIGUSR1 it starts a busy task
// with limits, at each further one it reads the task's statistics, and at SIGTERM
// it removes the parent.
func init() {
	testenv.Program("stepped", func() {
		r := hybridReport{Driver: os.Getpid(), Dirs: map[string]string{}}
		if err := r.drive(context.Background(), os.Args[1]); err != nil {
			r.Err = err.Error()
			r.print()
		}
	})
}

func (r *hybridReport) print() {
	if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
		panic(err)
	}
}

func (r *hybridReport) drive(ctx context.Context, name string) (err error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGTERM)
	host, err := cgroupslib.Detect()
	if err != nil {
		return err
	}
	parent, err := host.Claim(ctx, name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, parent.Remove(ctx)) }()

	var group *cgroupslib.Group
	for r.print(); <-signals == syscall.SIGUSR1; r.print() {
		if group == nil {
			group, err = r.startTask(ctx, parent)
		} else {
			r.Stats, err = group.Stats()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *hybridReport) startTask(ctx context.Context, parent *cgroupslib.Group) (*cgroupslib.Group, error) {
	limits, skipped, err := parent.Enforceable(cgroupslib.Limits{
		CPUQuota: 5 * time.Millisecond, MemoryMax: cgroupslib.Max(64 << 20), PidsMax: cgroupslib.Max(10),
		IOMax: []cgroupslib.IOMax{{Device: "1:0", WriteIOPS: cgroupslib.Max(50)}}, // /dev/ram0
	})
	if err != nil {
		return nil, err
	}
	for _, s := range skipped {
		r.Skipped = append(r.Skipped, s.Field)
	}
	group, err := parent.Create(ctx, "task", limits)
	if err != nil {
		return nil, err
	}
	for _, controller := range []string{"cpu", "memory", "pids", "freezer", "blkio", "devices"} {
		if dir := group.Dir(controller); dir != "" {
			r.Dirs[controller] = dir
		}
	}
	task, err := procs.Start(ctx, procs.Spec{Argv: []string{"sh", "-c", "while :; do :; done"}, Cgroup: group})
	if err == nil {
		r.Task = task.PID()
	}
	return group, err
}

func TestSystemdHybridLimitsHold(t *testing.T) {
	testsystemd.RequireHybrid(t)
	unit := testsystemd.DocumentedUnit(t, "../../docs/systemd.md", "The unit file")
	t.Run("Delegate=yes", func(t *testing.T) {
		r := disturb(t, unit)
		must.MapContainsKeys(t, r.Dirs, []string{"cpu", "memory", "pids", "freezer"})
		must.MapNotContainsKeys(t, r.Dirs, []string{"blkio", "devices"})
		must.Eq(t, []string{"IOMax"}, r.Skipped)
	})
	t.Run("every controller", func(t *testing.T) {
		r := disturb(t, slices.Concat(unit, testsystemd.DocumentedUnit(t, "../../docs/systemd.md", "On cgroup v1")))
		must.MapLen(t, 6, r.Dirs)
		must.SliceEmpty(t, r.Skipped)
		must.Eq(t, "1:0 50", read(t, r.Dirs["blkio"], "blkio.throttle.write_iops_device"))
	})
}

// disturb runs the stepped driver in a service, has systemd rearrange its
// hierarchies before and after the task starts, and checks that the limits hold.
func disturb(t *testing.T, properties []string) hybridReport {
	driver := testsystemd.Place{Properties: properties}.Start(t, testenv.Command("stepped", testenv.Name())...)
	var r hybridReport
	steps := 0
	awaitReport := func() {
		testenv.Eventually(t, "the driver's report", func() bool { return strings.Count(driver.Output(t), "\n") > steps })
		line := strings.Split(driver.Output(t), "\n")[steps]
		must.NoError(t, json.Unmarshal([]byte(line), &r), must.Sprint(line))
		must.Eq(t, "", r.Err)
	}
	step := func() {
		steps++
		must.NoError(t, syscall.Kill(r.Driver, syscall.SIGUSR1))
		awaitReport()
	}

	awaitReport()
	testsystemd.Systemctl(t, "daemon-reload")
	step()
	cgroups := read(t, "/proc", strconv.Itoa(r.Task), "cgroup")

	other := testsystemd.Place{Properties: []string{"CPUQuota=50%", "DevicePolicy=closed", "BlockIOAccounting=yes"}}
	other.Start(t, "sleep", "3600").Stop(t)
	testsystemd.Systemctl(t, "daemon-reload")
	testsystemd.Systemctl(t, "is-active", driver.Name) // answered once the reload has taken effect

	now := strings.Split(read(t, "/proc", strconv.Itoa(r.Task), "cgroup"), "\n")
	for line := range strings.SplitSeq(cgroups, "\n") {
		if strings.HasSuffix(line, "/task") {
			must.SliceContains(t, now, line)
		}
	}
	for _, dir := range r.Dirs {
		must.Eq(t, strconv.Itoa(r.Task), read(t, dir, "cgroup.procs"), must.Sprint(dir))
	}
	must.Eq(t, "67108864", read(t, r.Dirs["memory"], "memory.limit_in_bytes"))
	must.Eq(t, "10", read(t, r.Dirs["pids"], "pids.max"))
	step()
	throttled := r.Stats.CPU.ThrottledPeriods.Value
	testenv.Eventually(t, "the quota to hold the task back again", func() bool {
		step()
		return r.Stats.CPU.ThrottledPeriods.Value > throttled
	})
	must.Eq(t, 1, r.Stats.Pids.Current.Value)
	return r
}

// A unit of their own would not keep tasks apart from the driver's service here.
func TestSystemdHybridHasNoUnitForTasks(t *testing.T) {
	testsystemd.RequireHybrid(t)
	_, err := Claim(testenv.Context(t), testcg.Host(t), testenv.Name())
	must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
	must.ErrorContains(t, err, "hybrid")
}
