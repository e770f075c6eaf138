package cgfs

import (
	"iter"
	"math/bits"
	"slices"
	"strings"
)

// Controller is one controller, or a set of them.
type Controller uint16

// The order is that of trust in a v1 hierarchy to hold one task and no more:
// a freezer cgroup nearly always does, and a cpuset often does not.
const (
	Freezer Controller = 1 << iota
	Pids
	Memory
	CPU
	CPUAcct
	IO
	Devices
	HugeTLB
	Cpuset

	// All is every controller that this module uses.
	All = Cpuset<<1 - 1
	// Builtin is what every v2 cgroup can do without a controller of that name.
	Builtin = Freezer | CPUAcct | Devices
	// Core is what makes a v2 tree worth using for limits.
	Core = Pids | Memory | CPU | IO | Cpuset
)

var controllerNames = [...]string{"freezer", "pids", "memory", "cpu", "cpuacct", "io", "devices", "hugetlb", "cpuset"}

// ParseControllers returns the known controllers among names, in v1 or v2 spelling.
func ParseControllers(names ...string) Controller {
	var set Controller
	for _, name := range names {
		if name == "blkio" {
			set |= IO
		} else if i := slices.Index(controllerNames[:], name); i >= 0 {
			set |= 1 << i
		}
	}
	return set
}

// Each yields the controllers of a set one by one.
func (c Controller) Each() iter.Seq[Controller] {
	return func(yield func(Controller) bool) {
		for rest := c; rest != 0 && yield(rest.first()); {
			rest &^= rest.first()
		}
	}
}

func (c Controller) first() Controller { return c & -c }

// Names returns the v2 names of a set.
func (c Controller) Names() []string {
	var names []string
	for one := range c.Each() {
		names = append(names, controllerNames[bits.TrailingZeros16(uint16(one))])
	}
	return names
}

func (c Controller) String() string { return strings.Join(c.Names(), ",") }

// V1Name returns the name that one controller has on v1.
func (c Controller) V1Name() string {
	if c == IO {
		return "blkio"
	}
	return c.String()
}
