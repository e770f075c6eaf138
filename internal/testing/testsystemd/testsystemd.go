// Package testsystemd runs programs in the kinds of unit that a driver meets. It
// works only in the guests systemd and systemd-hybrid, so a test that uses it names one
// of them in a "ci:guest" line: see docs/contributing.md.
package testsystemd

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

// Require skips the test unless it runs in a guest whose PID 1 is systemd.
func Require(t testing.TB) {
	t.Helper()
	if _, err := os.Stat("/run/systemd/system"); err != nil || !testenv.InGuest() {
		t.Skip("needs a guest with systemd, which a //ci:guest line asks for: see .ci/vm -h")
	}
	testenv.Root(t)
}

// RequireHybrid is Require for a guest whose controllers are on cgroup v1.
func RequireHybrid(t testing.TB) {
	t.Helper()
	Require(t)
	if _, err := os.Stat("/sys/fs/cgroup/unified"); err != nil {
		t.Skip("needs the hybrid layout: .ci/vm -g systemd-hybrid")
	}
}

// A Place is a kind of unit to run in. The zero Place is a system service of
// root's, with no delegation.
type Place struct {
	// User runs the program as the plain user 1000.
	User bool
	// UserManager makes it a unit of that user's own manager. It implies User.
	UserManager bool
	// Shell runs the program as the child of a shell in a scope, as after a login.
	Shell bool
	// Properties are lines of a unit file, such as "Delegate=yes".
	Properties []string
}

// asUserManager makes a command of systemd's talk to the user's manager.
func asUserManager(program string) []string {
	return []string{"systemd-run", "--quiet", "--scope", "--uid=1000", "env", "XDG_RUNTIME_DIR=/run/user/1000", program, "--user"}
}

func command(t testing.TB, argv []string) *exec.Cmd {
	return exec.CommandContext(testenv.Context(t), argv[0], argv[1:]...)
}

func output(t testing.TB, argv ...string) string {
	t.Helper()
	out, err := command(t, argv).CombinedOutput()
	must.NoError(t, err, must.Sprintf("%q: %s", argv, out))
	return strings.TrimSpace(string(out))
}

// Systemctl runs systemctl, which must succeed, and returns its output.
func Systemctl(t testing.TB, args ...string) string {
	t.Helper()
	return output(t, append([]string{"systemctl"}, args...)...)
}

// UserSystemctl is Systemctl for the user's manager.
func UserSystemctl(t testing.TB, args ...string) string {
	t.Helper()
	return output(t, append(asUserManager("systemctl"), args...)...)
}

// WriteUnit installs a system unit's file until the test ends.
func WriteUnit(t testing.TB, name, text string) {
	t.Helper()
	Require(t)
	file := filepath.Join("/run/systemd/system", name)
	must.NoError(t, os.WriteFile(file, []byte(text), 0o644))
	t.Cleanup(func() { must.NoError(t, os.Remove(file)) })
}

// StartUserManager runs the user's manager until the test ends.
func StartUserManager(t testing.TB) {
	t.Helper()
	Require(t)
	Systemctl(t, "start", "user@1000.service")
	t.Cleanup(func() { Systemctl(t, "stop", "user@1000.service") })
}

// A Unit is a program that runs in a transient unit.
type Unit struct {
	Name string

	place  Place
	log    string
	client *exec.Cmd // of a scope, which runs as our child
}

// prepare returns a new unit and the command that starts it.
func (p Place) prepare(t testing.TB, argv []string, flags ...string) (*Unit, *exec.Cmd) {
	t.Helper()
	Require(t)
	u := &Unit{Name: testenv.Name() + ".service", place: p}
	u.log = filepath.Join(os.TempDir(), u.Name+".log")
	log, err := os.OpenFile(u.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0)
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, errors.Join(log.Close(), os.Remove(u.log))) })
	must.NoError(t, log.Chmod(0o666))

	run := []string{"systemd-run"}
	if p.UserManager {
		run = asUserManager("systemd-run")
	} else if p.User {
		run = append(run, "--uid=1000")
	}
	if p.Shell {
		u.Name = strings.TrimSuffix(u.Name, ".service") + ".scope"
		flags = []string{"--scope"}
		argv = append([]string{"sh", "-c", `"$@"; exit $?`, "sh"}, argv...)
	} else {
		flags = append(flags, "--property=StandardOutput=append:"+u.log)
	}
	for _, property := range p.Properties {
		flags = append(flags, "--property="+property)
	}
	cmd := command(t, slices.Concat(run, flags, []string{"--quiet", "--collect", "--unit=" + u.Name, "--"}, argv))
	cmd.Stdout, cmd.Stderr = log, log
	return u, cmd
}

// Run runs a program to its end, and returns what it printed and its exit status.
func (p Place) Run(t testing.TB, argv ...string) (out string, status int) {
	t.Helper()
	u, cmd := p.prepare(t, argv, "--wait")
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return u.Output(t), cmd.ProcessState.ExitCode()
}

// Start starts a program. Its unit is stopped when the test ends.
func (p Place) Start(t testing.TB, argv ...string) *Unit {
	t.Helper()
	u, cmd := p.prepare(t, argv)
	if p.Shell {
		must.NoError(t, cmd.Start())
		u.client = cmd
	} else if err := cmd.Run(); err != nil {
		t.Fatalf("start %s: %v: %s", u.Name, err, u.Output(t))
	}
	t.Cleanup(func() { u.Stop(t) })
	return u
}

// Output returns what the unit has printed so far, over all its restarts.
func (u *Unit) Output(t testing.TB) string {
	t.Helper()
	out, err := os.ReadFile(u.log)
	must.NoError(t, err)
	return string(out)
}

func (u *Unit) systemctl(verb string) []string {
	if u.place.UserManager {
		return append(asUserManager("systemctl"), verb, u.Name)
	}
	return []string{"systemctl", verb, u.Name}
}

// Restart restarts a service.
func (u *Unit) Restart(t testing.TB) {
	t.Helper()
	output(t, u.systemctl("restart")...)
}

// Stop stops the unit, unless it has ended.
func (u *Unit) Stop(t testing.TB) {
	t.Helper()
	const noSuchUnit = 5
	cmd := command(t, u.systemctl("stop"))
	if out, err := cmd.CombinedOutput(); err != nil && cmd.ProcessState.ExitCode() != noSuchUnit {
		t.Errorf("stop %s: %v: %s", u.Name, err, out)
	}
	if u.client != nil {
		_ = u.client.Wait() // it was killed
		u.client = nil
	}
}
