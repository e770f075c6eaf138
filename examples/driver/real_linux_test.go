package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

const examples = "github.com/corral/corral/examples/"

// An installation is the real binary, with a state directory of its own.
type installation struct {
	t           *testing.T
	ctx         context.Context
	binary, dir string
	user        *syscall.Credential // nil for the test's own
}

func install(t *testing.T, user *syscall.Credential) *installation {
	// The leak check knows the name, which the cgroups and namespaces take on.
	dir := filepath.Join(os.TempDir(), testenv.Name())
	binary := testenv.Binary(t, examples+"driver")
	in := &installation{t, testenv.Context(t), binary, dir, user}
	t.Cleanup(func() {
		tasks, _ := os.ReadDir(dir + "/tasks")
		for _, task := range tasks {
			in.ok("rm", "-f", task.Name())
		}
		must.NoError(t, os.RemoveAll(dir))
	})
	return in
}

// storeID returns the name of the parent cgroup, with which those of the namespaces begin.
func (in *installation) storeID() string {
	marks, err := filepath.Glob(in.dir + "/*.driver")
	must.NoError(in.t, err)
	must.Len(in.t, 1, marks)
	return strings.TrimSuffix(filepath.Base(marks[0]), ".driver")
}

func (in *installation) argv(args ...string) []string {
	return append([]string{in.binary, "-state", in.dir, "-json"}, args...)
}

func (in *installation) run(args ...string) (stdout, stderr string, status int) {
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(in.ctx, in.binary, in.argv(args...)[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", &out, &errs
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: in.user}
	if err := cmd.Run(); cmd.ProcessState == nil {
		in.t.Fatal(err)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

func (in *installation) ok(args ...string) string {
	in.t.Helper()
	stdout, stderr, status := in.run(args...)
	must.Zero(in.t, status, must.Sprintf("%q: %s", args, stderr))
	return stdout
}

func read(path ...string) string {
	data, _ := os.ReadFile(filepath.Join(path...)) // "" is never what a test wants
	return strings.TrimSpace(string(data))
}

func procFile(pid int, name string) string { return read("/proc", strconv.Itoa(pid), name) }

// procStatus returns the first word of a line of /proc/PID/status.
func procStatus(pid int, key string) string {
	_, rest, _ := strings.Cut(procFile(pid, "status"), "\n"+key+":")
	word, _, _ := strings.Cut(strings.TrimSpace(rest), "\n")
	word, _, _ = strings.Cut(word, " ")
	return word
}

func parentOf(pid int) int {
	parent, _ := strconv.Atoi(procStatus(pid, "PPid"))
	return parent
}

func alive(pid int) bool {
	state := procStatus(pid, "State")
	return state != "" && state != "Z" && state != "X"
}

func TestRealOOM(t *testing.T) {
	testenv.Root(t)
	testcg.Group(t, cgroupslib.Limits{MemoryMax: cgroupslib.Max(8 << 20), SwapMax: cgroupslib.Max(0)})
	in := install(t, nil)
	// The shell tries to keep 64 MiB, once it has been told to.
	hog := `trap 's=0123456789abcdef; while [ ${#s} -lt 67108864 ]; do s=$s$s; done; exit' USR1; echo ready; sleep 600 & wait`
	s := decode[Status](t, in.ok("start", "-memory=8M", "-user=1000", "hog", "sh", "-c", hog))
	must.StrContains(t, procFile(s.PID, "cgroup"), "/task-hog")
	must.StrHasPrefix(t, "1000\t1000\t", procStatus(s.PID, "Uid"))

	supervisor := parentOf(s.PID)
	must.StrContains(t, procFile(supervisor, "cgroup"), "/supervisors")
	kib, err := strconv.Atoi(procStatus(supervisor, "RssAnon"))
	must.NoError(t, err)
	t.Logf("the supervisor has %d KiB of private memory", kib)
	// Where the linker puts the variables decides whether they get a transparent huge page.
	_, huge, _ := strings.Cut(procFile(supervisor, "smaps_rollup"), "AnonHugePages:")
	if strings.HasPrefix(strings.TrimSpace(huge), "2048 kB") {
		kib -= 2048
	}
	must.Less(t, 2<<10, kib)

	testenv.Eventually(t, "the trap", func() bool { return read(in.dir, "tasks/hog/stdout") == "ready" })
	in.ok("signal", "hog", "USR1")
	out, _, status := in.run("wait", "hog")
	must.Eq(t, 137, status)
	must.True(t, decode[procs.Exit](t, out).OOMKilled)

	if !testenv.InGuest() { // how so small a limit fails depends on the kernel
		_, stderr, _ := in.run("start", "-memory=64", "unitless", "true")
		must.StrContains(t, stderr, "the memory limit of 0 bytes")
	}
}

func TestPlainUser(t *testing.T) {
	var user *syscall.Credential
	if os.Geteuid() == 0 {
		user = &syscall.Credential{Uid: 1000, Gid: 1000}
	}
	in := install(t, user)
	_, stderr, status := in.run("start", "-netns", "a", "true")
	must.Eq(t, failed, status)
	must.StrContains(t, stderr, "-best-effort")

	s := decode[Status](t, in.ok("start", "-best-effort", "-netns", "a", "sh", "-c", "(setsid sleep 600 & echo $!); exec sleep 600"))
	must.Len(t, 1, s.Skipped)
	var daemon int
	testenv.Eventually(t, "the daemon", func() bool {
		daemon, _ = strconv.Atoi(read(in.dir, "tasks/a/stdout"))
		return daemon != 0
	})
	in.ok("gc")
	must.True(t, alive(daemon))
	must.Eq(t, syscall.SIGTERM, decode[procs.Exit](t, in.ok("stop", "a")).Signal)
	must.False(t, alive(daemon))
}
