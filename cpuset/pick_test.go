package cpuset_test

import (
	"fmt"
	"io/fs"
	"slices"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/cpuset/cpusettest"
)

func checkPick(t must.T, topo *cpuset.Topology, free cpuset.Set, n int) cpuset.Set {
	t.Helper()
	got, err := topo.Pick(free, n)
	must.NoError(t, err)
	must.Eq(t, n, got.Len())
	must.True(t, got.IsSubsetOf(free.Intersection(topo.Online())))
	again, err := topo.Pick(free, n)
	must.NoError(t, err)
	same(t, got, again)
	return got
}

func TestPick(t *testing.T) {
	// Core i is CPUs i and i+8. Node j is cores 2j and 2j+1.
	server := cpusettest.Topology(t, cpusettest.Machine{Packages: 2, NodesPerPackage: 2, CoresPerNode: 2, ThreadsPerCore: 2})
	hybrid := cpusettest.Topology(t, cpusettest.Machine{CoresPerNode: 2, ThreadsPerCore: 2, EfficiencyCoresPerNode: 4})
	large := cpusettest.Topology(t, cpusettest.Machine{Packages: 17, NodesPerPackage: 2, CoresPerNode: 2})
	uneven := cpusettest.Topology(t, cpusettest.Machine{Packages: 2, CoresPerNode: 2, ThreadsPerCore: 2, Offline: set("0")})
	for _, c := range []struct {
		why        string
		topo       *cpuset.Topology
		free, want string
	}{
		{"nothing", server, "0-15", ""},
		{"a whole core", server, "0-15", "0,8"},
		{"a whole core before two halves", server, "0-1,6,14", "6,14"},
		{"one node", server, "1-7,9-15", "2-3,10-11"},
		{"the fullest node that fits", server, "0-2,8-10", "2,10"},
		{"the rest of a split core", server, "0,6-8,15", "6"},
		{"a core and a stray thread of one node", server, "0,2-3,8,10", "2-3,10"},
		{"nodes of one package", server, "2-7,10-15", "4-7,12-15"},
		{"nodes of one package among many", large, "2-67", "4-7"},
		{"few nodes among many", large, "0-40:1/2,44-45,66-67", "44-45,66-67"},
		{"whole cores of two sizes", hybrid, "0-7", "0,2,4"},
		{"a small core before half of a large one", uneven, "1-2,4-6", "4"},
		{"efficiency cores", hybrid, hybrid.OfGrade(cpuset.Efficiency).String(), "4-5"},
		{"performance cores", hybrid, hybrid.OfGrade(cpuset.Performance).String(), "0-2"},
	} {
		must.Eq(t, c.want, checkPick(t, c.topo, set(c.free), set(c.want).Len()).String(), must.Sprint(c.why))
	}
	_, err := server.Pick(set("15-20"), 2)
	must.ErrorIs(t, err, cpuset.ErrTooFew)
	_, err = server.Pick(set("0-3"), -1)
	must.ErrorIs(t, err, fs.ErrInvalid)
}

// rank orders choices of CPUs by Pick's goals. Lower is better.
func rank(topo *cpuset.Topology, cpus cpuset.Set) []int {
	whole, spread := 0, 0
	for _, core := range topo.Cores() {
		if core.IsSubsetOf(cpus) {
			whole += core.Len()
		}
	}
	nodes := topo.MemoryNodes(cpus)
	for from := range nodes.All() {
		for to := range nodes.All() {
			d, _ := topo.Distance(from, to)
			spread += d
		}
	}
	return []int{-whole, nodes.Len(), spread}
}

func TestPickIsAsGoodAsBruteForce(t *testing.T) {
	// A core with a thread offline is smaller than the others.
	for _, offline := range []string{"", "0,5,14"} {
		checkAgainstBruteForce(t, cpusettest.Topology(t, cpusettest.Machine{
			Packages: 4, CoresPerNode: 2, ThreadsPerCore: 2, Offline: set(offline),
			Distance: func(from, to int) int { return 10 + 3*(from^to) },
		}))
	}
}

func checkAgainstBruteForce(t *testing.T, topo *cpuset.Topology) {
	rapid.Check(t, func(t *rapid.T) {
		free := rapid.Permutation(slices.Collect(topo.Online().All())).Draw(t, "free")[:9]
		n := rapid.IntRange(1, len(free)).Draw(t, "n")
		got := checkPick(t, topo, of(t, free...), n)
		for subset := range 1 << len(free) {
			var other []int
			for i, cpu := range free {
				if subset>>i&1 == 1 {
					other = append(other, cpu)
				}
			}
			if len(other) == n && slices.Compare(rank(topo, of(t, other...)), rank(topo, got)) < 0 {
				t.Fatalf("%v beats %v", other, got)
			}
		}
	})
}

func TestPickUsesTheFewestOfManyNodes(t *testing.T) {
	topo := cpusettest.Topology(t, cpusettest.Machine{Packages: 17, NodesPerPackage: 2, CoresPerNode: 4})
	rapid.Check(t, func(t *rapid.T) {
		free := of(t, rapid.SliceOfN(rapid.IntRange(0, 135), 60, 200).Draw(t, "free")...)
		n := rapid.IntRange(1, free.Len()).Draw(t, "n")
		var supply []int
		for _, node := range topo.Nodes() {
			supply = append(supply, node.CPUs.Intersection(free).Len())
		}
		slices.Sort(supply)
		fewest := 0
		for left := n; left > 0; left -= supply[len(supply)-fewest] {
			fewest++
		}
		must.Eq(t, fewest, topo.MemoryNodes(checkPick(t, topo, free, n)).Len())
	})
}

func BenchmarkPickOn34Nodes(b *testing.B) {
	topo := cpusettest.Topology(b, cpusettest.Machine{Packages: 17, NodesPerPackage: 2, CoresPerNode: 4, ThreadsPerCore: 2})
	for _, n := range []int{2, 32, 136} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				if _, err := topo.Pick(topo.Online(), n); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
