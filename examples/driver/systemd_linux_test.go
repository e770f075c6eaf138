package main

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/internal/testing/testsystemd"
)

//ci:guest systemd

// A limitedTask is one that an example started from a unit.
type limitedTask struct {
	unit   *testsystemd.Unit
	pid    int
	cgroup string
}

// startLimited runs an example's command line, with the task's own appended.
func startLimited(t *testing.T, place testsystemd.Place, argv ...string) (task limitedTask) {
	pidFile := filepath.Join(os.TempDir(), testenv.Name())
	t.Cleanup(func() { must.NoError(t, os.RemoveAll(pidFile)) })
	// Without $$, which systemd would rewrite in a service but not in a scope.
	script := "cut -d' ' -f4 /proc/self/stat >" + pidFile + "; exec sleep 600"
	task.unit = place.Start(t, slices.Concat(argv, []string{"sh", "-c", script})...)
	testenv.Eventually(t, "the task to start", func() bool {
		out := task.unit.Output(t)
		must.False(t, strings.Contains(out, "driver: ") || strings.Contains(out, "run: "), must.Sprint(out))
		task.pid, _ = strconv.Atoi(read(pidFile))
		return task.pid != 0
	})
	task.cgroup = "/sys/fs/cgroup" + strings.TrimPrefix(procFile(task.pid, "cgroup"), "0::")
	return task
}

func (task limitedTask) mustHaveLimits(t *testing.T, cpus string) {
	t.Helper()
	must.Eq(t, strconv.Itoa(task.pid), read(task.cgroup, "cgroup.procs"))
	must.Eq(t, "58", read(task.cgroup, "cpu.weight"), must.Sprint(task.cgroup))
	must.Eq(t, cpus, read(task.cgroup, "cpuset.cpus.effective"), must.Sprint(task.cgroup))
	must.Eq(t, cpus, procStatus(task.pid, "Cpus_allowed_list"))
}

func TestSystemdLimitsOutlastAReload(t *testing.T) {
	testsystemd.Require(t)
	delegate := []string{"Delegate=yes"}
	for _, c := range []struct {
		name   string
		place  testsystemd.Place
		inUnit bool
	}{
		{"plain service", testsystemd.Place{}, false},
		{"scope with a shell", testsystemd.Place{Shell: true}, false},
		{"delegated to root", testsystemd.Place{Properties: delegate}, true},
		{"delegated to a user", testsystemd.Place{Properties: delegate, User: true}, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			// The examples take turns, or one's parent could keep the controllers for both.
			t.Run("run", func(t *testing.T) {
				task := startLimited(t, c.place, testenv.Binary(t, examples+"run"), "-cpu-shares=500", "-cpus=2-3", "--")
				must.Eq(t, c.inUnit, strings.Contains(task.cgroup, task.unit.Name), must.Sprint(task.cgroup))
				testsystemd.Systemctl(t, "daemon-reload")
				task.mustHaveLimits(t, "2-3")
				task.unit.Stop(t)
				must.False(t, alive(task.pid))
				must.DirNotExists(t, filepath.Dir(filepath.Dir(task.cgroup)))
			})
			t.Run("driver", func(t *testing.T) {
				var user *syscall.Credential
				if c.place.User {
					user = &syscall.Credential{Uid: 1000, Gid: 1000}
				}
				in := install(t, user)
				task := startLimited(t, c.place, in.argv("start", "-wait", "-cpu-shares=500", "-cpu-quota=0.5", "-cpus=4-5", "a")...)
				must.Eq(t, c.inUnit, strings.Contains(task.cgroup, task.unit.Name), must.Sprint(task.cgroup))
				testsystemd.Systemctl(t, "daemon-reload")
				task.mustHaveLimits(t, "4-5")
				must.Eq(t, "50000 100000", read(task.cgroup, "cpu.max"))

				// From the test's own cgroup, the driver finds the same parent.
				in.ok("gc")
				must.True(t, alive(task.pid))
				task.unit.Stop(t)
				must.Eq(t, !c.inUnit, alive(task.pid))
				in.ok("rm", "-f", "a")
				must.False(t, alive(task.pid))
				must.DirNotExists(t, filepath.Dir(filepath.Dir(task.cgroup)))
			})
		})
	}
}
