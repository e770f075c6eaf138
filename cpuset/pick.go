package cpuset

import (
	"fmt"
	"io/fs"
	"slices"
)

// Pick chooses n of the online CPUs in free. To pick by grade, intersect free
// with [Topology.OfGrade]. The same arguments always give the same answer. Take
// [Topology.Isolated] out of free unless the task places its threads itself: the
// kernel does not spread them over isolated CPUs.
//
// In order of importance, it takes as many whole cores as it can, so that no
// other task runs on a sibling thread; uses as few NUMA nodes as it can; and
// keeps those nodes near each other. Among equals it uses up cores and nodes
// that are partly taken, to leave whole ones for later. The choice of nodes is
// exhaustive when up to 10 have free CPUs, and greedy beyond that.
//
// If fewer than n CPUs are free, the error matches [ErrTooFew].
func (t *Topology) Pick(free Set, n int) (Set, error) {
	t = t.orZero()
	free = free.Intersection(t.online)
	switch {
	case n < 0:
		return Set{}, fmt.Errorf("cpuset: pick %d CPUs: %w", n, fs.ErrInvalid)
	case n > free.Len():
		return Set{}, fmt.Errorf("cpuset: pick %d CPUs from %q: %w", n, free, ErrTooFew)
	case n == 0:
		return Set{}, nil
	}

	supply := make([]amount, len(t.nodes))
	freeThreads := make([]int, len(t.cores))
	var wholeBySize []int
	for i, c := range t.cores {
		for _, cpu := range c.cpus {
			if free.Contains(cpu) {
				freeThreads[i]++
			}
		}
		supply[c.node][anyCPUs] += freeThreads[i]
		if size := len(c.cpus); freeThreads[i] == size {
			supply[c.node][wholeCPUs] += size
			for len(wholeBySize) <= size {
				wholeBySize = append(wholeBySize, 0)
			}
			wholeBySize[size]++
		}
	}
	need := amount{anyCPUs: n}
	for size := len(wholeBySize) - 1; size > 0; size-- {
		need[wholeCPUs] += size * min(wholeBySize[size], (n-need[wholeCPUs])/size)
	}
	// The largest cores cannot make up a remainder, however many a node has.
	if largest := len(wholeBySize) - 1; largest > 0 && need[wholeCPUs]%largest != 0 {
		need[smallCPUs] = need[wholeCPUs] % largest
		for i, c := range t.cores {
			if size := len(c.cpus); freeThreads[i] == size && size < largest {
				supply[c.node][smallCPUs] += size
			}
		}
	}
	nodes := chooseNodes(supply, need, t.distance)

	picked := make(bitmap, 0, stackWords)
	// take draws on the cores of the chosen nodes that want accepts.
	take := func(want func(free, size int) bool) {
		for i := 0; i < len(t.cores) && n > 0; i++ {
			c := t.cores[i]
			if freeThreads[i] == 0 || !nodes[c.node] || !want(freeThreads[i], len(c.cpus)) {
				continue
			}
			for _, cpu := range c.cpus {
				if n > 0 && free.Contains(cpu) {
					picked = picked.add(cpu)
					n--
				}
			}
			freeThreads[i] = 0
		}
	}
	for largest := range slices.Backward(wholeBySize) {
		take(func(free, size int) bool { return size == largest && free == size && size <= n })
	}
	take(func(free, size int) bool { return free < size })
	take(func(int, int) bool { return true })
	return picked.set(), nil
}
