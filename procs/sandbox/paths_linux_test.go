package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs/sandbox"
)

// operations are tried, in order, on directories that makeTree fills.
var operations = []struct {
	name string
	do   func(dir string) error
}{
	{"read", func(d string) error { _, err := os.ReadFile(d + "/file"); return err }},
	{"list", func(d string) error { _, err := os.ReadDir(d); return err }},
	{"escape", func(d string) error { _, err := os.ReadFile(d + "/link"); return err }},
	{"execute", func(d string) error {
		// The file is no program, which the kernel finds once it may run it.
		if err := unix.Exec(d+"/file", []string{"file"}, nil); !errors.Is(err, unix.ENOEXEC) {
			return err
		}
		return nil
	}},
	{"write", func(d string) error { return os.WriteFile(d+"/file", nil, 0) }},
	{"truncate", func(d string) error { return os.Truncate(d+"/file", 0) }},
	{"create", func(d string) error { return os.WriteFile(d+"/new", nil, 0o600) }},
	{"mkdir", func(d string) error { return os.Mkdir(d+"/dir", 0o700) }},
	{"symlink", func(d string) error { return os.Symlink("file", d+"/symlink") }},
	{"mkfifo", func(d string) error { return unix.Mkfifo(d+"/fifo", 0o600) }},
	{"mknod", func(d string) error { return unix.Mknod(d+"/null", unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))) }},
	{"move", func(d string) error { return unix.Rename(d+"/new", d+"/dir/new") }},
	{"remove", func(d string) error { return os.Remove(d + "/file") }},
}

var areas = []string{"read", "write", "execute", "single", "unlisted"}

func init() {
	testenv.Program("try", func() {
		for _, area := range areas {
			fmt.Print(area, ":")
			for _, op := range operations {
				if op.do(filepath.Join(os.Args[1], area)) == nil {
					fmt.Print(" ", op.name)
				}
			}
			fmt.Println()
		}
	})
}

// makeTree makes the areas, in which ordinary permissions forbid nothing.
func makeTree(t *testing.T) string {
	root := publicDir(t)
	must.NoError(t, os.WriteFile(root+"/secret", nil, 0o644))
	for _, area := range areas {
		dir := filepath.Join(root, area)
		must.NoError(t, errors.Join(
			os.Mkdir(dir, 0), os.Chmod(dir, 0o777),
			os.WriteFile(dir+"/file", []byte("text"), 0), os.Chmod(dir+"/file", 0o777),
			os.Symlink("../secret", dir+"/link"),
		))
	}
	return root
}

func needLandlock(t *testing.T) sandbox.Support {
	support, err := sandbox.Probe()
	must.NoError(t, err)
	if support.Landlock == 0 {
		release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
		must.False(t, testenv.InGuest() && !strings.HasPrefix(string(release), "5.10."), must.Sprint("every later guest has Landlock"))
		t.Skip("needs Landlock")
	}
	return support
}

// runnable lists what the test binary and the shell's commands need to run.
func runnable() []string {
	paths := []string{"/proc/self/exe"}
	for _, dir := range []string{"/bin", "/lib", "/lib64", "/usr"} {
		if _, err := os.Stat(dir); err == nil {
			paths = append(paths, dir)
		}
	}
	return paths
}

func TestPaths(t *testing.T) {
	support := needLandlock(t)
	hole, move := "", " move"
	if !support.Truncate {
		hole = " truncate"
	}
	if support.Landlock < 2 {
		move = ""
	}
	want := strings.Join([]string{
		"read: read list" + hole,
		"write: read list write truncate create mkdir symlink mkfifo" + move + " remove",
		"execute: read list execute" + hole,
		"single: read write truncate",
		"unlisted:" + hole,
	}, "\n") + "\n"

	confined := func(t *testing.T) job {
		root := makeTree(t)
		return job{Argv: ownProgram("try", root), Policy: &sandbox.Policy{Paths: &sandbox.Paths{
			Read:             []string{root + "/read"},
			Write:            []string{root + "/write", root + "/single/file"},
			Execute:          append(runnable(), root+"/execute"),
			TolerateTruncate: true,
		}}}
	}
	t.Run("caller", func(t *testing.T) { must.Eq(t, want, confined(t).output(t)) })
	t.Run("plain caller", func(t *testing.T) { must.Eq(t, want, confined(t).outputFromPlainUser(t)) })
	t.Run("another user", func(t *testing.T) {
		needRoot(t, 1<<unix.CAP_DAC_OVERRIDE)
		j := confined(t)
		j.User, j.Policy.Capabilities = nobody, keep("dac_override").Capabilities
		must.Eq(t, want, j.output(t))
	})
	t.Run("no sandbox", func(t *testing.T) {
		got := strings.ReplaceAll(job{Argv: ownProgram("try", makeTree(t))}.output(t), " mknod", "")
		must.StrContains(t, got, "unlisted: read list escape execute write truncate create mkdir symlink mkfifo move remove\n")
	})
}

func TestOutputMayBeListedWhenItIsAPipe(t *testing.T) {
	needLandlock(t)
	paths := &sandbox.Paths{Execute: runnable(), Write: []string{"/proc/self/fd/1"}, TolerateTruncate: true}
	j := job{Argv: []string{"sh", "-c", "echo hello >/proc/self/fd/1"}, Policy: &sandbox.Policy{Paths: paths}}
	must.Eq(t, "hello\n", j.output(t))
}

func TestUnlistedProgramDoesNotStart(t *testing.T) {
	needLandlock(t)
	_, err := job{Argv: showStatus, Policy: &sandbox.Policy{Paths: &sandbox.Paths{TolerateTruncate: true}}}.run(testenv.Context(t))
	must.ErrorIs(t, err, fs.ErrPermission)
}

func TestMissingPathIsRefused(t *testing.T) {
	needLandlock(t)
	missing := filepath.Join(t.TempDir(), "missing")
	paths := &sandbox.Paths{Execute: []string{"/"}, Write: []string{missing}, TolerateTruncate: true}
	_, err := job{Argv: showStatus, Policy: &sandbox.Policy{Paths: paths}}.run(testenv.Context(t))
	must.ErrorIs(t, err, fs.ErrNotExist)
	must.ErrorContains(t, err, missing)
}

func TestTruncationMustBeStoppedOrTolerated(t *testing.T) {
	support := needLandlock(t)
	out, err := job{Argv: showStatus, Policy: &sandbox.Policy{Paths: &sandbox.Paths{Execute: []string{"/"}}}}.run(testenv.Context(t))
	if !support.Truncate {
		must.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	must.NoError(t, err)
	must.True(t, parseStatus(t, out).NoNewPrivs)
}

func init() {
	// A driver to which Landlock answers as it does when it is off at boot.
	testenv.Program("without-landlock", func() {
		filter := []unix.SockFilter{
			{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
			{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_LANDLOCK_CREATE_RULESET, Jf: 1},
			{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EOPNOTSUPP)},
			{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		}
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		runtime.LockOSThread()
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			panic(err)
		}
		if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
			panic(errno)
		}
		support, probeErr := sandbox.Probe()
		paths := &sandbox.Paths{Execute: []string{"/"}, TolerateTruncate: true}
		_, err := job{Argv: showStatus, Policy: &sandbox.Policy{Paths: paths}}.run(context.Background())
		fmt.Println(support.Landlock, probeErr, errors.Is(err, errors.ErrUnsupported))
	})
}

func TestPathsAreRefusedWithoutLandlock(t *testing.T) {
	argv := testenv.Command("without-landlock")
	out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	must.Eq(t, "0 <nil> true\n", string(out))
	must.NoError(t, err)
}
