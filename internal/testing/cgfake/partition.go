package cgfake

import (
	"slices"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
)

// This models the v2 cpuset partitions that take their CPUs straight from the root,
// through the exclusive lists of their ancestors. Partitions do not nest here.

const exclusiveFile, partitionFile = "cpuset.cpus.exclusive", "cpuset.cpus.partition"

func addPartitions() {
	filesV2[exclusiveFile] = &control{cgfs.Cpuset, belowRoot, "", nil, writeExclusive}
	filesV2[exclusiveFile+".effective"] = &control{cgfs.Cpuset, belowRoot, "", func(c *cgroup) string { return c.exclusive().String() }, nil}
	filesV2[partitionFile] = &control{cgfs.Cpuset, belowRoot, "", readPartition, writePartition}
	filesV2["cpuset.cpus.isolated"] = &control{cgfs.Cpuset, rootOnly, "", func(c *cgroup) string { return c.taken("isolated").String() }, nil}
}

// exclusive returns the CPUs that are in the exclusive list of c and of all above it.
func (c *cgroup) exclusive() list {
	if c.parent == nil {
		return mustList(c.values["cpuset.cpus"])
	}
	return mustList(c.values[exclusiveFile]).and(c.parent.exclusive())
}

// taken returns the CPUs of the partitions of these kinds in c's subtree.
func (c *cgroup) taken(kinds ...string) (cpus list) {
	for _, each := range c.subtree() {
		if slices.Contains(kinds, each.values[partitionFile]) {
			cpus = append(cpus, each.exclusive()...)
		}
	}
	slices.Sort(cpus)
	return slices.Compact(cpus)
}

// partitionCPUs returns the effective CPUs of a valid partition, or of the v2 root.
func (c *cgroup) partitionCPUs(name string) (cpus list, ok bool) {
	switch {
	case !c.k.V2 || name != "cpuset.cpus":
	case c.parent == nil:
		taken := c.taken("root", "isolated")
		return slices.DeleteFunc(c.exclusive(), func(id int) bool { return slices.Contains(taken, id) }), true
	case c.values[partitionFile] != "":
		cpus = c.exclusive()
	}
	return cpus, len(cpus) > 0
}

func readPartition(c *cgroup) string {
	if kind := c.values[partitionFile]; kind != "" {
		return kind + pick(len(c.exclusive()) == 0, " invalid (Invalid cpu list in cpuset.cpus.exclusive)", "")
	}
	return "member"
}

func writePartition(c *cgroup, name, value string) error {
	if value != "member" && value != "root" && value != "isolated" {
		return syscall.EINVAL
	}
	c.values[name] = pick(value == "member", "", value)
	return nil
}

// writeExclusive refuses CPUs that a sibling has in its own list, or that are all it has.
func writeExclusive(c *cgroup, name, value string) error {
	l, err := parseList(value)
	if err != nil {
		return err
	}
	for _, other := range c.parent.children {
		exclusive, cpus := mustList(other.values[name]), mustList(other.values["cpuset.cpus"])
		if other != c && (len(exclusive.and(l)) > 0 || len(exclusive) == 0 && len(cpus) > 0 && cpus.within(l)) {
			return syscall.EINVAL
		}
	}
	c.values[name] = l.String()
	return nil
}
