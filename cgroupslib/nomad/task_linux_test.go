package nomad_test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/devices"
	"github.com/corral/corral/cgroupslib/nomad"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

// recovered returns the task as a driver that has restarted finds it.
func recovered(t *testing.T, task *procs.Task) *procs.Task {
	stored, err := json.Marshal(task.Handle())
	must.NoError(t, err)
	var handle procs.Handle
	must.NoError(t, json.Unmarshal(stored, &handle))
	again, err := procs.Attach(testenv.Context(t), handle)
	must.NoError(t, err)
	t.Cleanup(func() { again.Close() })
	return again
}

func TestExtendedGroupLimitsPidsAndDevices(t *testing.T) {
	testenv.Root(t)
	testcg.EachReal(t, func(t *testing.T, k *testcg.Kernel) {
		ctx, parent := testenv.Context(t), testcg.ParentOn(t, k.Host)
		g, err := nomad.Open(k.Host, nomad.Task{AllocID: "a1", Name: "web", Parent: layOut(t, k)})
		must.NoError(t, err)
		rules, err := devices.Without(devices.Defaults(), "/dev/zero")
		must.NoError(t, err)
		if !k.V2 {
			err := devices.Allow(ctx, g, rules)
			must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
			must.ErrorContains(t, err, "Group.Extend")
		}
		g, err = g.Extend(ctx, parent, "a1.web")
		must.NoError(t, err)
		must.NoError(t, devices.Allow(ctx, g, rules))
		must.NoError(t, g.Set(ctx, cgroupslib.Limits{PidsMax: cgroupslib.Max(1)}))

		out := filepath.Join(t.TempDir(), "out")
		script := "exec >$0; true </dev/null && echo null; true </dev/zero && echo zero; sleep 1000 & echo forked"
		task, err := procs.Start(ctx, procs.Spec{Argv: []string{"/bin/sh", "-c", script, out}, Cgroup: g, StateDir: t.TempDir()})
		must.NoError(t, err)
		defer task.Close()
		_, err = task.Wait(ctx)
		must.NoError(t, err)
		printed, err := os.ReadFile(out)
		must.NoError(t, err)
		must.Eq(t, "null\n", string(printed))

		must.NoError(t, recovered(t, task).Cgroup().Retract(ctx))
		left, err := parent.Children()
		must.NoError(t, err)
		must.SliceEmpty(t, left)
		_, err = g.Procs() // Nomad's cgroup is still there
		must.NoError(t, err)
	}, "cpu", "memory", "cpuset", "pids", "devices")
}

// mountV1 mounts a hierarchy beside the others, and makes the cgroup "custom" in it.
func mountV1(t *testing.T, name, options string) (custom string) {
	dir := filepath.Join("/sys/fs/cgroup", name)
	must.NoError(t, os.Mkdir(dir, 0o755))
	t.Cleanup(func() { must.NoError(t, os.Remove(dir)) })
	must.NoError(t, unix.Mount("cgroup", dir, "cgroup", 0, options))
	t.Cleanup(func() { must.NoError(t, unix.Unmount(dir, 0)) })
	custom = filepath.Join(dir, "custom")
	must.NoError(t, os.Mkdir(custom, 0o755))
	t.Cleanup(func() { must.NoError(t, os.Remove(custom)) })
	return custom
}

func TestTaskJoinsUnmanagedHierarchies(t *testing.T) {
	testenv.Guest(t)
	if testcg.Host(t).Mode() == cgroupslib.V2 {
		t.Skip("needs cgroup v1")
	}
	net, named := mountV1(t, "net_cls,net_prio", "net_cls,net_prio"), mountV1(t, "systemd", "none,name=systemd")
	ctx, k := testenv.Context(t), testcg.On(t, testcg.Host(t), "cpu", "memory", "cpuset")
	id := nomad.Task{AllocID: "a1", Name: "web", Parent: layOut(t, k)}
	stranger := testcg.Shell(t, k.Create("stranger", cgroupslib.Limits{}), "exec sleep 1000").Process
	must.NoError(t, os.WriteFile(net+"/cgroup.procs", []byte(strconv.Itoa(stranger.Pid)), 0))

	for i, overrides := range []v1{
		{"net_cls": "custom", "name=systemd": "/custom/"},
		{"net_cls,net_prio": net, "systemd": named},
		{"NET_PRIO": "/sys/fs/cgroup/net_cls/custom", "systemd": "custom"},
	} {
		g, shared, err := nomad.OpenWith(k.Host, id, nomad.Overrides{V1: overrides})
		must.NoError(t, err)
		must.False(t, shared)
		g, err = k.Host.OpenAt(g.Location())
		must.NoError(t, err)
		spec := procs.Spec{Argv: []string{"/bin/sleep", "1000"}, Cgroup: g}
		if i == 0 {
			spec.StateDir = t.TempDir()
		}
		task, err := procs.Start(ctx, spec)
		must.NoError(t, err)
		defer task.Close()

		var out bytes.Buffer
		again := recovered(t, task)
		command, err := again.Exec(ctx, procs.Command{Argv: []string{"/bin/cat", "/proc/self/cgroup", "/proc/" + strconv.Itoa(task.PID()) + "/cgroup"}, Stdout: &out})
		must.NoError(t, err)
		defer command.Close()
		_, err = command.Wait(ctx)
		must.NoError(t, err)
		for _, line := range []string{":net_cls,net_prio:/custom\n", ":name=systemd:/custom\n", ":freezer:" + id.Parent + "/a1.web\n"} {
			must.Eq(t, 2, bytes.Count(out.Bytes(), []byte(line)), must.Sprint(out.String()))
		}
		_, err = again.Stop(ctx, syscall.SIGKILL, 0)
		must.NoError(t, err)
		members, err := os.ReadFile(net + "/cgroup.procs")
		must.NoError(t, err)
		must.Eq(t, strconv.Itoa(stranger.Pid)+"\n", string(members))
	}

	_, err := k.Host.OpenAt(cgroupslib.Location{V1: v1{"net_cls": "custom"}})
	must.ErrorIs(t, err, fs.ErrInvalid)
	_, err = k.Host.Claim(ctx, "custom", cgroupslib.At(cgroupslib.Location{V1: v1{"net_cls": "custom"}}))
	must.ErrorIs(t, err, fs.ErrInvalid)
}
