package cpuset_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

const nobody = 65534

// cpusOfTask starts a task and returns the CPUs on which it finds itself.
func cpusOfTask(ctx context.Context, spec procs.Spec) (cpuset.Set, error) {
	var out strings.Builder
	spec.Argv, spec.Stdout = []string{"grep", "Cpus_allowed_list", "/proc/self/status"}, &out
	task, err := procs.Start(ctx, spec)
	if err != nil {
		return cpuset.Set{}, err
	}
	_, err = task.Wait(ctx)
	cpus, parseErr := cpuset.Parse(strings.TrimPrefix(out.String(), "Cpus_allowed_list:"))
	return cpus, errors.Join(err, parseErr, task.Close())
}

// The kernel asks more of whoever changes a process's CPUs than of whoever merely
// moves it to another cgroup.
func TestUnprivilegedTaskJoinsAReservation(t *testing.T) {
	testenv.Root(t)
	r := realRig(t).open()
	db := r.reserve("db", r.last)
	noCaps := &sandbox.Policy{Capabilities: &sandbox.Capabilities{}}
	for name, spec := range map[string]procs.Spec{
		"user":              {User: "65534"},
		"no new privileges": {User: "65534", Sandbox: &sandbox.Policy{NoNewPrivs: true}},
		"no capabilities":   {Sandbox: noCaps},
		"both":              {User: "65534", Sandbox: noCaps},
	} {
		t.Run(name, func(t *testing.T) {
			spec.Cgroup = db
			cpus, err := cpusOfTask(r.ctx, spec)
			must.NoError(t, err)
			same(t, r.last, cpus)
		})
	}
}

func TestTaskReadsItsCpusetUnderAnyUmask(t *testing.T) {
	testenv.Root(t)
	defer syscall.Umask(syscall.Umask(0o077))
	r := realRig(t).open()
	for g, want := range map[*cgroupslib.Group]cpuset.Set{r.share("web"): r.others, r.reserve("db", r.last): r.last} {
		file := g.Dir("cpuset") + "/cpuset.effective_cpus"
		if r.v2() {
			file = g.Dir("cpuset") + "/cpuset.cpus.effective"
		}
		cmd := exec.CommandContext(r.ctx, "cat", file)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		out, err := cmd.CombinedOutput()
		must.NoError(t, err, must.Sprint(string(out)))
		same(t, want, set(string(out)))
	}
}

func init() {
	// delegated is a driver that runs as a plain user, in the cgroups that its
	// arguments name.
	testenv.Program("delegated", func() {
		for _, dir := range os.Args[1:] {
			check(os.WriteFile(dir+"/cgroup.procs", []byte("0"), 0))
		}
		check(errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody)))
		ctx := context.Background()
		host, err := cgroupslib.Detect()
		check(err)
		parent, err := host.Claim(ctx, "driver")
		check(err)
		p, err := cpuset.OpenPartition(ctx, parent)
		check(err)
		web, err := p.Share(ctx, "web", churnLimits)
		check(err)
		db, _, err := p.ReserveFunc(ctx, "db", pickFirst, churnLimits)
		check(err)
		show := func(cpus cpuset.Set, err error) {
			check(err)
			fmt.Print(cpus, ";")
		}
		show(cpusOfTask(ctx, procs.Spec{Cgroup: db}))
		show(cpusOfTask(ctx, procs.Spec{Cgroup: web}))

		container, err := parent.Create(ctx, "container", noLimits)
		check(err)
		done, err := cpuset.Mirror(ctx, db, container)
		check(err)
		show(cpuset.Effective(container))

		p, err = cpuset.OpenPartition(ctx, parent)
		check(err)
		_, err = p.Reconcile(ctx, wanting("web"), cgroupslib.WithGrace(0))
		check(errors.Join(err, <-done))
		show(cpuset.Effective(web))
		check(errors.Join(p.Release(ctx, "web"), parent.Remove(ctx)))
	})
}

func TestDelegatedUser(t *testing.T) {
	testenv.Root(t)
	r := realRig(t)
	var dirs []string
	for _, n := range (*cgfs.Group)(r.create(r.parent, "service")).Nodes() {
		dirs = append(dirs, n.Dir())
		// These are what systemd hands over. The limits stay root's.
		for _, file := range []string{".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control", "tasks"} {
			must.NoError(t, ignoring(os.Chown(filepath.Join(n.Dir(), file), nobody, nobody), fs.ErrNotExist))
		}
	}
	argv := testenv.Command("delegated", dirs...)
	out, err := exec.CommandContext(r.ctx, argv[0], argv[1:]...).CombinedOutput()
	must.NoError(t, err, must.Sprint(string(out)))
	first, err := pickFirst(r.all)
	must.NoError(t, err)
	must.Eq(t, fmt.Sprintf("%s;%s;%s;%s;", first, r.all.Difference(first), first, r.all), string(out))
}
