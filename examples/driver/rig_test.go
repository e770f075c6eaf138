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
	"testing/synctest"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/cpuset/cpusettest"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil/netnstest"
	"github.com/corral/corral/procs/procstest"
)

// A rig runs the command line on a fake machine with 4 cores of 2 threads.
type rig struct {
	t       *testing.T
	ctx     context.Context
	dir     string
	machine Machine

	procs   *procstest.Host
	cgroups *cgrouptest.Fake
	netns   *netnstest.Host
}

// onFakes runs a test on cgroup v1 and on v2, each time in parallel with the other tests and
// with a clock of its own. The program "server" runs until it is signalled.
func onFakes(t *testing.T, test func(*testing.T, *rig), opts ...cgrouptest.Option) {
	t.Parallel()
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				host := procstest.NewHost(t)
				host.Install("server", procstest.Script{})
				test(t, newRig(t, host, mode, opts...))
			})
		})
	}
}

// newRig takes a nil host for real processes. When the test ends it removes every task,
// and checks that nothing is left.
func newRig(t *testing.T, host *procstest.Host, mode cgroupslib.Mode, opts ...cgrouptest.Option) *rig {
	if testenv.InGuest() {
		t.Skip("fake cgroups are the same on every kernel")
	}
	temp, err := filepath.EvalSymlinks(t.TempDir()) // as the driver's messages spell it
	must.NoError(t, err)
	r := &rig{
		t: t, ctx: context.Background(), dir: filepath.Join(temp, "state"),
		procs: host, cgroups: cgrouptest.New(t, mode, opts...), netns: netnstest.New(t),
	}
	r.machine = Machine{
		Cgroups:  r.cgroups.Host(),
		Topology: cpusettest.Topology(t, cpusettest.Machine{CoresPerNode: 4, ThreadsPerCore: 2}),
		NetNS:    r.netns.Option(),
	}
	if host != nil {
		r.machine.Procs = host.Host
	} else {
		r.ctx = testenv.Context(t)
	}
	t.Cleanup(func() {
		names, err := r.driver().tasks.Names()
		must.NoError(t, err)
		for _, name := range names {
			r.ok("rm", "-f", name)
		}
		r.mustBeEmpty()
	})
	return r
}

func (r *rig) driver() *Driver {
	d, err := New(r.dir, r.machine)
	must.NoError(r.t, err)
	return d
}

func (r *rig) findMachine() (Machine, error) { return r.machine, nil }

// run makes a new Driver each time, as a new process would.
func (r *rig) run(args ...string) (stdout, stderr string, status int) {
	var out, errs bytes.Buffer
	c := cli{stdout: &out, stderr: &errs, machine: r.findMachine}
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

// waits checks what wait prints for a task, and how it exits.
func (r *rig) waits(name string, status int, text string) {
	r.t.Helper()
	stdout, stderr, got := r.run("wait", name)
	must.Eq(r.t, text+"\n", stdout+stderr)
	must.Eq(r.t, status, got)
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	must.NoError(t, json.Unmarshal([]byte(text), &v), must.Sprint(text))
	return v
}

// start starts a task that plays a script.
func (r *rig) start(name string, script procstest.Script, flags ...string) *procstest.Process {
	r.t.Helper()
	r.procs.Install(name, script)
	r.ok(slices.Concat([]string{"start"}, flags, []string{name, name})...)
	return r.procs.Last()
}

func (r *rig) ps() []Status { return decode[[]Status](r.t, r.ok("ps", "-json")) }

// file returns a path in the state directory.
func (r *rig) file(name string) string { return filepath.Join(r.dir, filepath.FromSlash(name)) }

// loseRecord leaves a task as a crash would at the end of its start, or early in its removal.
func (r *rig) loseRecord(task string) {
	must.NoError(r.t, os.Remove(r.file("tasks/"+task+"/record.json")))
}

func (r *rig) damage(file string) { must.NoError(r.t, os.WriteFile(r.file(file), []byte("{"), 0o600)) }

// cpus returns those that a process may run on.
func (r *rig) cpus(p *procstest.Process) string {
	cpus, err := cpuset.Effective(p.Spec().Cgroup)
	must.NoError(r.t, err)
	return cpus.String()
}

func (r *rig) mustBeEmpty() {
	r.t.Helper()
	id := r.driver().tasks.ID()
	root, err := r.cgroups.Host().Open("/")
	must.NoError(r.t, err)
	children, err := root.Children()
	must.NoError(r.t, err)
	must.SliceNotContains(r.t, children, id)
	must.FileNotExists(r.t, r.file("parent.json"))
	tasks, err := os.ReadDir(r.file("tasks"))
	must.NoError(r.t, err)
	must.SliceEmpty(r.t, tasks)
	must.False(r.t, slices.ContainsFunc(r.netns.Names(), func(name string) bool { return strings.HasPrefix(name, id) }))
	if r.procs != nil {
		must.SliceEmpty(r.t, r.procs.Running())
	}
}
