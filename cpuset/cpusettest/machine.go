// Package cpusettest makes up machines for tests of code that uses
// [cpuset.Topology]. It needs no privilege and runs on any OS.
//
// A [Machine] is written out as the files of /sys and read back by
// [cpuset.ReadTopology], so tests get the real type. Only the files that
// describe CPUs and NUMA nodes are there. To test a [cpuset.Partition] without
// root, open it on a fake host from package cgrouptest.
package cpusettest

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/corral/corral/cpuset"
)

// Machine describes a machine. The zero Machine has one CPU.
//
// CPUs are numbered as on x86 servers: the first thread of every core, node by
// node, then every second thread, and so on. Efficiency cores come last. Core
// IDs start again in each package.
type Machine struct {
	Packages        int // sockets; 0 means 1
	NodesPerPackage int // 0 means 1
	CoresPerNode    int // performance cores; 0 means 1
	ThreadsPerCore  int // of a performance core; 0 means 1

	EfficiencyCoresPerNode int // further cores, of one thread each

	MHz           int // of a performance core; 0 means unknown
	EfficiencyMHz int // of an efficiency core; 0 means unknown

	MemoryPerNode int64 // bytes, rounded down to KiB; 0 means 1 GiB

	// Distance gives the distance between two nodes. If it is nil, that is 10
	// within a node, 12 within a package and 21 otherwise.
	Distance func(from, to int) int

	NoNUMA bool // a kernel built without NUMA, which shows no nodes

	Offline, Isolated cpuset.Set
}

// Topology returns the topology of m. It fails the test if m is impossible.
func Topology(t testing.TB, m Machine) *cpuset.Topology {
	t.Helper()
	sys, err := m.Sys()
	if err != nil {
		t.Fatal(err)
	}
	topology, err := cpuset.ReadTopology(sys)
	if err != nil {
		t.Fatal(err)
	}
	return topology
}

// Sys returns the files of m's /sys, which a test may edit before it gives them
// to [cpuset.ReadTopology]. A machine has at most 8,192 CPUs and 1,024 nodes.
func (m Machine) Sys() (fstest.MapFS, error) {
	if err := m.complete(); err != nil {
		return nil, fmt.Errorf("cpusettest: %w: %w", err, fs.ErrInvalid)
	}
	sys := fstest.MapFS{}
	put := func(value any, name string, args ...any) {
		sys["devices/"+fmt.Sprintf(name, args...)] = &fstest.MapFile{Data: fmt.Appendln(nil, value), Mode: 0o444}
	}
	// online lists the online CPUs among ids.
	online := func(ids []int) cpuset.Set {
		s, _ := cpuset.Of(ids...) // complete has bounded them
		return s.Difference(m.Offline)
	}

	cores := m.cores()
	var all, efficient []int
	byNode := make([][]int, m.nodes())
	for _, c := range cores {
		all = append(all, c.cpus...)
		byNode[c.node] = append(byNode[c.node], c.cpus...)
		if c.efficient {
			efficient = append(efficient, c.cpus...)
		}
	}
	put(online(all), "system/cpu/online")
	put(m.Offline, "system/cpu/offline")
	put(online(all).Union(m.Offline), "system/cpu/possible")
	put(online(all).Union(m.Offline), "system/cpu/present")
	put(m.Isolated, "system/cpu/isolated")
	if len(efficient) > 0 {
		put(online(efficient), "cpu_atom/cpus")
		put(online(all).Difference(online(efficient)), "cpu_core/cpus")
	}

	var packages []cpuset.Set
	for nodes := range slices.Chunk(byNode, m.NodesPerPackage) {
		packages = append(packages, online(slices.Concat(nodes...)))
	}
	nextID := make([]int, m.Packages)
	for _, c := range cores {
		pkg, mhz := c.node/m.NodesPerPackage, m.MHz
		if c.efficient {
			mhz = m.EfficiencyMHz
		}
		for cpu := range online(c.cpus).All() {
			put(nextID[pkg], "system/cpu/cpu%d/topology/core_id", cpu)
			put(pkg, "system/cpu/cpu%d/topology/physical_package_id", cpu)
			put(online(c.cpus), "system/cpu/cpu%d/topology/core_cpus_list", cpu)
			put(packages[pkg], "system/cpu/cpu%d/topology/package_cpus_list", cpu)
			if mhz > 0 {
				put(int64(mhz)*1000, "system/cpu/cpu%d/cpufreq/cpuinfo_max_freq", cpu)
			}
		}
		nextID[pkg]++
	}

	if m.NoNUMA {
		return sys, nil
	}
	put(cpuset.MustParse("0-"+strconv.Itoa(m.nodes()-1)), "system/node/online")
	for node, cpus := range byNode {
		var distances []string
		for other := range byNode {
			distances = append(distances, strconv.Itoa(m.distance(node, other)))
		}
		put(online(cpus), "system/node/node%d/cpulist", node)
		put(strings.Join(distances, " "), "system/node/node%d/distance", node)
		put(fmt.Sprintf("Node %d MemTotal: %d kB", node, m.MemoryPerNode/1024), "system/node/node%d/meminfo", node)
	}
	return sys, nil
}

// complete fills in the defaults and checks the result.
func (m *Machine) complete() error {
	const maxCPUs, maxNodes = 8192, 1024
	counts := []int{m.Packages, m.NodesPerPackage, m.CoresPerNode, m.ThreadsPerCore, m.EfficiencyCoresPerNode}
	if slices.Min(counts) < 0 || m.MHz < 0 || m.EfficiencyMHz < 0 || m.MemoryPerNode < 0 {
		return errors.New("a count, frequency or size is negative")
	}
	for _, count := range []*int{&m.Packages, &m.NodesPerPackage, &m.CoresPerNode, &m.ThreadsPerCore} {
		*count = max(*count, 1)
	}
	if m.MemoryPerNode == 0 {
		m.MemoryPerNode = 1 << 30
	}
	cpus := int64(m.nodes()) * int64(m.CoresPerNode*m.ThreadsPerCore+m.EfficiencyCoresPerNode)
	if slices.Max(counts) > maxCPUs || m.nodes() > maxNodes || cpus > maxCPUs {
		return fmt.Errorf("more than %d CPUs or %d nodes", maxCPUs, maxNodes)
	}
	all := cpuset.MustParse(fmt.Sprintf("0-%d", cpus-1))
	if extra := m.Offline.Union(m.Isolated).Difference(all); !extra.IsEmpty() {
		return fmt.Errorf("the machine has CPUs %s, not %s", all, extra)
	}
	if m.Offline == all {
		return errors.New("every CPU is offline")
	}
	return nil
}

func (m Machine) nodes() int { return m.Packages * m.NodesPerPackage }

func (m Machine) distance(from, to int) int {
	switch {
	case m.Distance != nil:
		return m.Distance(from, to)
	case from == to:
		return 10
	case from/m.NodesPerPackage == to/m.NodesPerPackage:
		return 12
	}
	return 21
}

type core struct {
	cpus      []int
	node      int
	efficient bool
}

func (m Machine) cores() []core {
	cores := make([]core, m.nodes()*m.CoresPerNode)
	cpus := len(cores) * m.ThreadsPerCore
	for cpu := range cpus {
		i := cpu % len(cores)
		cores[i] = core{cpus: append(cores[i].cpus, cpu), node: i / m.CoresPerNode}
	}
	for i := range m.nodes() * m.EfficiencyCoresPerNode {
		cores = append(cores, core{cpus: []int{cpus + i}, node: i / m.EfficiencyCoresPerNode, efficient: true})
	}
	return cores
}
