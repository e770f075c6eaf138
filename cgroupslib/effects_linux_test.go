package cgroupslib_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

// These tests show what limits do to a workload.

func run(t *testing.T, argv ...string) string {
	t.Helper()
	out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	must.NoError(t, err, must.Sprint(argv, ": ", string(out)))
	return strings.TrimSpace(string(out))
}

func swapOn(t *testing.T) {
	t.Helper()
	run(t, "swapon", "/dev/ram1")
	t.Cleanup(func() { run(t, "swapoff", "/dev/ram1") })
}

// setForTest changes a file of the guest's kernel until the test ends.
func setForTest(t *testing.T, file, value string) {
	t.Helper()
	testenv.Guest(t)
	old, err := os.ReadFile(file)
	must.NoError(t, err)
	// A write may succeed and do only a part: the kernel stops adding huge pages when a
	// signal is pending, and the Go runtime sends itself signals.
	set := func(want string) {
		testenv.Eventually(t, file+" is "+want, func() bool {
			must.NoError(t, os.WriteFile(file, []byte(want), 0))
			got, err := os.ReadFile(file)
			must.NoError(t, err)
			return strings.TrimSpace(string(got)) == want
		})
	}
	t.Cleanup(func() { set(strings.TrimSpace(string(old))) })
	set(value)
}

func writeRaw(t *testing.T, g *cgroupslib.Group, c cgfs.Controller, file, value string) {
	t.Helper()
	testcg.Raw(t, g, c, func(h *cgfs.Handle) error { return h.Write(file, value) })
}

func TestMemoryMaxBindsChildren(t *testing.T) {
	k := testcg.On(t, testcg.Host(t), "memory")
	parents := []*cgroupslib.Group{k.Parent}
	if testenv.InGuest() { // where nothing above has turned hierarchical accounting on
		root, err := k.Host.Open("/")
		must.NoError(t, err)
		parents = append(parents, root)
	}
	for _, parent := range parents {
		for _, later := range []bool{false, true} {
			tight := limits{MemoryMax: mebibytes(16), SwapMax: mebibytes(0)}
			g := k.CreateIn(parent, testenv.Name(), pick(later, tight, none))
			child := k.CreateIn(g, "child", none)
			must.NoError(t, g.Set(t.Context(), tight))
			k.Overrun(child, g)
			must.NoError(t, g.Remove(testenv.Context(t)))
		}
	}
}

func TestMemoryMaxThatLeavesOutChildrenIsReported(t *testing.T) {
	testenv.Guest(t)
	k := realOn(t, cgroupslib.V1, "memory")
	dir := usual + "/memory/" + testenv.Name()
	must.NoError(t, os.MkdirAll(dir+"/child", 0o755))
	defer func() { must.NoError(t, errors.Join(os.Remove(dir+"/child"), os.Remove(dir))) }()
	g, err := k.Host.Open(dir)
	must.NoError(t, err)
	want := limits{MemoryMax: mebibytes(16)}
	kept, skipped, err := g.Settable(want)
	must.NoError(t, err)
	must.Eq(t, want, kept)
	must.Eq(t, testcg.Read(t, g, cgfs.Memory, "memory.use_hierarchy") == "0", len(skipped) == 1)
	must.NoError(t, g.Set(t.Context(), want))
}

func TestEmptyGroupTakesATinyLimit(t *testing.T) {
	k := testcg.On(t, testcg.Host(t), "memory")
	for range testenv.Rounds(3, 100) {
		g := k.Create("task", none)
		// The CPUs on which these run keep charges for the group.
		must.NoError(t, testcg.Shell(t, g, "for i in 1 2 3 4 5 6 7 8; do /bin/sh -c : & done; wait").Wait())
		must.NoError(t, g.Set(t.Context(), limits{MemoryMax: cgroupslib.Max(512 << 10)}))
		must.Eq(t, pick(k.V2, cgroupslib.Limit{}, unlimited), limitsOf(t, g).MemoryHigh)
		must.NoError(t, g.Remove(testenv.Context(t)))
	}
}

func TestProtectedMemoryIsNotReclaimed(t *testing.T) {
	testenv.Guest(t)
	k := realOn(t, cgroupslib.V2, "memory")
	if _, err := os.Stat(usual + "/memory.reclaim"); err != nil {
		t.Skip("no memory.reclaim")
	}
	swapOn(t)
	must.True(t, feature(t, k.Host, "memory-protection").Available)
	// The reclaim is aimed above the claimed parent, as one of the whole machine is.
	// At the root itself it would swap out this test, and may ignore memory.low.
	parent, err := k.Host.Claim(testenv.Context(t), "driver", cgroupslib.Under(k.Parent.Location().V2))
	must.NoError(t, err)
	pool := k.CreateIn(parent, "pool", none)
	least, low, plain := k.CreateIn(pool, "min", limits{MemoryMin: mebibytes(16)}), k.CreateIn(pool, "low", limits{MemoryLow: mebibytes(16)}), k.CreateIn(pool, "plain", none)
	for _, g := range []*cgroupslib.Group{least, low, plain} {
		k.Hold(g, 8*mib)
	}
	swapped := func(g *cgroupslib.Group) uint64 { return statsOf(t, g).Memory.Swap.Value }
	testenv.Eventually(t, "the unprotected task is swapped out", func() bool {
		_ = os.WriteFile(k.Parent.Dir("memory")+"/memory.reclaim", []byte("1M"), 0) // it may fall short
		return swapped(plain) > 2*mib
	})
	must.Zero(t, swapped(least))
	must.Zero(t, swapped(low))
	must.NoError(t, pool.Kill(testenv.Context(t)))
}

func TestNoSwapHoldsUnderPressureFromAbove(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Host(t), "memory")
	swapOn(t)
	parent := k.Create("parent", limits{MemoryMax: mebibytes(12)})
	for _, swap := range []int64{0, 64} {
		g := k.CreateIn(parent, "task", limits{MemoryMax: mebibytes(64), SwapMax: mebibytes(swap)})
		// Only swap can make this fit in the parent.
		err := testcg.Shell(t, g, "exec dd if=/dev/zero of=/dev/null count=1 bs=16M 2>/dev/null").Wait()
		must.Eq(t, swap == 0, err != nil, must.Sprint(err))
		must.NoError(t, g.Remove(testenv.Context(t)))
	}
}

func TestSwappinessAbove100(t *testing.T) {
	setForTest(t, "/proc/sys/vm/swappiness", "180")
	k := realOn(t, cgroupslib.V1, "memory")
	g := k.Create("task", none)
	must.Eq(t, 180, *limitsOf(t, g).Swappiness)
	must.NoError(t, g.Set(t.Context(), limitsOf(t, g)))
	must.NoError(t, g.Set(t.Context(), limits{MemoryMax: mebibytes(8), SwapMax: mebibytes(0)}))
	must.NoError(t, g.Set(t.Context(), limits{SwapMax: unlimited}))

	// Older kernels refuse to be given what they let a group inherit.
	want := limits{Swappiness: new(150)}
	_, skipped, err := g.Settable(want)
	must.NoError(t, err)
	err = g.Set(t.Context(), want)
	must.Eq(t, len(skipped) == 1, errors.Is(err, cgroupslib.ErrUnavailable))
	must.Eq(t, len(skipped) == 0, err == nil)
}

func init() {
	// This maps and touches two huge pages, says how that went, and waits.
	testenv.Program("huge-pages", func() {
		pages, err := unix.Mmap(-1, 0, 4*mib, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_HUGETLB)
		if err == nil {
			pages[0], pages[2*mib] = 1, 1
		}
		_ = os.WriteFile(os.Args[1], fmt.Append(nil, err), 0o600)
		_, _ = bufio.NewReader(os.Stdin).ReadByte()
	})
}

func TestHugeTLBRefusesTheMapping(t *testing.T) {
	setForTest(t, "/proc/sys/vm/nr_hugepages", "4")
	k := testcg.On(t, testcg.Host(t), "hugetlb")
	pages := func(n int64) limits { return limits{HugeTLB: map[int64]cgroupslib.Limit{2 * mib: mebibytes(2 * n)}} }
	g := k.Create("task", pages(1))
	mmap := func() (result []byte) {
		file := t.TempDir() + "/result"
		testcg.Shell(t, g, `exec "$@"`, testenv.Command("huge-pages", file)...)
		testenv.Eventually(t, "it has tried", func() bool {
			result, _ = os.ReadFile(file)
			return len(result) > 0
		})
		return result
	}
	must.Eq(t, syscall.ENOMEM.Error(), string(mmap()))
	must.NoError(t, g.Set(t.Context(), pages(2)))
	must.Eq(t, "<nil>", string(mmap()))
	must.ErrorIs(t, g.Set(t.Context(), pages(1)), cgroupslib.ErrBelowUsage)
	must.Eq(t, mebibytes(4), limitsOf(t, g).HugeTLB[2*mib])
}

// writeDirect makes direct writes of 64 KiB from a group.
func writeDirect(t *testing.T, g *cgroupslib.Group, device string, count int) {
	t.Helper()
	must.NoError(t, testcg.Shell(t, g, `dd if=/dev/zero of="$1" bs=64k count="$2" oflag=direct 2>/dev/null`, device, strconv.Itoa(count)).Wait())
}

func TestIOMaxBindsChildren(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Host(t), "io")
	g := k.Create("task", none)
	before := k.CreateIn(g, "before", none)
	must.NoError(t, g.Set(t.Context(), writeRate(mebibytes(1))))
	for _, child := range []*cgroupslib.Group{before, k.CreateIn(k.CreateIn(g, "after", none), "inner", writeRate(mebibytes(100)))} {
		start := time.Now()
		writeDirect(t, child, "/dev/ram0", 16)
		must.Greater(t, 700*ms, time.Since(start)) // a slow machine only takes longer
	}
}

func TestIOIsCountedRightOrAbsent(t *testing.T) {
	testenv.Guest(t)
	k := testcg.On(t, testcg.Host(t), "io")
	k.Create("limited", writeRate(mebibytes(100)))
	g := k.Create("task", none)
	writeDirect(t, g, "/dev/ram0", 64)
	if io := statsOf(t, g).IO; k.V2 || io.WriteBytes.Valid || io.Writes.Valid {
		must.Eq(t, "4194304 64", fmt.Sprint(io.WriteBytes, io.Writes))
	}
}

func TestStackedDevicesCountOnce(t *testing.T) {
	testenv.Guest(t)
	if _, err := exec.LookPath("dmsetup"); err != nil {
		t.Skip("no dmsetup")
	}
	k := testcg.On(t, testcg.Host(t), "io")
	device := "/dev/ram0"
	for range 2 {
		name := testenv.Name()
		run(t, "dmsetup", "--noudevsync", "create", name, "--table", "0 16384 linear "+device+" 0")
		t.Cleanup(func() { run(t, "dmsetup", "--noudevsync", "remove", name) })
		run(t, "dmsetup", "mknodes")
		device = "/dev/mapper/" + name

		// Some v1 kernels count only where there is a limit.
		g := k.Create(name, limits{IOMax: []cgroupslib.IOMax{{Device: device, WriteBPS: mebibytes(1000)}}})
		s, err := g.Sampler()
		must.NoError(t, err)
		writeDirect(t, g, device, 64)
		stats, err := s.Sample()
		must.NoError(t, err)
		must.Eq(t, "4194304 64", fmt.Sprint(stats.IO.WriteBytes, stats.IO.Writes))
		must.Zero(t, testing.AllocsPerRun(5, func() { _, err = s.Sample() }))
		must.NoError(t, errors.Join(err, s.Close()))
	}
}

func TestOtherUserReadsItsLimitsWhateverTheUmask(t *testing.T) {
	testenv.Root(t)
	defer syscall.Umask(syscall.Umask(0o077))
	k := testcg.On(t, testcg.Host(t), "memory", "cpuset")
	p, err := cpuset.OpenPartition(t.Context(), k.Parent)
	must.NoError(t, err)
	g, err := p.Share(t.Context(), "task", limits{MemoryMax: mebibytes(64)})
	must.NoError(t, err)
	cat := exec.Command("cat", g.Dir("memory")+pick(k.V2, "/memory.limit_in_bytes", "/memory.max"), g.Dir("cpuset")+"/cpuset.cpus")
	cat.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	out, err := cat.CombinedOutput()
	must.NoError(t, err, must.Sprint(string(out)))
	must.StrHasPrefix(t, "67108864\n", string(out))
}
