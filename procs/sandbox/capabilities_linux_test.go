package sandbox_test

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs/sandbox"
)

const (
	kill   = 1 << unix.CAP_KILL
	netRaw = 1 << unix.CAP_NET_RAW
	syslog = 1 << unix.CAP_SYSLOG // in the second word of a set
)

var showStatus = []string{"cat", "/proc/self/status"}

// privileges is what /proc/PID/status says of a process.
type privileges struct {
	Inh, Prm, Eff, Bnd, Amb uint64
	NoNewPrivs              bool
}

func parseStatus(t *testing.T, status string) privileges {
	t.Helper()
	field := func(name string) (n uint64) {
		_, rest, _ := strings.Cut(status, "\n"+name+":")
		_, err := fmt.Sscanf(rest, "%x", &n)
		must.NoError(t, err, must.Sprint(name, " in ", status))
		return n
	}
	return privileges{field("CapInh"), field("CapPrm"), field("CapEff"), field("CapBnd"), field("CapAmb"), field("NoNewPrivs") == 1}
}

func ownPrivileges(t *testing.T) privileges {
	status, err := os.ReadFile("/proc/self/status")
	must.NoError(t, err)
	return parseStatus(t, string(status))
}

// needRoot skips unless the test is root and holds the capabilities.
func needRoot(t *testing.T, caps uint64) {
	testenv.Root(t)
	if own := ownPrivileges(t); own.Eff&own.Bnd&caps != caps || own.NoNewPrivs {
		t.Skipf("needs capabilities %#x, without no_new_privs", caps)
	}
}

func keep(names ...string) *sandbox.Policy {
	return &sandbox.Policy{Capabilities: &sandbox.Capabilities{Keep: names, Allowed: []string{"all"}}}
}

func TestNoNewPrivs(t *testing.T) {
	want := ownPrivileges(t)
	must.Eq(t, want, parseStatus(t, job{Argv: showStatus, Policy: &sandbox.Policy{}}.output(t)))
	got := parseStatus(t, job{Argv: showStatus, Policy: &sandbox.Policy{NoNewPrivs: true}}.output(t))
	must.Eq(t, want, ownPrivileges(t))
	want.NoNewPrivs = true
	must.Eq(t, want, got)
}

func TestCapabilitiesFromRoot(t *testing.T) {
	const set = netRaw | syslog
	needRoot(t, set)
	for name, c := range map[string]struct {
		job  job
		want privileges
	}{
		"root with none": {job{Policy: keep()}, privileges{}},
		"root with some": {job{Policy: keep("net_raw", "CAP_SYSLOG")}, privileges{Prm: set, Eff: set, Bnd: set}},
		"user with none": {job{Policy: keep(), User: nobody}, privileges{}},
		"user with some": {job{Policy: keep("net_raw", "CAP_SYSLOG"), User: nobody}, privileges{set, set, set, set, set, false}},
	} {
		t.Run(name, func(t *testing.T) {
			// Through a shell, since the set must also hold for descendants.
			c.job.Argv = []string{"sh", "-c", "cat /proc/self/status; true"}
			must.Eq(t, c.want, parseStatus(t, c.job.output(t)))
		})
	}
}

func TestCapabilitiesFromPlainUser(t *testing.T) {
	got := parseStatus(t, job{Argv: showStatus, Policy: keep()}.outputFromPlainUser(t))
	must.Eq(t, privileges{Bnd: ownPrivileges(t).Bnd, NoNewPrivs: true}, got)

	refusal := job{Argv: showStatus, Policy: keep("net_raw")}.outputFromPlainUser(t)
	must.StrContains(t, refusal, "keep CAP_NET_RAW, which the caller does not hold: "+fs.ErrPermission.Error())
}

func TestCapabilitiesFromUserWhoHoldsSome(t *testing.T) {
	needRoot(t, netRaw|kill)
	got := parseStatus(t, job{Argv: showStatus, Policy: keep("kill")}.outputFromPlainUser(t, unix.CAP_KILL, unix.CAP_NET_RAW))
	must.Eq(t, privileges{kill, kill, kill, ownPrivileges(t).Bnd, kill, true}, got)
}

func TestFileCapabilitiesAreHeldToThePolicy(t *testing.T) {
	needRoot(t, netRaw|kill|1<<unix.CAP_SETFCAP)
	cat, err := exec.LookPath("cat")
	must.NoError(t, err)
	program, err := os.ReadFile(cat)
	must.NoError(t, err)
	cat = filepath.Join(publicDir(t), "cat")
	must.NoError(t, os.WriteFile(cat, program, 0o755))
	attr, err := binary.Append(nil, binary.LittleEndian, [5]uint32{2 << 24, netRaw | kill}) // vfs_cap_data
	must.NoError(t, err)
	if err := unix.Setxattr(cat, "security.capability", attr, 0); err != nil {
		t.Skipf("needs file capabilities: %v", err)
	}
	argv := []string{cat, "/proc/self/status"}
	gained := func(p *sandbox.Policy) uint64 {
		return parseStatus(t, job{Argv: argv, Policy: p, User: nobody}.output(t)).Prm
	}
	if gained(nil) != netRaw|kill {
		t.Skip("needs a temporary directory that is not nosuid")
	}

	must.Eq(t, 0, gained(&sandbox.Policy{NoNewPrivs: true}))
	must.Eq(t, kill, gained(keep("kill")))
	both := keep("kill")
	both.NoNewPrivs = true
	must.Eq(t, kill, gained(both))
	must.Eq(t, kill, parseStatus(t, job{Argv: argv, Policy: keep("kill")}.outputFromPlainUser(t, unix.CAP_KILL, unix.CAP_NET_RAW)).Prm)
}

func TestProbeListsTheCallersCapabilities(t *testing.T) {
	support, err := sandbox.Probe()
	must.NoError(t, err)
	own := ownPrivileges(t)
	got := parseStatus(t, job{Argv: showStatus, Policy: keep(support.Capabilities...)}.output(t))
	must.Eq(t, own.Prm&own.Bnd&(1<<(unix.CAP_CHECKPOINT_RESTORE+1)-1), got.Eff)
}
