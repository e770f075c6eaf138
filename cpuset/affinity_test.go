package cpuset_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/testing/testenv"
)

func init() {
	testenv.Program("idle", func() {
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin)
	})
}

// child starts a program that lasts until the test ends, and returns its output.
func child(t *testing.T, name string, args ...string) (*exec.Cmd, *bufio.Scanner) {
	t.Helper()
	argv := testenv.Command(name, args...)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	_, err := cmd.StdinPipe()
	must.NoError(t, err)
	out, err := cmd.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd, bufio.NewScanner(out)
}

// runsOn checks the kernel's Cpus_allowed_list of every thread of a process.
func runsOn(t *testing.T, pid int, want cpuset.Set) {
	t.Helper()
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	must.NoError(t, err)
	must.SliceNotEmpty(t, files)
	for _, file := range files {
		status, err := os.ReadFile(file)
		must.NoError(t, err)
		_, rest, _ := strings.Cut(string(status), "Cpus_allowed_list:")
		list, _, _ := strings.Cut(rest, "\n")
		// The list may include CPUs that could be plugged in.
		online, err := os.ReadFile("/sys/devices/system/cpu/online")
		must.NoError(t, err)
		same(t, want, set(list).Intersection(set(string(online))))
	}
}

func TestAffinity(t *testing.T) {
	if runtime.GOOS != "linux" {
		_, err := cpuset.Affinity(0)
		must.ErrorIs(t, err, errors.ErrUnsupported)
		must.ErrorIs(t, cpuset.SetAffinity(0, set("0")), errors.ErrUnsupported)
		must.ErrorIs(t, cpuset.ResetAffinity(0), errors.ErrUnsupported)
		return
	}
	cmd, out := child(t, "idle")
	must.True(t, out.Scan())
	pid := cmd.Process.Pid
	must.NoError(t, cpuset.ResetAffinity(pid))
	all, err := cpuset.Affinity(pid)
	must.NoError(t, err)
	runsOn(t, pid, all)
	mine, err := cpuset.Affinity(0)
	must.NoError(t, err)
	must.Eq(t, runtime.NumCPU(), mine.Len())

	ids := slices.Collect(all.All())
	one := of(t, ids[len(ids)-1])
	for _, now := range []cpuset.Set{all, one} {
		must.NoError(t, cpuset.SetAffinity(pid, now))
		runsOn(t, pid, now)
		for _, absent := range []cpuset.Set{set("9000"), of(t, ids[0], 9000)} {
			err := cpuset.SetAffinity(pid, absent)
			must.ErrorIs(t, err, cpuset.ErrNotAllowed)
			must.ErrorContains(t, err, "9000")
			runsOn(t, pid, now)
		}
	}
	must.ErrorIs(t, cpuset.SetAffinity(pid, cpuset.Set{}), fs.ErrInvalid)
	must.NoError(t, cpuset.ResetAffinity(pid))
	runsOn(t, pid, all)

	_, err = cpuset.Affinity(-1)
	must.ErrorIs(t, err, fs.ErrInvalid)
	_, err = cpuset.Affinity(1 << 30)
	must.ErrorIs(t, err, syscall.ESRCH)
}
