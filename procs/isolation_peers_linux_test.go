package procs_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs/sandbox"
)

// viewScript prints what a task sees, as words of the form KIND:VALUE.
const viewScript = `
say() { kind=$1; shift; for value; do echo $kind:$value; done; }
say file /* /dev/*
set -- /proc/[0-9]*; say processes $#
say name $(uname -n)
say link $(tail -n +3 /proc/net/dev | cut -d: -f1)
say cgroup $(cut -d: -f3 /proc/self/cgroup | sort -u)
say writable $(for d in / /usr /dev /dev/shm /tmp; do (: >$d/new) 2>&- && echo $d; done)
say guarded $(cut -d' ' -f5,6 /proc/self/mountinfo | grep '^/proc/.* ro' | cut -d' ' -f1)`

// The differences are those that docs/isolation.md lists.
func TestIsolatedSeesWhatOtherSandboxesShow(t *testing.T) {
	for _, peer := range []struct {
		program              string
		run                  func(*testing.T, *sandbox.Isolation) string
		onlyTheirs, onlyOurs string
	}{
		{"bwrap", viewInBubblewrap, "file:/dev/core", ""},
		{"crun", viewInCrun, "file:/dev/core file:/dev/mqueue processes:1", "processes:2"},
	} {
		t.Run(peer.program, func(t *testing.T) {
			testenv.Root(t)
			if _, err := exec.LookPath(peer.program); err != nil || testenv.InGuest() {
				t.Skip("needs " + peer.program + ", and no guest: this compares programs, not kernels")
			}
			spec, iso := isolated(t)
			iso.ReadOnlyRoot = true
			ours := strings.Fields(route{}.output(t, spec, viewScript))
			theirs := strings.Fields(peer.run(t, iso))

			must.SliceContainsSubset(t, append(strings.Fields(peer.onlyTheirs), ours...), theirs)
			ours = slices.DeleteFunc(ours, func(word string) bool { return strings.HasPrefix(word, "guarded:") }) // more is fine
			must.SliceContainsSubset(t, append(strings.Fields(peer.onlyOurs), theirs...), ours)
		})
	}
}

func peerOutput(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(testenv.Context(t), program, args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	must.NoError(t, err)
	return string(out)
}

func viewInBubblewrap(t *testing.T, iso *sandbox.Isolation) string {
	args := []string{
		"--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-net", "--unshare-cgroup", "--hostname", iso.Hostname,
		"--ro-bind", iso.Root, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
	}
	for _, m := range iso.Mounts {
		if m.Source != "" {
			args = append(args, "--ro-bind", m.Source, m.Target)
		}
	}
	return peerOutput(t, "bwrap", append(args, sh(viewScript)...)...)
}

// viewInCrun begins with crun's own default configuration, which says what to mask.
func viewInCrun(t *testing.T, iso *sandbox.Isolation) (view string) {
	bundle := t.TempDir()
	peerOutput(t, "crun", "spec", "--bundle", bundle)
	data, err := os.ReadFile(bundle + "/config.json")
	must.NoError(t, err)
	var c specs.Spec
	must.NoError(t, json.Unmarshal(data, &c))

	c.Process.Args, c.Process.Terminal, c.Root.Path, c.Hostname, c.Linux.Resources = sh(viewScript), false, iso.Root, iso.Hostname, nil
	if cgroup := (specs.LinuxNamespace{Type: specs.CgroupNamespace}); !slices.Contains(c.Linux.Namespaces, cgroup) {
		c.Linux.Namespaces = append(c.Linux.Namespaces, cgroup)
	}
	c.Mounts = slices.DeleteFunc(c.Mounts, func(m specs.Mount) bool { return strings.HasPrefix(m.Destination, "/sys") })
	c.Mounts = append(c.Mounts, specs.Mount{Type: "tmpfs", Source: "tmpfs", Destination: "/tmp"})
	for _, m := range iso.Mounts {
		if m.Source != "" {
			c.Mounts = append(c.Mounts, specs.Mount{Source: m.Source, Destination: m.Target, Options: []string{"rbind", "ro"}})
		}
	}
	data, err = json.Marshal(c)
	must.NoError(t, err)
	must.NoError(t, os.WriteFile(bundle+"/config.json", data, 0o600))

	inMountNS(t, func() {
		_ = unix.Unmount("/sys/fs/cgroup/unified", unix.MNT_DETACH) // crun refuses a hybrid host
		view = peerOutput(t, "crun", "--cgroup-manager=disabled", "--root", t.TempDir(), "run", "--no-new-keyring", "--bundle", bundle, testenv.Name())
	})
	return view
}
