package main

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset/cpusettest"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil/netnstest"
	"github.com/corral/corral/procs/durable"
	"github.com/corral/corral/procs/procstest"
)

// A rig runs the command line on a fake machine with 4 cores of 2 threads. The
// tasks and their supervisors are real processes.
type rig struct {
	t       *testing.T
	ctx     context.Context
	dir     string
	cgroups *cgrouptest.Fake
	netns   *netnstest.Host // nil for the real kernel's
}

func newRig(t *testing.T, mode cgroupslib.Mode, opts ...cgrouptest.Option) *rig {
	if testenv.InGuest() {
		t.Skip("fake cgroups are the same on every kernel")
	}
	procstest.CheckLeaks(t)
	r := &rig{t, testenv.Context(t), t.TempDir() + "/state", cgrouptest.New(t, mode, opts...), netnstest.New(t)}
	t.Cleanup(func() {
		wanted, err := r.driver().tasks.Names()
		must.NoError(t, err)
		for _, name := range wanted {
			r.ok("rm", "-f", name)
		}
		r.mustBeEmpty()
	})
	return r
}

func onBothVersions(t *testing.T, test func(*testing.T, *rig)) {
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		t.Run(string(mode), func(t *testing.T) { test(t, newRig(t, mode)) })
	}
}

func (r *rig) machine() (Machine, error) {
	m := Machine{Cgroups: r.cgroups.Host(), Topology: cpusettest.Topology(r.t, cpusettest.Machine{CoresPerNode: 4, ThreadsPerCore: 2})}
	if r.netns != nil {
		m.NetNS = r.netns.Option()
	}
	return m, nil
}

func (r *rig) driver() *Driver {
	m, _ := r.machine()
	d, err := New(r.dir, m)
	must.NoError(r.t, err)
	return d
}

// run makes a new Driver each time, as a new process would.
func (r *rig) run(args ...string) (stdout, stderr string, status int) {
	var out, errs bytes.Buffer
	c := cli{stdout: &out, stderr: &errs, machine: r.machine}
	status = c.run(r.ctx, append([]string{"-state", r.dir}, args...))
	return out.String(), errs.String(), status
}

func (r *rig) ok(args ...string) string {
	r.t.Helper()
	stdout, stderr, status := r.run(args...)
	must.Zero(r.t, status, must.Sprintf("%q: %s", args, stderr))
	return stdout
}

func (r *rig) fails(message string, args ...string) {
	r.t.Helper()
	_, stderr, status := r.run(args...)
	must.Eq(r.t, failed, status, must.Sprint(args))
	must.StrContains(r.t, stderr, message)
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	must.NoError(t, json.Unmarshal([]byte(text), &v), must.Sprint(text))
	return v
}

func (r *rig) start(name string, b procstest.Behavior, flags ...string) (*procstest.Workload, Status) {
	r.t.Helper()
	w := procstest.New(r.t, b)
	r.t.Cleanup(func() { r.ok("rm", "-f", name) })
	s := decode[Status](r.t, r.ok(slices.Concat([]string{"start", "-json"}, flags, []string{name}, w.Argv())...))
	pid, err := w.Ready(r.ctx)
	must.NoError(r.t, err)
	must.Eq(r.t, pid, s.PID)
	return w, s
}

func (r *rig) ps() []Status { return decode[[]Status](r.t, r.ok("ps", "-json")) }

// file returns a path in the state directory.
func (r *rig) file(name string) string { return filepath.Join(r.dir, filepath.FromSlash(name)) }

func (r *rig) group(task string) *cgroupslib.Group {
	g, err := r.cgroups.Host().OpenAt(r.driver().Inspect(r.ctx, task).Cgroup)
	must.NoError(r.t, err)
	return g
}

// sharedCPUs returns those that no task has reserved.
func (r *rig) sharedCPUs() (cpus string) {
	must.NoError(r.t, r.driver().tasks.Update(r.ctx, func(tx *durable.Tx[Record]) error {
		parent, err := tx.Parent(r.ctx)
		must.NoError(r.t, err)
		status, err := parent.Partition.Status(r.ctx)
		cpus = status.Shared.String()
		return err
	}))
	return cpus
}

func (r *rig) mustBeEmpty() {
	r.t.Helper()
	root, err := r.cgroups.Host().Open("/")
	must.NoError(r.t, err)
	children, err := root.Children()
	must.NoError(r.t, err)
	id := r.driver().tasks.ID()
	must.SliceNotContains(r.t, children, id)
	must.FileNotExists(r.t, r.file("parent.json"))
	tasks, err := os.ReadDir(r.file("tasks"))
	must.NoError(r.t, err)
	must.SliceEmpty(r.t, tasks)
	if r.netns != nil {
		must.False(r.t, slices.ContainsFunc(r.netns.Names(), func(name string) bool { return strings.HasPrefix(name, id) }))
	}
}
