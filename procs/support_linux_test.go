package procs_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

const (
	// forever is a grace period that outlasts the test's deadline.
	forever = 24 * time.Hour

	// idle keeps a shell alive, and lets its traps run at once.
	idle = "sleep 600 & while :; do wait; done"

	// hog is killed by any memory limit.
	hog = "tail /dev/zero"
)

// rounds is testenv.Rounds with a still smaller count for an emulated guest.
func rounds(guest, quick, full int) int {
	if testenv.InGuest() {
		quick = guest
	}
	return testenv.Rounds(quick, full)
}

func sh(script string) []string { return []string{"sh", "-c", script} }

func sleeper() []string { return []string{"sleep", "600"} }

// start starts a task that is killed when the test ends.
func start(t testing.TB, spec procs.Spec) *procs.Task {
	t.Helper()
	task, err := procs.Start(testenv.Context(t), spec)
	return keep(t, task, err)
}

func keep(t testing.TB, task *procs.Task, err error) *procs.Task {
	t.Helper()
	must.NoError(t, err)
	ctx := testenv.Context(t)
	t.Cleanup(func() {
		if _, err := task.Stop(ctx, syscall.SIGKILL, 0); err != nil {
			must.ErrorIs(t, err, os.ErrClosed)
		}
		must.NoError(t, task.Close())
	})
	return task
}

// attach gets a task back from the JSON of its handle.
func attach(t testing.TB, h procs.Handle) *procs.Task {
	t.Helper()
	task, err := procs.Attach(testenv.Context(t), edit(t, h, nil))
	return keep(t, task, err)
}

// edit passes a handle through JSON, and through change if that is not nil.
func edit(t testing.TB, h procs.Handle, change func(fields map[string]any)) (edited procs.Handle) {
	t.Helper()
	data, err := json.Marshal(h)
	must.NoError(t, err)
	if change != nil {
		var fields map[string]any
		must.NoError(t, json.Unmarshal(data, &fields))
		change(fields)
		data, err = json.Marshal(fields)
		must.NoError(t, err)
	}
	must.NoError(t, json.Unmarshal(data, &edited))
	return edited
}

func wait(t testing.TB, task *procs.Task) procs.Exit {
	t.Helper()
	exit, err := task.Wait(testenv.Context(t))
	must.NoError(t, err)
	return exit
}

// stop fails the test if Stop has to wait for its context to end.
func stop(t testing.TB, task *procs.Task, grace time.Duration, opts ...procs.StopOption) procs.Exit {
	t.Helper()
	ctx := testenv.Context(t)
	exit, err := task.Stop(ctx, syscall.SIGTERM, grace, opts...)
	must.NoError(t, err)
	must.NoError(t, ctx.Err())
	return exit
}

// A logFile is a file that takes a task's output.
type logFile struct{ *os.File }

func newLog(t testing.TB) logFile {
	t.Helper()
	f, err := procs.OpenLog(filepath.Join(t.TempDir(), "log"))
	must.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	return logFile{f}
}

func (l logFile) String() string {
	data, _ := os.ReadFile(l.Name())
	return string(data)
}

// await returns the output once it holds text count times.
func await(t testing.TB, out fmt.Stringer, text string, count int) string {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("%d times %q", count, text), func() bool { return strings.Count(out.String(), text) >= count })
	return out.String()
}

// startLogged starts a task, and waits until it has said "ready" count times.
func startLogged(t testing.TB, spec procs.Spec, count int) (*procs.Task, logFile) {
	t.Helper()
	out := newLog(t)
	spec.Stdout, spec.Stderr = out.File, out.File
	task := start(t, spec)
	await(t, out, "ready", count)
	return task, out
}

// run returns the output of a task that must succeed.
func run(t testing.TB, spec procs.Spec) string {
	t.Helper()
	task, out := startLogged(t, spec, 0)
	must.Eq(t, 0, wait(t, task).Code, must.Sprint(out))
	return strings.TrimSpace(out.String())
}

// buffer is a bytes.Buffer that can be read while a task writes.
type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

func stateDir(t testing.TB) string { return filepath.Join(t.TempDir(), "state") }

// viaHelper, as Spec.Helper, has the test binary be the helper even where none is needed.
const viaHelper = "/proc/self/exe"

// helpersRun counts the helpers and supervisors that f starts, by the times that the
// test binary is opened.
func helpersRun(t testing.TB, f func()) int {
	t.Helper()
	self, err := os.Executable()
	must.NoError(t, err)
	return testenv.CountOpens(t, self, f)
}

// eachPath runs f with a spec for each way in which a program gets started.
func eachPath(t *testing.T, f func(*testing.T, procs.Spec)) {
	t.Run("direct", func(t *testing.T) { f(t, procs.Spec{}) })
	t.Run("helper", func(t *testing.T) { f(t, procs.Spec{Helper: viaHelper}) })
	t.Run("supervised", func(t *testing.T) { f(t, procs.Spec{StateDir: stateDir(t)}) })
}

// eachCgroup runs f with a cgroup of the host's kind, and on a hybrid host also
// with one of the bare v2 tree.
func eachCgroup(t *testing.T, f func(*testing.T, *cgroupslib.Group)) {
	t.Run("cgroup", func(t *testing.T) { f(t, testcg.Group(t, cgroupslib.Limits{})) })
	if host, err := cgroupslib.Detect(); err == nil && host.Mode() == cgroupslib.Hybrid {
		t.Run("unified", func(t *testing.T) { f(t, unifiedGroup(t)) })
	}
}

func unifiedParent(t testing.TB) *cgroupslib.Group {
	if testcg.Host(t).Mode() == cgroupslib.V1 {
		t.Skip("needs a v2 tree")
	}
	return testcg.ParentOn(t, testcg.Unified(t))
}

func unifiedGroup(t testing.TB) *cgroupslib.Group {
	return testcg.Child(t, unifiedParent(t), "task", cgroupslib.Limits{})
}

// eachContainment runs f with a spec for each guarantee.
func eachContainment(t *testing.T, f func(*testing.T, procs.Spec)) {
	t.Run("tree", func(t *testing.T) { f(t, procs.Spec{}) })
	t.Run("supervised", func(t *testing.T) { f(t, procs.Spec{StateDir: stateDir(t)}) })
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) { f(t, procs.Spec{Cgroup: g}) })
}

func smallGroup(t testing.TB) *cgroupslib.Group {
	return testcg.Group(t, cgroupslib.Limits{MemoryMax: cgroupslib.Max(8 << 20), SwapMax: cgroupslib.Max(0)})
}

func members(t testing.TB, g *cgroupslib.Group) []int {
	t.Helper()
	pids, err := g.Procs()
	must.NoError(t, err)
	return pids
}

func find(t testing.TB, pid int) procs.Process {
	t.Helper()
	p, err := procs.Find(pid)
	must.NoError(t, err)
	return p
}

func stat(t testing.TB, pid int) proc.Stat {
	t.Helper()
	s, err := proc.ReadStat(pid)
	must.NoError(t, err)
	return s
}

func running(p procs.Process) bool {
	s, err := proc.ReadStat(p.PID)
	return err == nil && s.Start == p.StartTicks && s.Alive()
}

// announced finds the processes that said "ready PID". They are killed when the
// test ends, in case the code under test loses one.
func announced(t testing.TB, out fmt.Stringer) (list []procs.Process) {
	t.Helper()
	ctx := testenv.Context(t)
	for line := range strings.Lines(out.String()) {
		if text, ok := strings.CutPrefix(strings.TrimSpace(line), "ready "); ok {
			pid, err := strconv.Atoi(text)
			must.NoError(t, err)
			p := find(t, pid)
			t.Cleanup(func() { must.NoError(t, procs.KillTree(ctx, p)) })
			list = append(list, p)
		}
	}
	must.SliceNotEmpty(t, list)
	return list
}

func mustBeDead(t testing.TB, list ...procs.Process) {
	t.Helper()
	for _, p := range list {
		// A process leaves its cgroup a moment before it shows as a zombie.
		// So do its threads, one by one.
		if s, _ := proc.ReadStat(p.PID); s.Exiting() {
			testenv.Eventually(t, "its last thread to end", func() bool { return !running(p) })
		}
		must.False(t, running(p), must.Sprintf("process %d survived", p.PID))
	}
}

// bystander is a process that nothing under test may touch.
func bystander(t testing.TB) procs.Process {
	t.Helper()
	cmd := exec.Command("sleep", "600")
	must.NoError(t, cmd.Start())
	t.Cleanup(func() {
		must.NoError(t, cmd.Process.Signal(unix.SIGUSR2))
		must.EqError(t, cmd.Wait(), "signal: user defined signal 2")
	})
	return find(t, cmd.Process.Pid)
}

// holdings describes the caller's descriptors and children, zombies included.
func holdings() string {
	fds, err := proc.Descriptors()
	check(err)
	children, err := proc.Descendants(os.Getpid())
	check(err)
	return fmt.Sprintf("%d descriptors, %d descendants", len(fds), len(children))
}

// check is for programs, whose test sees the panic in their output.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

// inProcess runs a program that checks something that would upset other tests,
// and returns its output.
func inProcess(t testing.TB, name string, args ...string) string {
	t.Helper()
	argv := testenv.Command(name, args...)
	out, err := exec.CommandContext(testenv.Context(t), argv[0], argv[1:]...).CombinedOutput()
	must.NoError(t, err, must.Sprint(string(out)))
	return strings.TrimSpace(string(out))
}

// newNetNS returns the path and the name of a namespace that lasts for the test.
func newNetNS(t testing.TB) (path, name string) {
	t.Helper()
	testenv.Root(t)
	cmd := exec.Command("sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	if err := cmd.Start(); err != nil {
		t.Skipf("cannot make a network namespace: %v", err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	path = fmt.Sprintf("/proc/%d/ns/net", cmd.Process.Pid)
	name, err := os.Readlink(path)
	must.NoError(t, err)
	return path, name
}

// copyFile copies an executable. No fork may inherit it while it is open for
// writing, or running it would fail with ETXTBSY, so a child does the writing.
func copyFile(t testing.TB, from, to string) string {
	t.Helper()
	out, err := exec.Command("cp", from, to).CombinedOutput()
	must.NoError(t, err, must.Sprint(string(out)))
	return to
}

// publicDir is a directory that any user can enter.
func publicDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "corral-procs-")
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, os.RemoveAll(dir)) })
	must.NoError(t, os.Chmod(dir, 0o755))
	return dir
}

func init() {
	// The main goroutine keeps the main thread, which one program ends, and
	// which the runtime would keep alive where a test wants a thread to end.
	runtime.LockOSThread()
}
