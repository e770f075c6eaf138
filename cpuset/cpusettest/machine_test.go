package cpusettest_test

import (
	"fmt"
	"io/fs"
	"math"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/cpuset/cpusettest"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestZeroMachineHasOneCPU(t *testing.T) {
	topo := cpusettest.Topology(t, cpusettest.Machine{})
	must.Eq(t, "[{0 0 1073741824}]", fmt.Sprint(topo.Nodes()))
}

func TestHybridMachine(t *testing.T) {
	topo := cpusettest.Topology(t, cpusettest.Machine{
		NodesPerPackage: 2, ThreadsPerCore: 2, EfficiencyCoresPerNode: 2, MHz: 3000, EfficiencyMHz: 2900, MemoryPerNode: 4096,
	})
	must.Eq(t, "[0,2 1,3 4 5 6 7]", fmt.Sprint(topo.Cores()))
	must.Eq(t, "[{0 0,2,4-5 4096} {1 1,3,6-7 4096}]", fmt.Sprint(topo.Nodes()))
	must.Eq(t, "4-7", topo.OfGrade(cpuset.Efficiency).String())
	must.Eq(t, "5900 true", fmt.Sprint(topo.TotalMHz(cpuset.MustParse("3-4"))))
	must.Eq(t, "12 true", fmt.Sprint(topo.Distance(0, 1)))
}

func TestImpossibleMachines(t *testing.T) {
	for _, m := range []cpusettest.Machine{
		{Packages: -1},
		{MHz: -1},
		{Packages: 1025},
		{Packages: 1000, CoresPerNode: 1000},
		{Packages: math.MaxInt, NodesPerPackage: math.MaxInt},
		{Offline: cpuset.MustParse("0")},
		{Isolated: cpuset.MustParse("1")},
	} {
		_, err := m.Sys()
		must.ErrorIs(t, err, fs.ErrInvalid)
	}
}
