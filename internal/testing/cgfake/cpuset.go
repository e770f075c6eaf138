package cgfake

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
)

const maxCPU = 8191

// list is a sorted set of CPUs or memory nodes. Package cpuset has a better one,
// but sits above this package, and is tested against it.
type list []int

func parseList(text string) (list, error) {
	var l list
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		first, last, isRange := strings.Cut(item, "-")
		from, err1 := strconv.ParseUint(first, 10, 32)
		to, err2 := strconv.ParseUint(pick(isRange, last, first), 10, 32)
		if err1 != nil || err2 != nil || from > to {
			return nil, syscall.EINVAL
		} else if to > maxCPU {
			return nil, syscall.ERANGE
		}
		for id := from; id <= to; id++ {
			l = append(l, int(id))
		}
	}
	slices.Sort(l)
	return slices.Compact(l), nil
}

// mustList parses what String wrote.
func mustList(text string) list {
	l, _ := parseList(text)
	return l
}

func (l list) String() string {
	var items []string
	for len(l) > 0 {
		n := 1
		for n < len(l) && l[n] == l[0]+n {
			n++
		}
		items = append(items, pick(n == 1, fmt.Sprint(l[0]), fmt.Sprint(l[0], "-", l[n-1])))
		l = l[n:]
	}
	return strings.Join(items, ",")
}

func (l list) and(other list) list {
	return slices.DeleteFunc(slices.Clone(l), func(id int) bool {
		_, found := slices.BinarySearch(other, id)
		return !found
	})
}

func (l list) within(other list) bool { return len(l.and(other)) == len(l) }

func addCpuset() {
	addPartitions()
	for _, kind := range []string{"cpus", "mems"} {
		name := "cpuset." + kind
		effective := func(c *cgroup) string { return c.effective(name).String() }
		filesV1[name] = &control{controller: cgfs.Cpuset, write: writeCpuset}
		filesV1["cpuset.effective_"+kind] = &control{controller: cgfs.Cpuset, read: effective}
		filesV1[strings.TrimSuffix(name, "s")+"_exclusive"] = &control{controller: cgfs.Cpuset, initial: "0"}
		filesV2[name] = &control{cgfs.Cpuset, belowRoot, "", nil, writeCpuset}
		filesV2[name+".effective"] = &control{controller: cgfs.Cpuset, read: effective}
	}
}

func (c *cgroup) effective(name string) list {
	own := mustList(c.values[name])
	if cpus, ok := c.partitionCPUs(name); ok {
		return cpus
	} else if !c.k.V2 || c.parent == nil {
		return own
	}
	inherited := c.parent.effective(name)
	if both := own.and(inherited); len(both) > 0 {
		return both
	}
	return inherited
}

func writeCpuset(c *cgroup, name, value string) error {
	if c.parent == nil {
		return syscall.EACCES
	}
	l, err := parseList(value)
	if err != nil {
		return err
	}
	if machine := mustList(c.root.values[name]); !l.within(machine) {
		if l[len(l)-1] > machine[len(machine)-1] {
			return syscall.ERANGE
		}
		return syscall.EINVAL
	}
	if !c.k.V2 {
		for _, child := range c.children {
			if !child.effective(name).within(l) {
				return syscall.EBUSY
			}
		}
		if !l.within(c.parent.effective(name)) {
			return syscall.EACCES
		}
	}
	if len(l) == 0 && c.values[name] != "" && c.populated() {
		return syscall.ENOSPC
	}
	c.values[name] = l.String()
	return nil
}
