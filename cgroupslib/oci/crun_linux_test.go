package oci_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/oci"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

// probe prints on one line its CPUs and the devices in $1 that it can open.
const probe = `
for d in null urandom ram0 ram1 loop0; do
	(: <"$1/$d") 2>&- && printf '%s:r ' $d
	(: >"$1/$d") 2>&- && printf '%s:w ' $d
done
grep Cpus_allowed_list /proc/self/status
`

// runCrun starts a container in a cgroup, and returns what the probe printed there. It
// runs until the test ends.
func runCrun(t *testing.T, cgroup string, resources *specs.LinuxResources) string {
	bundle := t.TempDir()
	must.NoError(t, os.Mkdir(filepath.Join(bundle, "root"), 0o755))
	bind := []string{"rbind"}
	config, err := json.Marshal(specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "root"},
		Process: &specs.Process{Cwd: "/", Env: []string{"PATH=/bin"}, Args: []string{"sh", "-c", probe + "read end; true", "sh", "/host"}},
		Mounts: []specs.Mount{
			{Destination: "/bin", Source: "/bin", Options: bind},
			{Destination: "/host", Source: "/dev", Options: bind},
			{Destination: "/proc", Source: "proc", Type: "proc"},
			{Destination: "/dev", Source: "tmpfs", Type: "tmpfs"},
		},
		Linux: &specs.Linux{
			CgroupsPath: cgroup,
			Resources:   resources,
			Namespaces:  []specs.LinuxNamespace{{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}},
		},
	})
	must.NoError(t, err)
	must.NoError(t, os.WriteFile(filepath.Join(bundle, "config.json"), config, 0o600))

	cmd := exec.CommandContext(testenv.Context(t), "crun", "--root", t.TempDir(), "--cgroup-manager=cgroupfs", "run", "--no-new-keyring", "--bundle", bundle, testenv.Name())
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	must.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, cmd.Start())
	t.Cleanup(func() {
		stdin.Close()
		test.NoError(t, cmd.Wait())
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must.NoError(t, err)
	return line
}

// notSettings are the writable files that show use. Device lists are compared by effect.
var notSettings = regexp.MustCompile(`procs|tasks|threads|pressure|peak|failcnt|usage|oom_control|^devices\.`)

// settings reads every file of a group that can be both read and written.
func settings(t *testing.T, g *cgroupslib.Group) map[string]string {
	all := map[string]string{}
	for _, n := range (*cgfs.Group)(g).Nodes() {
		entries, err := os.ReadDir(n.Dir())
		must.NoError(t, err)
		for _, entry := range entries {
			info, err := entry.Info()
			must.NoError(t, err)
			if info.Mode().IsRegular() && info.Mode()&0o600 == 0o600 && !notSettings.MatchString(entry.Name()) {
				data, err := os.ReadFile(filepath.Join(n.Dir(), entry.Name()))
				must.NoError(t, err)
				all[entry.Name()] = strings.TrimSpace(string(data))
			}
		}
	}
	return all
}

// documented reports whether a difference is one that docs/from-containerd.md lists.
func documented(file string, r oci.Resources, ours, theirs map[string]string) bool {
	switch {
	case file == "cpu.weight", file == "cpu.weight.nice": // older versions of crun use a straight line
		return ours["cpu.weight"] == fmt.Sprint(r.Limits.CPUWeight.Weight()) &&
			theirs["cpu.weight"] == fmt.Sprint(cgroupslib.LinearShares(r.Limits.CPUWeight.Shares()).Weight())
	case file == "io.weight": // crun sets only that of BFQ
		return ours[file] == fmt.Sprint("default ", r.Limits.IOWeight)
	case strings.Contains(file, ".rsvd."): // older versions of crun leave reservations alone
		return ours[file] == theirs[strings.Replace(file, ".rsvd.", ".", 1)]
	}
	return false
}

// Linux 5.10 lists offline CPUs as allowed for a process that has no cpuset of its own.
//
//ci:cpus 8
func TestCrunAgrees(t *testing.T) {
	testenv.Guest(t)
	if _, err := exec.LookPath("crun"); err != nil {
		t.Skip("needs crun")
	}
	if testcg.Host(t).Mode() == cgroupslib.Hybrid {
		t.Skip("crun 1.8 refuses the hybrid layout")
	}
	k := testcg.On(t, testcg.Host(t))
	cases := []struct{ name, spec, sees string }{
		{"limits", `{
			"memory": {"limit": 67108864, "swap": 100663296, "reservation": 33554432},
			"cpu": {"shares": 512, "quota": 150000, "period": 200000, "cpus": "1", "mems": "0"},
			"pids": {"limit": 40},
			"hugepageLimits": [{"pageSize": "2MB", "limit": 4194304}],
			"blockIO": {"weight": 300,
				"throttleReadBpsDevice": [{"major": 1, "minor": 0, "rate": 1048576}], "throttleWriteBpsDevice": [{"major": 1, "minor": 0, "rate": 2097152}],
				"throttleReadIOPSDevice": [{"major": 1, "minor": 0, "rate": 100}], "throttleWriteIOPSDevice": [{"major": 1, "minor": 0, "rate": 200}]},
			"devices": [{"allow": false, "access": "rwm"},
				{"allow": true, "type": "b", "major": 1, "minor": 0, "access": "r"}, {"allow": true, "type": "b", "major": 7, "access": "rw"}]
		}`, "null:r null:w urandom:r urandom:w ram0:r loop0:r loop0:w Cpus_allowed_list:\t1\n"},
		{"unlimited", `{"memory": {"limit": -1, "swap": -1}, "cpu": {"quota": -1, "period": 50000, "idle": 1}, "pids": {"limit": -1},
			"devices": [{"allow": true, "access": "rwm"}]}`, "ram1:r ram1:w"},
		{"v1", `{"memory": {"limit": 67108864, "swap": 134217728, "swappiness": 10, "kernelTCP": 1048576}, "devices": [{"allow": false, "access": "rwm"}]}`, "urandom:w Cpus"},
	}
	if k.V2 {
		cases[2].name, cases[2].spec = "v2", `{"memory": {"limit": 67108864, "swap": 67108864}, "devices": [{"allow": false, "access": "rwm"}], "unified": {
			"memory.max": "134217728", "memory.high": "100663296", "memory.min": "1048576", "memory.oom.group": "1", "memory.swap.high": "4096",
			"cpu.weight": "77", "cpu.max": "80000 100000", "cpu.max.burst": "1000", "cpuset.cpus": "0", "pids.max": "30",
			"io.max": "1:0 rbps=4096 wiops=9", "cgroup.max.depth": "3"}}`
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			ctx, spec := testenv.Context(t), decode(t, c.spec)
			if !k.V2 {
				spec.Memory.Reservation = nil // some kernels ignore it, which Create refuses
				// On v1 crun 1.8 fails on a weight, and on these limits when they are -1.
				if spec.BlockIO != nil {
					spec.BlockIO.Weight = nil
				}
				if c.name == "unlimited" {
					spec.Pids, spec.CPU.Quota = nil, nil
				}
			}
			if _, err := os.Stat(k.Parent.Dir("cpu") + "/cpu.idle"); err != nil { // before Linux 5.15
				delete(spec.Unified, "cpu.max.burst")
				if spec.CPU != nil {
					spec.CPU.Idle = nil
				}
			}
			r, err := oci.Convert(spec)
			must.NoError(t, err)
			g, err := r.Create(ctx, k.Parent, c.name)
			must.NoError(t, err)
			var out strings.Builder
			task, err := procs.Start(ctx, procs.Spec{Argv: []string{"sh", "-c", probe, "sh", "/dev"}, Cgroup: g, Stdout: &out})
			must.NoError(t, err)
			defer task.Close()
			_, err = task.Wait(ctx)
			must.NoError(t, err)
			test.StrContains(t, out.String(), c.sees)
			test.Eq(t, runCrun(t, k.Parent.String()+"/crun-"+c.name, spec), out.String())

			container, err := k.Parent.Child("crun-" + c.name)
			must.NoError(t, err)
			ours, theirs := settings(t, g), settings(t, container)
			must.Greater(t, 20, len(ours))
			for file := range ours {
				if ours[file] != theirs[file] {
					t.Logf("%s is %q, and %q under crun", file, ours[file], theirs[file])
					test.True(t, documented(file, r, ours, theirs), test.Sprint(file))
				}
			}
		})
	}
}
