package systemd

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/internal/testing/testsystemd"
)

// A report is what the driver prints at each start.
type report struct {
	Self, Parent, Task string // paths beneath the mount
	PID                int
	Found              bool // the task was there already
	FellBack           bool // to the root, for want of delegation
	Err                string
	Is                 map[string]bool
}

// The driver's arguments are how to claim and a name. It keeps one limited task.
func init() {
	testenv.Program("driver", func() {
		var r report
		err := r.drive(context.Background(), os.Args[1], os.Args[2])
		if err != nil {
			r.Err = err.Error()
			r.Is = map[string]bool{
				"no manager":    errors.Is(err, ErrNoManager),
				"refused":       errors.Is(err, ErrRefused),
				"not delegated": errors.Is(err, cgroupslib.ErrNotDelegated),
			}
		}
		if json.NewEncoder(os.Stdout).Encode(r) == nil && err == nil && r.Task != "" {
			time.Sleep(time.Hour)
		}
	})
}

func (r *report) drive(ctx context.Context, how, name string) error {
	host, err := cgroupslib.Detect()
	if err != nil {
		return err
	}
	var parent *cgroupslib.Group
	switch how {
	case "release":
		return Release(ctx, host, name)
	case "unit":
		parent, err = Claim(ctx, host, name)
	case "here":
		parent, err = host.Claim(ctx, name, cgroupslib.RequireDelegated("cpu", "cpuset"))
		if r.FellBack = errors.Is(err, cgroupslib.ErrNotDelegated) && os.Geteuid() == 0; r.FellBack {
			parent, err = host.Claim(ctx, name, cgroupslib.Under("/"))
		}
	}
	if err != nil {
		return err
	}
	self, err := host.Self()
	if err != nil {
		return err
	}
	r.Self, r.Parent = self.String(), parent.String()

	task, err := parent.Create(ctx, "task", cgroupslib.Limits{
		CPUWeight: cgroupslib.Weight(58), CPUQuota: 50 * time.Millisecond,
		MemoryMax: cgroupslib.Max(64 << 20), PidsMax: cgroupslib.Max(10),
	})
	if r.Found = errors.Is(err, fs.ErrExist); r.Found {
		task, err = parent.Child("task")
	} else if err == nil {
		err = startTask(task)
	}
	if err != nil {
		return err
	}
	pids, err := task.Procs()
	if len(pids) == 1 {
		r.PID = pids[0]
	}
	r.Task = task.String()
	return err
}

func startTask(task *cgroupslib.Group) error {
	if dir := task.Dir("cpuset"); dir != "" {
		if err := os.WriteFile(dir+"/cpuset.cpus", []byte("2-3"), 0); err != nil {
			return err
		}
	}
	dir, err := os.Open(task.Dir(""))
	if err != nil {
		return err
	}
	defer dir.Close()
	cmd := exec.Command("sh", "-c", "trap '' TERM; exec sleep 3600")
	if os.Args[1] == "here" {
		cmd = exec.Command("sleep", "3600") // systemd is to stop this one
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	return cmd.Start()
}

// nthReport waits for the report of a unit's nth start, counted from 0.
func nthReport(t *testing.T, u *testsystemd.Unit, n int) (r report) {
	t.Helper()
	testenv.Eventually(t, "the driver's report", func() bool { return strings.Count(u.Output(t), "\n") > n })
	out := u.Output(t)
	must.NoError(t, json.Unmarshal([]byte(strings.Split(out, "\n")[n]), &r), must.Sprint(out))
	must.Eq(t, "", r.Err)
	return r
}

// lastWords runs a driver that is to end by itself.
func lastWords(t *testing.T, p testsystemd.Place, how, name string) (r report) {
	t.Helper()
	out, status := p.Run(t, testenv.Command("driver", how, name)...)
	must.Zero(t, status, must.Sprint(out))
	must.NoError(t, json.Unmarshal([]byte(out), &r), must.Sprint(out))
	return r
}

const mount = "/sys/fs/cgroup"

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must.NoError(t, err)
	return strings.TrimSpace(string(data))
}

// mustHold checks that the task is alive, in its cgroup and under its limits.
func (r report) mustHold(t *testing.T, cpuset bool) {
	t.Helper()
	for file, want := range map[string]string{
		"cgroup.procs": strconv.Itoa(r.PID),
		"cpu.weight":   "58",
		"cpu.max":      "50000 100000",
		"memory.max":   "67108864",
		"pids.max":     "10",
	} {
		must.Eq(t, want, read(t, mount, r.Task, file), must.Sprint(r.Task, file))
	}
	if cpuset {
		must.StrContains(t, read(t, "/proc", strconv.Itoa(r.PID), "status"), "Cpus_allowed_list:\t2-3\n")
	}
}
