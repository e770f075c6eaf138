package reaper_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/children"
	"github.com/corral/corral/procs/reaper"
)

// scenarios hold for a subreaper and for PID 1 alike. Each runs with a Reaper.
var scenarios = []struct {
	name string
	run  func(testing.TB)
}{
	{"orphans", reapsOrphans},
	{"foreign zombie", reapsPastForeignZombie},
	{"exec", leavesCommandsTheirStatus},
	{"procs", leavesTasksTheirStatus},
}

func startReaper(t testing.TB) *reaper.Reaper {
	r, err := reaper.Start()
	must.NoError(t, err)
	return r
}

func TestSubreaper(t *testing.T) {
	defer startReaper(t).Close()
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) { s.run(t) })
	}
}

// programTB lets a scenario run in a process that has no testing.T.
type programTB struct{ testing.TB }

func (programTB) Helper()        {}
func (programTB) Cleanup(func()) {}
func (programTB) Fatalf(format string, args ...any) {
	fmt.Printf(format, args...)
	os.Exit(1)
}

func init() {
	testenv.Program("init", func() {
		t := programTB{}
		must.Eq(t, 1, os.Getpid())
		if os.Args[1] == "own" {
			must.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
			if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
				os.Exit(cannotMount)
			} else {
				must.NoError(t, err)
			}
		}
		r := startReaper(t)
		for _, s := range scenarios {
			fmt.Println(s.name)
			s.run(t)
		}
		must.NoError(t, r.Close())
	})
}

const cannotMount = 77

func TestPID1(t *testing.T) {
	for _, proc := range []string{"own", "outer"} {
		t.Run(proc+" proc", func(t *testing.T) {
			t.Parallel()
			argv := testenv.Command("init", proc)
			cmd := exec.CommandContext(testenv.Context(t), argv[0], argv[1:]...)
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS}
			if os.Geteuid() != 0 {
				cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
				cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
				cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
			}
			var out bytes.Buffer
			cmd.Stdout, cmd.Stderr = &out, &out
			if err := cmd.Start(); err != nil {
				t.Skipf("needs a PID namespace: %v", err)
			}
			err := cmd.Wait()
			if cmd.ProcessState.ExitCode() == cannotMount {
				t.Skip("needs to mount a /proc")
			}
			must.NoError(t, err, must.Sprint(&out))
		})
	}
}

// orphans makes n orphans, which exit when end is called.
func orphans(t testing.TB, n int) (pids []int, end func()) {
	r, w, err := os.Pipe()
	must.NoError(t, err)
	defer r.Close()
	var out bytes.Buffer
	cmd := exec.Command("sh", "-c", strings.Repeat("(exec >&-; read x <&3) & echo $!\n", n))
	cmd.Stdout, cmd.ExtraFiles = &out, []*os.File{r}
	must.NoError(t, reaper.Run(cmd))
	for field := range strings.FieldsSeq(out.String()) {
		pid, err := strconv.Atoi(field)
		must.NoError(t, err)
		must.True(t, isChild(pid))
		pids = append(pids, pid)
	}
	must.Len(t, n, pids)
	return pids, func() { must.NoError(t, w.Close()) }
}

func isChild(pid int) bool {
	return unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT|unix.WNOHANG, nil) == nil
}

func isZombie(pid int) bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT|unix.WNOHANG, nil) == nil && info.Signo != 0
}

func awaitZombies(t testing.TB, pids ...int) {
	for _, pid := range pids {
		testenv.Eventually(t, "a zombie", func() bool { return isZombie(pid) })
	}
}

func awaitReaped(t testing.TB, pids ...int) {
	for _, pid := range pids {
		testenv.Eventually(t, "an orphan to be reaped", func() bool { return !isChild(pid) })
	}
}

func exitCode(err error) any {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return err
}

// foreignZombie leaves a zombie at the head of the kernel's queue until collect
// is called.
func foreignZombie(t testing.TB) (collect func()) {
	cmd := exec.Command("sh", "-c", "exit 7")
	wait, err := reaper.StartCommand(cmd)
	must.NoError(t, err)
	awaitZombies(t, cmd.Process.Pid)
	return func() {
		must.Eq(t, 7, exitCode(wait()))
		must.Eq(t, 7, exitCode(wait()))
	}
}

func reapsOrphans(t testing.TB) {
	pids, end := orphans(t, 5)
	end()
	awaitReaped(t, pids...)
}

func reapsPastForeignZombie(t testing.TB) {
	// The kernel offers a thread its own children first, and gives orphans to
	// the main thread. Only a zombie of the main thread, older than the orphans,
	// is ahead of them from every thread: an orphan that somebody claims.
	claimed, endClaimed := orphans(t, 1)
	children.Claim(claimed[0])
	endClaimed()
	awaitZombies(t, claimed...)
	collect := foreignZombie(t)

	pids, end := orphans(t, 35) // more than one batch
	end()
	awaitReaped(t, pids...)

	must.True(t, isZombie(claimed[0]))
	collect()
	children.Release(claimed[0])
	awaitReaped(t, claimed...)
}

// commands is how many commands a scenario starts at once.
func commands() int {
	switch {
	case testenv.InGuest():
		return testenv.Rounds(10, 1000)
	case os.Getpid() == 1:
		return testenv.Rounds(100, 1000)
	}
	return 1000
}

// concurrently checks that n concurrent calls of run all give 7, while orphans
// keep the reaper busy.
func concurrently(t testing.TB, n int, run func() any) {
	pids, end := orphans(t, 5)
	codes := make(chan any)
	for range n {
		go func() { codes <- run() }()
	}
	end()
	counts := map[string]int{}
	for range n {
		counts[fmt.Sprint(<-codes)]++
	}
	must.Eq(t, map[string]int{"7": n}, counts)
	awaitReaped(t, pids...)
}

func leavesCommandsTheirStatus(t testing.TB) {
	concurrently(t, commands(), func() any {
		return exitCode(reaper.Run(exec.Command("sh", "-c", "exit 7")))
	})
}

func leavesTasksTheirStatus(t testing.TB) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return // package procs needs a /proc of its own PID namespace
	}
	ctx := testenv.Context(t)
	dir, err := os.MkdirTemp("", "reaper")
	must.NoError(t, err)
	defer func() { must.NoError(t, os.RemoveAll(dir)) }()

	var started atomic.Int32
	concurrently(t, max(3, commands()/10), func() any {
		spec := procs.Spec{Argv: []string{"sh", "-c", "exit 7"}}
		switch n := started.Add(1); n % 10 {
		case 1: // through the helper
			spec.Rlimits = []procs.Rlimit{{Resource: "core"}}
		case 2:
			spec.StateDir = filepath.Join(dir, fmt.Sprint(n))
			defer procs.Destroy(ctx, spec.StateDir) //nolint:errcheck // the directory goes anyway
		}
		task, err := procs.Start(ctx, spec)
		if err != nil {
			return err
		}
		defer task.Close()
		exit, err := task.Wait(ctx)
		if err != nil {
			return err
		}
		return exit.Code
	})
}

// The task of a dead supervisor becomes the subreaper's child.
func TestTaskKeepsItsStatusWhenItsSupervisorDies(t *testing.T) {
	defer startReaper(t).Close()
	ctx := testenv.Context(t)
	r, w, err := os.Pipe()
	must.NoError(t, err)
	defer r.Close()
	task, err := procs.Start(ctx, procs.Spec{Argv: []string{"sh", "-c", "read x; exit 7"}, Stdin: r, StateDir: filepath.Join(t.TempDir(), "task")})
	must.NoError(t, err)
	defer task.Close()
	list, err := task.Processes()
	must.NoError(t, err)
	must.True(t, isChild(list[0].Parent))
	must.NoError(t, unix.Kill(list[0].Parent, unix.SIGKILL))
	testenv.Eventually(t, "the task to be inherited", func() bool { return isChild(task.PID()) })

	must.NoError(t, w.Close())
	exit, err := task.Wait(ctx)
	must.NoError(t, err)
	must.Eq(t, 7, exit.Code)
	awaitReaped(t, task.PID())
}

func TestHold(t *testing.T) {
	defer startReaper(t).Close()
	pids, end := orphans(t, 1)
	err := reaper.Hold(func() error {
		cmd := exec.Command("sh", "-c", "exit 7")
		must.NoError(t, cmd.Start())
		end()
		awaitZombies(t, cmd.Process.Pid, pids[0])
		time.Sleep(100 * time.Millisecond) // time for the reaper to do wrong
		foreignZombie(t)()                 // starts go on
		return cmd.Wait()
	})
	must.Eq(t, 7, exitCode(err))
	awaitReaped(t, pids...)
}

func TestForeignZombieCostsNothing(t *testing.T) {
	defer startReaper(t).Close()
	defer foreignZombie(t)()

	cpu := func() time.Duration {
		var now unix.Timespec
		must.NoError(t, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
		return time.Duration(now.Nano())
	}
	testenv.Eventually(t, "100 ms without work", func() bool {
		before := cpu()
		time.Sleep(100 * time.Millisecond)
		return cpu()-before < 5*time.Millisecond
	})
}

func isSubreaper(t testing.TB) bool {
	var on int32
	_, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&on)), 0)
	must.Zero(t, errno)
	return on != 0
}

func TestCloseRestoresTheRole(t *testing.T) {
	r := startReaper(t)
	must.True(t, isSubreaper(t))
	must.NoError(t, reaper.Hold(r.Close))
	must.False(t, isSubreaper(t))
}

func TestEarlierZombiesAreReaped(t *testing.T) {
	must.NoError(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	defer func() { must.NoError(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)) }()
	pids, end := orphans(t, 3)
	end()
	awaitZombies(t, pids...)

	must.NoError(t, startReaper(t).Close())
	for _, pid := range pids {
		must.False(t, isChild(pid))
	}
	must.True(t, isSubreaper(t))
}

func TestReapsWithOneDescriptorFree(t *testing.T) {
	defer startReaper(t).Close()
	claimed, endClaimed := orphans(t, 1) // which hides the rest, so that they are searched for
	children.Claim(claimed[0])
	endClaimed()
	awaitZombies(t, claimed...)
	pids, end := orphans(t, 5)

	lift := shortage.LimitDescriptors(t, 0)
	must.NoError(t, reaper.Hold(func() error {
		end() // which frees one
		awaitZombies(t, pids...)
		return nil
	}))
	awaitReaped(t, pids...)
	lift()
	children.Release(claimed[0])
	awaitReaped(t, claimed...)
}
