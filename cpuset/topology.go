package cpuset

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/errs"
)

// Topology is a snapshot of a machine's online CPUs and its memory nodes. It is
// immutable and safe for concurrent use. Read it again after CPU hotplug.
// A nil or zero Topology is a machine with no CPUs.
type Topology struct {
	online, isolated, efficiency Set

	cores    []core  // by lowest CPU
	packages []Set   // by lowest CPU
	nodes    []Node  // by ID
	distance [][]int // by index into nodes; 0 if unknown
	kHz      map[int]int64
}

type core struct {
	cpus []int
	node int // an index into nodes
}

// Node is a NUMA node.
type Node struct {
	ID     int
	CPUs   Set   // the online ones; empty for a node that is only memory
	Memory int64 // bytes; -1 if unknown
}

// Grade tells the fast cores of a hybrid processor from the frugal ones.
type Grade int

// Where all cores are alike, all are of the Performance grade.
const (
	Performance Grade = iota + 1
	Efficiency
)

// String returns "performance" or "efficiency".
func (g Grade) String() string {
	switch g {
	case Performance:
		return "performance"
	case Efficiency:
		return "efficiency"
	}
	return "Grade(" + strconv.Itoa(int(g)) + ")"
}

// UnmarshalText reads what String writes, in any case, or a grade's number. In JSON
// a Grade is written as a number.
func (g *Grade) UnmarshalText(text []byte) error {
	if g == nil {
		return errs.Invalidf("cpuset: assign to a nil *Grade")
	}
	word := strings.TrimSpace(string(text[:min(len(text), maxQuoted+1)]))
	if n, err := strconv.Atoi(word); err == nil && len(text) <= maxQuoted {
		*g = Grade(n)
		return nil
	}
	for _, grade := range []Grade{Performance, Efficiency} {
		if strings.EqualFold(word, grade.String()) && len(text) <= maxQuoted {
			*g = grade
			return nil
		}
	}
	return syntaxError("grade", word, `want "performance" or "efficiency"`)
}

// UnmarshalJSON takes a number, or a string as UnmarshalText does. A null changes nothing.
func (g *Grade) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return g.UnmarshalText(bytes.Trim(data, `"`))
}

func (t *Topology) orZero() *Topology {
	if t == nil {
		return &Topology{}
	}
	return t
}

// Online returns the CPUs that are online.
func (t *Topology) Online() Set { return t.orZero().online }

// Isolated returns the online CPUs that the isolcpus boot parameter took out of
// the scheduler's load balancing.
func (t *Topology) Isolated() Set { return t.orZero().isolated }

// Cores returns each physical core's online threads, ordered by lowest CPU.
func (t *Topology) Cores() []Set {
	var cores []Set
	for _, c := range t.orZero().cores {
		var b bitmap
		for _, cpu := range c.cpus {
			b = b.add(cpu)
		}
		cores = append(cores, b.set())
	}
	return cores
}

// Packages returns each socket's online CPUs, ordered by lowest CPU.
func (t *Topology) Packages() []Set { return slices.Clone(t.orZero().packages) }

// Nodes returns the NUMA nodes, ordered by ID. IDs may have gaps. A kernel
// without NUMA has node 0 alone, with every CPU and unknown memory.
func (t *Topology) Nodes() []Node { return slices.Clone(t.orZero().nodes) }

// Distance returns the firmware's relative cost of reaching one node's memory
// from another node, where 10 is local. It reports false if that is unknown.
func (t *Topology) Distance(from, to int) (int, bool) {
	t = t.orZero()
	byID := func(n Node, id int) int { return cmp.Compare(n.ID, id) }
	i, haveFrom := slices.BinarySearchFunc(t.nodes, from, byID)
	j, haveTo := slices.BinarySearchFunc(t.nodes, to, byID)
	if !haveFrom || !haveTo {
		return 0, false
	}
	return t.distance[i][j], t.distance[i][j] > 0
}

// OfGrade returns the online CPUs of a grade.
func (t *Topology) OfGrade(g Grade) Set {
	t = t.orZero()
	switch g {
	case Performance:
		return t.online.Difference(t.efficiency)
	case Efficiency:
		return t.efficiency
	}
	return Set{}
}

// MaxMHz returns a CPU's maximum frequency. It reports false if the CPU is not
// online or the kernel does not say, as in most virtual machines.
func (t *Topology) MaxMHz(cpu int) (int64, bool) {
	kHz, ok := t.orZero().kHz[cpu]
	return (kHz + 500) / 1000, ok
}

// TotalMHz sums [Topology.MaxMHz] over cpus. It reports false if any is unknown.
func (t *Topology) TotalMHz(cpus Set) (int64, bool) {
	var total int64
	for cpu := range cpus.All() {
		mhz, ok := t.MaxMHz(cpu)
		if !ok {
			return 0, false
		}
		total += mhz
	}
	return total, true
}

// MemoryNodes returns the IDs of the nodes whose memory is local to cpus, as a
// value for cpuset.mems. The nearest node with memory stands in for one that
// has none.
func (t *Topology) MemoryNodes(cpus Set) Set {
	t = t.orZero()
	var b bitmap
	for i, node := range t.nodes {
		if !node.CPUs.Overlaps(cpus) {
			continue
		}
		best := i
		if node.Memory == 0 {
			for j, other := range t.nodes {
				if other.Memory != 0 && (best == i || t.distance[i][j] < t.distance[i][best]) {
					best = j
				}
			}
		}
		b = b.add(t.nodes[best].ID)
	}
	return b.set()
}

// Parse is like the function [Parse], but also takes "N" for the highest online
// CPU and "all" for "0-N". Like any range, those include offline CPUs below N.
func (t *Topology) Parse(list string) (Set, error) { return parse(list, t.Online().last()) }
