package cpuset

import (
	"cmp"
	"math/bits"
	"slices"
)

// An amount counts free CPUs in three ways.
type amount [3]int

const (
	anyCPUs   = iota // all of them
	wholeCPUs        // those whose whole core is free
	smallCPUs        // those of them whose core has fewer threads than the largest
)

func (a *amount) covers(need *amount) bool {
	return a[anyCPUs] >= need[anyCPUs] && a[wholeCPUs] >= need[wholeCPUs] && a[smallCPUs] >= need[smallCPUs]
}

// exhaustiveNodes is the most nodes for which every subset is tried.
const exhaustiveNodes = 10

// nodeSearch looks for the best set of nodes whose supply covers a need.
type nodeSearch struct {
	supply   []amount
	need     amount
	distance [][]int
	usable   []int    // the nodes that have a free CPU
	richest  [3][]int // usable, in descending order of each kind of supply

	best     []int
	bestCost [3]int
}

// chooseNodes marks the fewest and nearest nodes that cover need. All the nodes
// together must cover it.
func chooseNodes(supply []amount, need amount, distance [][]int) []bool {
	s := nodeSearch{supply: supply, need: need, distance: distance, usable: make([]int, 0, len(supply))}
	for node, have := range supply {
		if have[anyCPUs] > 0 {
			s.usable = append(s.usable, node)
		}
	}
	size := 1
	for kind := range s.richest {
		if need[kind] == 0 {
			continue
		}
		nodes := slices.Clone(s.usable)
		slices.SortFunc(nodes, func(a, b int) int { return cmp.Compare(supply[b][kind], supply[a][kind]) })
		s.richest[kind] = nodes
		count := 0
		for sum := 0; sum < need[kind]; count++ {
			sum += supply[s.richest[kind][count]][kind]
		}
		size = max(size, count)
	}
	for ; s.best == nil; size++ {
		switch {
		case size == len(s.usable):
			s.best = s.usable
		case len(s.usable) <= exhaustiveNodes:
			s.tryAll(size)
		default:
			s.tryGreedy(size)
		}
	}
	chosen := make([]bool, len(supply))
	for _, node := range s.best {
		chosen[node] = true
	}
	return chosen
}

// consider keeps nodes if they cover the need and beat the best so far. Their
// spread is the sum of the distances between them.
func (s *nodeSearch) consider(nodes []int, spread int) {
	var have amount
	for _, node := range nodes {
		for kind := range have {
			have[kind] += s.supply[node][kind]
		}
	}
	if !have.covers(&s.need) {
		return
	}
	// The CPUs that would have to come from splitting a whole core.
	split := max(0, s.need[anyCPUs]-s.need[wholeCPUs]-(have[anyCPUs]-have[wholeCPUs]))
	cost := [3]int{spread, split, have[anyCPUs]}
	if s.best == nil || slices.Compare(cost[:], s.bestCost[:]) < 0 {
		s.best, s.bestCost = append(s.best[:0], nodes...), cost
	}
}

func (s *nodeSearch) roundTrip(a, b int) int { return s.distance[a][b] + s.distance[b][a] }

func (s *nodeSearch) tryAll(size int) {
	nodes := make([]int, 0, exhaustiveNodes)
	for subset := range uint(1) << len(s.usable) {
		if bits.OnesCount(subset) != size {
			continue
		}
		nodes = nodes[:0]
		spread := 0
		for ; subset != 0; subset &= subset - 1 {
			node := s.usable[bits.TrailingZeros(subset)]
			for _, other := range nodes {
				spread += s.roundTrip(node, other)
			}
			nodes = append(nodes, node)
		}
		s.consider(nodes, spread)
	}
}

// tryGreedy grows a set from each node in turn. It always adds the nearest node
// that still lets size nodes cover the need.
func (s *nodeSearch) tryGreedy(size int) {
	nodes := make([]int, 0, size)
	taken := make([]bool, len(s.supply))
	away := make([]int, len(s.supply)) // each node's distance to all of nodes
	for _, next := range s.usable {
		nodes = nodes[:0]
		clear(taken)
		clear(away)
		need, spread := s.need, 0
		for next >= 0 {
			added := next
			nodes, taken[added] = append(nodes, added), true
			spread += away[added]
			if len(nodes) == size {
				s.consider(nodes, spread)
				break
			}
			var least amount // what the next node must bring
			for kind := range need {
				need[kind] -= s.supply[added][kind]
				least[kind] = need[kind] - s.most(kind, size-len(nodes)-1, taken)
			}
			next = -1
			for _, node := range s.usable {
				if taken[node] {
					continue
				}
				away[node] += s.roundTrip(added, node)
				if s.supply[node].covers(&least) && (next < 0 || away[node] < away[next]) {
					next = node
				}
			}
		}
	}
}

// most returns the greatest supply of count nodes that are not taken.
func (s *nodeSearch) most(kind, count int, taken []bool) int {
	sum := 0
	for _, node := range s.richest[kind] {
		if count == 0 {
			break
		}
		if !taken[node] {
			sum += s.supply[node][kind]
			count--
		}
	}
	return sum
}
