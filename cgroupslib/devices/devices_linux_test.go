package devices

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func init() {
	// Before Linux 5.11 filters count as locked memory. Without the right, tests skip.
	_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY})

	// The prober answers each line "PATH ACCESS" with an errno.
	testenv.Program("prober", func() {
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			var path string
			var access Access
			if _, err := fmt.Sscan(in.Text(), &path, &access); err != nil {
				panic(err)
			}
			errno, _ := errors.AsType[unix.Errno](use(path, access))
			fmt.Println(int(errno))
		}
	})
}

func use(path string, access Access) error {
	if access == Mknod { // of a twin of /dev/null, at path
		if err := unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(1, 3))); err != nil {
			return err
		}
		return unix.Unlink(path)
	}
	fd, err := unix.Open(path, map[Access]int{Read: unix.O_RDONLY, Write: unix.O_WRONLY, Read | Write: unix.O_RDWR}[access], 0)
	if err == nil {
		unix.Close(fd)
	}
	return err
}

// A task is a prober that runs in a group.
type task struct {
	in  io.Writer
	out *bufio.Reader
}

func startTask(t *testing.T, g *cgroupslib.Group) task {
	argv := testenv.Command("prober")
	cmd := exec.Command(argv[0], argv[1:]...)
	in, err := cmd.StdinPipe()
	must.NoError(t, err)
	out, err := cmd.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, cmd.Start())
	t.Cleanup(func() { must.NoError(t, errors.Join(in.Close(), cmd.Wait())) })
	must.NoError(t, os.WriteFile(g.Dir("devices")+"/cgroup.procs", []byte(strconv.Itoa(cmd.Process.Pid)), 0))
	return task{in, bufio.NewReader(out)}
}

func (p task) can(t must.T, path string, access Access) bool {
	t.Helper()
	_, err := fmt.Fprintln(p.in, path, int(access))
	must.NoError(t, err)
	var errno unix.Errno
	_, err = fmt.Fscanln(p.out, &errno)
	must.NoError(t, err)
	must.True(t, errno == 0 || errno == unix.EPERM, must.Sprint(path, errno))
	return errno == 0
}

// restricted returns a group with the default list, or skips the test.
func restricted(t *testing.T) *cgroupslib.Group {
	testenv.Root(t)
	g := testcg.Child(t, testcg.Parent(t, "devices"), "task", cgroupslib.Limits{})
	err := Allow(testenv.Context(t), g, Defaults())
	if errors.Is(err, cgroupslib.ErrUnavailable) && !testenv.InGuest() {
		t.Skipf("cannot restrict devices: %v", err)
	}
	must.NoError(t, err)
	return g
}

var (
	null = Rule{Char, 1, 3, Read | Write}
	zero = Rule{Char, 1, 5, Read | Write}
)

func TestFromPath(t *testing.T) {
	symlink := filepath.Join(t.TempDir(), "link")
	must.NoError(t, os.Symlink("/dev/null", symlink))
	rule, err := FromPath(symlink, Read|Write)
	must.NoError(t, err)
	must.Eq(t, null, rule)

	_, err = FromPath("/dev/null", 0)
	must.ErrorIs(t, err, fs.ErrInvalid)
	_, err = FromPath("/dev", Read)
	must.ErrorIs(t, err, fs.ErrInvalid)
	_, err = FromPath(symlink+"-not", Read)
	must.ErrorIs(t, err, fs.ErrNotExist)
}

func TestDefaultsThenADisk(t *testing.T) {
	testenv.Guest(t)
	ctx, g := testenv.Context(t), restricted(t)
	p := startTask(t, g)
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "ptmx"} {
		must.True(t, p.can(t, "/dev/"+name, Read|Write), must.Sprint(name))
	}
	must.False(t, p.can(t, "/dev/kmsg", Read))
	must.False(t, p.can(t, "/dev/ram0", Read))

	disk, err := FromPath("/dev/ram0", Read)
	must.NoError(t, err)
	must.Eq(t, Rule{Block, 1, 0, Read}, disk)
	must.NoError(t, Allow(ctx, g, append(Defaults(), disk)))
	must.True(t, p.can(t, "/dev/ram0", Read))
	must.False(t, p.can(t, "/dev/ram0", Read|Write))
	must.False(t, p.can(t, "/dev/ram1", Read))
}

func TestKernelAgreesWithTheRules(t *testing.T) {
	testenv.Root(t)
	node := filepath.Join(t.TempDir(), "node")
	canMknod := use(node, Mknod) == nil
	ctx, g := testenv.Context(t), restricted(t)
	p := startTask(t, g)
	rapid.Check(t, func(t *rapid.T) {
		rules := someRules(t, "rules")
		err := Allow(ctx, g, rules)
		if errors.Is(err, fs.ErrPermission) && !testenv.InGuest() {
			return // on v1 in a container, which itself lacks some devices
		}
		must.NoError(t, err)
		for path, d := range map[string]span{"/dev/null": {Char, 1, 3}, "/dev/full": {Char, 1, 7}} {
			for _, access := range []Access{Read, Write, Read | Write} {
				must.Eq(t, permits(rules, d, access), p.can(t, path, access), must.Sprint(path, " ", access))
			}
		}
		must.Eq(t, canMknod && permits(rules, span{Char, 1, 3}, Mknod), p.can(t, node, Mknod))
	})
}

// filters counts the programs on a v2 group.
func filters(t *testing.T, g *cgroupslib.Group) int {
	dir, err := os.Open(g.Dir(""))
	must.NoError(t, err)
	defer dir.Close()
	found, err := link.QueryPrograms(link.QueryOptions{Target: int(dir.Fd()), Attach: ebpf.AttachCGroupDevice})
	must.NoError(t, err)
	return len(found.Programs)
}

func TestChangesOpenNoGap(t *testing.T) {
	ctx, g := testenv.Context(t), restricted(t)
	lists := [][]Rule{{null}, {zero, null}}
	must.NoError(t, Allow(ctx, g, lists[0]))
	p := startTask(t, g)

	var errs [2]error
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			for n := 0; n < testenv.Rounds(6, 500) && errs[i] == nil; n++ {
				errs[i] = Allow(ctx, g, lists[(n+i)%2])
			}
		})
	}
	busy, done := context.WithCancel(ctx)
	go func() { wg.Wait(); done() }()
	defer wg.Wait()
	for last := false; !last; {
		last = busy.Err() != nil
		must.True(t, p.can(t, "/dev/null", Read|Write))
		must.False(t, p.can(t, "/dev/full", Read))
	}
	must.NoError(t, errors.Join(errs[:]...))
	if g.Location().V2 != "" {
		must.Eq(t, 1, filters(t, g))
	}
}

func TestLongestList(t *testing.T) {
	testenv.Guest(t)
	g := restricted(t)
	rules := []Rule{null}
	for len(rules) < maxRules {
		rules = append(rules, Rule{Block, maxMajor - len(rules)%2, maxMinor - len(rules), Read})
	}
	must.NoError(t, Allow(testenv.Context(t), g, rules))
	p := startTask(t, g)
	must.True(t, p.can(t, "/dev/null", Read))
	must.False(t, p.can(t, "/dev/zero", Read))
}

func TestForeignFilterStays(t *testing.T) {
	g := restricted(t)
	if g.Location().V2 == "" {
		t.Skip("needs cgroup v2")
	}
	code, license, err := cgroup2.DeviceFilter([]specs.LinuxDeviceCgroup{
		{Allow: true, Type: "c", Major: new(int64(1)), Minor: new(int64(3)), Access: "rwm"},
	})
	must.NoError(t, err)
	foreign, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.CGroupDevice, Instructions: code, License: license})
	must.NoError(t, err)
	defer foreign.Close()
	leftover, err := load(list{}) // of a caller that died halfway
	must.NoError(t, err)
	defer leftover.Close()
	dir, err := os.Open(g.Dir(""))
	must.NoError(t, err)
	defer dir.Close()
	for _, p := range []*ebpf.Program{foreign, leftover} {
		must.NoError(t, link.RawAttachProgram(link.RawAttachProgramOptions{
			Target: int(dir.Fd()), Program: p, Attach: ebpf.AttachCGroupDevice, Flags: unix.BPF_F_ALLOW_MULTI,
		}))
	}

	must.NoError(t, Allow(testenv.Context(t), g, Defaults()))
	must.Eq(t, 2, filters(t, g))
	p := startTask(t, g)
	must.True(t, p.can(t, "/dev/null", Read))
	must.False(t, p.can(t, "/dev/zero", Read))
}

func TestChildCannotHaveMore(t *testing.T) {
	ctx, g := testenv.Context(t), restricted(t)
	must.NoError(t, Allow(ctx, g, []Rule{null, zero}))
	child := testcg.Child(t, g, "child", cgroupslib.Limits{})
	must.NoError(t, Allow(ctx, child, []Rule{null}))
	p := startTask(t, child)

	err := Allow(ctx, child, []Rule{null, zero, {Char, 1, 7, Read}})
	v2 := g.Location().V2 != ""
	if v2 {
		must.NoError(t, err)
	} else {
		must.ErrorIs(t, err, fs.ErrPermission)
		must.False(t, errors.Is(err, cgroupslib.ErrUnavailable))
	}
	must.False(t, p.can(t, "/dev/full", Read))
	must.Eq(t, v2, p.can(t, "/dev/zero", Read))

	must.True(t, p.can(t, "/dev/null", Read))
	must.NoError(t, Allow(ctx, g, nil))
	must.False(t, p.can(t, "/dev/null", Read))
}

func TestRefusals(t *testing.T) {
	ctx := testenv.Context(t)
	must.ErrorIs(t, Allow(ctx, nil, nil), fs.ErrInvalid)
	g := restricted(t)
	must.ErrorIs(t, Allow(ctx, g, []Rule{{}}), fs.ErrInvalid)
	ended, cancel := context.WithCancel(ctx)
	cancel()
	must.ErrorIs(t, Allow(ended, g, nil), context.Canceled)
	must.NoError(t, g.Remove(ctx))
	must.ErrorIs(t, Allow(ctx, g, nil), cgroupslib.ErrGone)
}

func TestGuards(t *testing.T) {
	testenv.Guest(t)
	ctx, host, g := testenv.Context(t), testcg.Host(t), restricted(t)
	self, err := host.Self()
	must.NoError(t, err)
	root, err := host.Open("/")
	must.NoError(t, err)
	must.ErrorIs(t, Allow(ctx, root, nil), cgroupslib.ErrProtected)

	for _, pid := range []string{"0", "1"} {
		must.NoError(t, os.WriteFile(g.Dir("devices")+"/cgroup.procs", []byte(pid), 0))
		err := Allow(ctx, g, nil)
		must.NoError(t, os.WriteFile(self.Dir("devices")+"/cgroup.procs", []byte(pid), 0))
		must.ErrorIs(t, err, cgroupslib.ErrProtected)
	}
}
