package sandbox_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

// strict is a policy with every part set, which hides the cgroup files.
func strict(caps ...string) *sandbox.Policy {
	p := keep(caps...)
	p.Paths = &sandbox.Paths{Read: []string{"/proc"}, Execute: runnable(), TolerateTruncate: true}
	return p
}

func TestRefusedPolicyLaunchesNothing(t *testing.T) {
	stateDir := filepath.Join(t.TempDir(), "task")
	_, err := procs.Start(testenv.Context(t), procs.Spec{
		Argv:     showStatus,
		StateDir: stateDir,
		Sandbox:  &sandbox.Policy{Capabilities: &sandbox.Capabilities{Keep: []string{"net_raw"}, Allowed: []string{"kill"}}},
	})
	must.ErrorIs(t, err, sandbox.ErrNotAllowed)
	must.ErrorContains(t, err, "CAP_NET_RAW")
	must.DirNotExists(t, stateDir)
}

// A cpuset is the pickiest about who may move a process.
func TestConfinedTaskJoinsItsCgroup(t *testing.T) {
	needRoot(t, netRaw)
	needLandlock(t)
	parent := testcg.Parent(t, "cpuset", "pids")
	group := testcg.Child(t, parent, testenv.Name(), cgroupslib.Limits{PidsMax: cgroupslib.Max(1)})
	for name, spec := range map[string]procs.Spec{
		"root":             {Sandbox: strict()},
		"user with none":   {Sandbox: strict(), User: nobody},
		"user":             {Sandbox: &sandbox.Policy{NoNewPrivs: true}, User: nobody},
		"user, no sandbox": {User: nobody},
		"user with some":   {Sandbox: strict("net_raw"), User: nobody},
	} {
		t.Run(name, func(t *testing.T) {
			spec.Argv, spec.Cgroup = []string{"cat", "/proc/self/cgroup"}, group
			out, err := runSpec(testenv.Context(t), spec)
			must.NoError(t, err)
			must.RegexMatch(t, regexp.MustCompile(`(?m)^\d+:(cpuset)?:.*/`+filepath.Base(group.Dir("cpuset"))+`$`), out)
		})
	}
}

func TestDriverWithoutSetPCapJoinsACpuset(t *testing.T) {
	needRoot(t, kill|1<<unix.CAP_DAC_OVERRIDE)
	group := testcg.Child(t, testcg.Parent(t, "cpuset"), "task", cgroupslib.Limits{})
	j := job{Argv: showStatus, Policy: keep("kill"), Cgroup: new(group.Location())}
	got := parseStatus(t, j.outputFromPlainUser(t, unix.CAP_KILL, unix.CAP_DAC_OVERRIDE))
	must.Eq(t, privileges{kill, kill, kill, ownPrivileges(t).Bnd, kill, true}, got)
}

func TestSupervisedTaskAndItsCommandsAreConfined(t *testing.T) {
	needLandlock(t)
	ctx := testenv.Context(t)
	secret := filepath.Join(t.TempDir(), "secret")
	must.NoError(t, os.WriteFile(secret, nil, 0o644))
	stateDir := filepath.Join(t.TempDir(), "task")
	task, err := procs.Start(ctx, procs.Spec{Argv: []string{"sleep", "600"}, StateDir: stateDir, Sandbox: strict()})
	must.NoError(t, err)
	defer func() { must.NoError(t, procs.Destroy(ctx, stateDir)) }()
	stored, err := json.Marshal(task.Handle())
	must.NoError(t, err)
	must.NoError(t, task.Close())

	var handle procs.Handle
	must.NoError(t, json.Unmarshal(stored, &handle))
	task, err = procs.Attach(ctx, handle)
	must.NoError(t, err)
	defer task.Close()
	var out strings.Builder
	cmd, err := task.Exec(ctx, procs.Command{Argv: []string{"cat", "/proc/self/status", secret}, Stdout: &out, Stderr: &out})
	must.NoError(t, err)
	defer cmd.Close()
	_, err = cmd.Wait(ctx)
	must.NoError(t, err)
	must.StrContains(t, out.String(), "Permission denied")

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", task.PID()))
	must.NoError(t, err)
	got := parseStatus(t, string(status))
	must.Eq(t, privileges{Bnd: got.Bnd, NoNewPrivs: true}, got)
	must.Eq(t, got, parseStatus(t, out.String()))
}
