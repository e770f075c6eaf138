package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/internal/testing/testsystemd"
)

//ci:guest systemd

// faults has, for each use of the driver that fails, the error or a part of it.
type faults map[string]string

// The program "uses" runs as a service. It puts the driver in its argument through
// a task's life for each use, and prints the faults.
func init() {
	testenv.Program("uses", func() {
		// As DelegateSubgroup= would, so that the driver is not crowded out of the unit's
		// cgroup. Where this fails the driver fails too, and says why.
		leaf := filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(read("/proc/self/cgroup"), "0::"), "corral-caller")
		if os.Mkdir(leaf, 0o755) == nil {
			_ = os.WriteFile(leaf+"/cgroup.procs", []byte("0"), 0)
		}
		ownNet, _ := os.Readlink("/proc/self/ns/net")
		found := faults{}
		_, doctor := drive("doctor")
		for use, err := range map[string]error{
			"doctor": doctor,
			"limits": live(`[ "$(cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max)" = 67108864 ]`,
				"-memory=64M", "-pids=50", "-cpu-quota=1", "-cores=1"),
			"user":  live(`[ "$(id -u)" = 65534 ]`, "-user=65534"),
			"netns": live(`net=$(readlink /proc/self/ns/net) && [ "$net" != "`+ownNet+`" ]`, "-netns"),
		} {
			if err != nil {
				found[use] = err.Error()
			}
		}
		if err := json.NewEncoder(os.Stdout).Encode(found); err != nil {
			panic(err)
		}
	})
}

func drive(args ...string) (string, error) {
	out, err := exec.Command(os.Args[1], append([]string{"-json", "-state", os.Getenv("STATE_DIRECTORY")}, args...)...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", args[0], err, out)
	}
	return string(out), err
}

// live starts a task, has a shell beside it run check, and ends and removes the task.
func live(check string, flags ...string) (err error) {
	defer func() {
		_, removal := drive("rm", "-f", "a")
		err = errors.Join(err, removal)
	}()
	for _, step := range []struct {
		args []string
		says string
	}{
		{slices.Concat([]string{"start"}, flags, []string{"a", "sleep", "600"}), `"running"`},
		{[]string{"exec", "a", "sh", "-c", check}, ""},
		{[]string{"gc"}, ""},
		{[]string{"stats", "a"}, `"sleep"`},
		{[]string{"stop", "a"}, "143"},
	} {
		if out, err := drive(step.args...); err != nil {
			return err
		} else if !strings.Contains(out, step.says) {
			return fmt.Errorf("%s does not say %s: %s", step.args[0], step.says, out)
		}
	}
	return nil
}

// writeService installs a service with a state directory, and returns its name.
// Only in a file do repeated settings add up as they would for a user.
func writeService(t *testing.T, settings []string, argv ...string) (unit, state string) {
	name := testenv.Name()
	unit, state = name+".service", "/var/lib/"+name
	for i, word := range argv {
		argv[i] = strconv.Quote(word)
	}
	// A failed unit that stayed loaded would keep its controllers on for the later tests' units.
	head := []string{"[Unit]", "CollectMode=inactive-or-failed", "[Service]"}
	testsystemd.WriteUnit(t, unit, strings.Join(slices.Concat(head, settings, []string{
		"StateDirectory=", "StateDirectory=" + name, "StateDirectoryMode=0700",
		"StandardOutput=file:" + state + ".log", "Restart=no", "ExecStart=" + strings.Join(argv, " "),
	}), "\n"))
	must.NoError(t, os.MkdirAll("/var/lib", 0o755))
	t.Cleanup(func() {
		testsystemd.Systemctl(t, "stop", unit)
		must.NoError(t, errors.Join(os.RemoveAll(state), os.RemoveAll("/var/lib/private/"+name), os.Remove(state+".log")))
	})
	return unit, state
}

// mustFailAs runs every use in a service, and checks which fail and what they say.
func mustFailAs(t *testing.T, settings []string, want faults) {
	t.Helper()
	unit, state := writeService(t, settings, testenv.Command("uses", testenv.Binary(t, examples+"driver"))...)
	testsystemd.Systemctl(t, "start", "--wait", unit)
	got := decode[faults](t, read(state+".log"))
	must.Eq(t, slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(got)), must.Sprint(got))
	for use, text := range want {
		must.StrContains(t, got[use], text)
	}
}

func TestSystemdHardeningSettings(t *testing.T) {
	testsystemd.Require(t)
	both := func(setting string) faults { return faults{"user": setting, "netns": setting} }
	for _, c := range []struct {
		settings string
		want     faults
	}{
		{"PrivateNetwork=yes\nPrivateMounts=yes\nIPAddressDeny=any\nDevicePolicy=closed\nRemoveIPC=yes", nil},
		{"ProtectSystem=strict", faults{"netns": "ProtectSystem="}},
		{"ProtectControlGroups=yes", faults{"limits": "ProtectControlGroups="}},
		{"ProcSubset=pid", faults{"doctor": "ProcSubset=", "limits": "ProcSubset=", "user": "ProcSubset=", "netns": "ProcSubset="}},
		{"RestrictNamespaces=yes", faults{"netns": "RestrictNamespaces="}},
		{"RestrictAddressFamilies=AF_UNIX", faults{"netns": "RestrictAddressFamilies="}},
		{"RestrictAddressFamilies=none", faults{"netns": "RestrictAddressFamilies="}},
		{"PrivateUsers=yes", both("PrivateUsers=")},
		{"CapabilityBoundingSet=", both("CapabilityBoundingSet=")},
		{"User=1000\nProtectProc=invisible", both("User=")},
		{"DynamicUser=yes", both("DynamicUser=")},
		{"SystemCallFilter=@system-service @mount", nil},
		{"SystemCallFilter=@system-service\nSystemCallErrorNumber=EPERM", faults{"netns": "SystemCallFilter="}},
		{"SystemCallFilter=~@privileged @resources", faults{"user": "SystemCallFilter="}},
		{"SystemCallFilter=@system-service", faults{"netns": "SystemCallFilter="}},
	} {
		t.Run(strings.ReplaceAll(c.settings, "\n", ","), func(t *testing.T) {
			mustFailAs(t, []string{"Delegate=yes", c.settings}, c.want)
		})
	}
}

func TestSystemdHardenedUnit(t *testing.T) {
	testsystemd.Require(t)
	const page = "../../docs/systemd.md"
	hardened := slices.Concat(testsystemd.DocumentedUnit(t, page, "The unit file"), testsystemd.DocumentedUnit(t, page, "A hardened unit"))
	withNetNS := slices.Concat(hardened, testsystemd.DocumentedUnit(t, page, "With network namespaces"))

	t.Run("as it is", func(t *testing.T) { mustFailAs(t, hardened, faults{"netns": "CapabilityBoundingSet="}) })
	t.Run("with namespaces", func(t *testing.T) { mustFailAs(t, withNetNS, nil) })
	t.Run("seen from outside", func(t *testing.T) {
		in := install(t, nil)
		unit, state := writeService(t, withNetNS,
			in.binary, "-json", "-state", "${STATE_DIRECTORY}", "start", "-wait", "-netns", "-user=65534", "-memory=64M", "a", "sleep", "600")
		in.dir = state
		testsystemd.Systemctl(t, "start", unit)
		testenv.Eventually(t, "the driver to report", func() bool { return strings.HasSuffix(read(state+".log"), "}") })
		s := decode[Status](t, read(state+".log"))
		must.StrContains(t, procFile(s.PID, "cgroup"), unit)

		// The page warns of both: the task inherits the hardening, and only the service sees the name.
		must.Eq(t, "2", procStatus(s.PID, "Seccomp"))
		name := in.storeID() + "-a"
		must.StrContains(t, procFile(s.PID, "mountinfo"), "/run/netns/"+name)
		must.StrNotContains(t, read("/proc/self/mountinfo"), name)

		testsystemd.Systemctl(t, "stop", unit)
		must.False(t, alive(s.PID))
		in.ok("rm", "-f", "a")
		must.FileNotExists(t, "/run/netns/"+name)
	})
}
