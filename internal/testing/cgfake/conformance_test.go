package cgfake_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type probe struct {
	controller cgfs.Controller
	file       string
	values     []string
}

// Amounts are well above what an idle process uses, which the fake does not model.
var (
	amounts = []string{"8388608", "8388609", "16777216", "33554432", "-1", "max", "x"}
	lists   = []string{"0", "1", "0-1", "1,0", "", "1-0", "x"}
	common  = []probe{
		{cgfs.Pids, "pids.max", []string{"0", "5", "010", "4194304", "4194305", "-1", "max"}},
		{cgfs.Cpuset, "cpuset.cpus", lists},
	}
	probesV1 = append([]probe{
		{cgfs.CPU, "cpu.shares", []string{"0", "2", "500", "300000", "-1"}},
		{cgfs.CPU, "cpu.cfs_quota_us", []string{"-1", "-7", "999", "20000", "50000", "200000", "17592186044416"}},
		{cgfs.CPU, "cpu.cfs_period_us", []string{"999", "50000", "100000", "1000000", "1000001"}},
		{cgfs.CPU, "cpu.cfs_burst_us", []string{"0", "20000", "50000"}},
		{cgfs.Memory, "memory.limit_in_bytes", amounts},
		{cgfs.Memory, "memory.memsw.limit_in_bytes", amounts},
		{cgfs.Memory, "memory.swappiness", []string{"0", "100", "201"}},
		{cgfs.Freezer, "freezer.state", []string{"THAWED", "FREEZING", "1"}},
	}, common...)
	probesV2 = append([]probe{
		{cgfs.CPU, "cpu.weight", []string{"0", "1", "10000", "10001"}},
		{cgfs.CPU, "cpu.max", []string{"max", "999", "20000", "50000 999", "200000 50000", "max 1000000", "max 1000001"}},
		{cgfs.CPU, "cpu.max.burst", []string{"0", "20000", "50000"}},
		{cgfs.Memory, "memory.max", amounts},
		{cgfs.Memory, "memory.low", amounts},
		{cgfs.Memory, "memory.swap.max", amounts},
		{cgfs.Memory, "memory.oom.group", []string{"0", "1", "2"}},
		{cgfs.Memory, "cgroup.subtree_control", []string{"+memory", "-memory", "+memory +io", "-io", "+nonsense"}},
	}, common...)
)

// outcome is the errno of an operation, and what the file then reads as.
func outcome(t *testing.T, g *cgroupslib.Group, p probe, op func(*cgfs.Handle) error) (text string) {
	testcg.Raw(t, g, p.controller, func(h *cgfs.Handle) error {
		var errno syscall.Errno
		errors.As(op(h), &errno)
		content, _ := h.Read(p.file)
		text = fmt.Sprintf("%v, then %q", errno, content)
		if p.file == "cgroup.subtree_control" {
			text = fmt.Sprintf("%v, then %v", errno, cgfs.ParseControllers(strings.Fields(content)...)&cgfs.Core)
		}
		return nil
	})
	return text
}

// The fake and the kernel give the same errno and content for the same raw writes.
func TestFakeAnswersAsTheKernelDoes(t *testing.T) {
	kernel := testcg.On(t, testcg.Host(t), "cpu", "cpuset", "memory", "pids", "io")
	limits, err := kernel.Parent.Limits()
	must.NoError(t, err)
	cpusFile, mode, probes := "cpuset.effective_cpus", cgroupslib.V1, probesV1
	if kernel.V2 {
		cpusFile, mode, probes = "cpuset.cpus.effective", cgroupslib.V2, probesV2
	}
	cpus := testcg.Read(t, kernel.Parent, cgfs.Cpuset, cpusFile)
	if !strings.HasPrefix(cpus, "0-") || limits.CPUBurst == nil || limits.SwapMax == (cgroupslib.Limit{}) {
		t.Skip("needs CPUs 0 and 1, and burst and swap limits")
	}
	fake := cgrouptest.New(t, mode, cgrouptest.WithCPUs(cpus, "0"))
	model := testcg.On(t, fake.Host())
	model.Fake = fake

	var trees [2][]*cgroupslib.Group
	for i, k := range []*testcg.Kernel{kernel, model} {
		top := k.Create("top", cgroupslib.Limits{})
		trees[i] = []*cgroupslib.Group{top, k.CreateIn(top, "busy", cgroupslib.Limits{}), k.CreateIn(top, "empty", cgroupslib.Limits{})}
		k.Idle(trees[i][1])
	}
	compare := func(what string, which int, p probe, op func(*cgfs.Handle) error) {
		t.Helper()
		must.Eq(t, outcome(t, trees[0][which], p, op), outcome(t, trees[1][which], p, op), must.Sprint(what, " in ", trees[1][which]))
	}
	for _, name := range []string{"busy", "missing", "cgroup.procs"} {
		if name != "cgroup.procs" {
			compare("rmdir "+name, 0, common[0], func(h *cgfs.Handle) error { return h.Raw.Rmdir(name) })
		}
		compare("mkdir "+name, 0, common[0], func(h *cgfs.Handle) error { return h.Raw.Mkdir(name) })
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range testenv.Rounds(400, 20000) {
		p := probes[random.IntN(len(probes))]
		value := p.values[random.IntN(len(p.values))]
		which := random.IntN(3)
		if kernel.V2 && p.file == "cpuset.cpus" && value == "" {
			which = 2 // kernels disagree on whether a cgroup with processes may be given no CPUs
		}
		compare(p.file+"="+value, which, p, func(h *cgfs.Handle) error { return h.Write(p.file, value) })
	}
}
