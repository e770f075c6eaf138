package cgfs

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// IDs is a sorted list of CPUs or memory nodes. Package cpuset has the full type, but
// sits above this one.
type IDs []int

// ParseIDs reads a list as the kernel prints it, such as "0-3,8".
func ParseIDs(text string) (IDs, error) {
	var ids IDs
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		first, last, isRange := strings.Cut(item, "-")
		if !isRange {
			last = first
		}
		from, err1 := strconv.ParseUint(first, 10, 16)
		to, err2 := strconv.ParseUint(last, 10, 16)
		if err1 != nil || err2 != nil || from > to || len(ids) > 0 && int(from) <= ids[len(ids)-1] {
			return nil, fmt.Errorf("%.80q is not a rising list such as 0-3,8", text)
		}
		for id := from; id <= to; id++ {
			ids = append(ids, int(id))
		}
	}
	return ids, nil
}

// String returns the list as the kernel prints it.
func (ids IDs) String() string {
	var items []string
	for len(ids) > 0 {
		n := 1
		for n < len(ids) && ids[n] == ids[0]+n {
			n++
		}
		item := strconv.Itoa(ids[0])
		if n > 1 {
			item += "-" + strconv.Itoa(ids[n-1])
		}
		items, ids = append(items, item), ids[n:]
	}
	return strings.Join(items, ",")
}

// Without returns the IDs that other lacks.
func (ids IDs) Without(other IDs) IDs {
	return slices.DeleteFunc(slices.Clone(ids), func(id int) bool {
		_, found := slices.BinarySearch(other, id)
		return found
	})
}

// ReadIDs reads a file such as cpuset.cpus.
func (h *Handle) ReadIDs(file string) (IDs, error) {
	text, err := h.Read(file)
	if err != nil {
		return nil, err
	}
	return ParseIDs(text)
}

// FreeIDs returns what the named child of a v1 cpuset may have in cpuset.cpus or
// cpuset.mems: all that no exclusive sibling holds. If that is nothing, the error
// matches ErrUnavailable.
func (h *Handle) FreeIDs(file, child string) (IDs, error) {
	flag := strings.TrimSuffix(file, "s") + "_exclusive"
	free, err := h.ReadIDs(file)
	if err != nil {
		return nil, err
	}
	err = h.EachChild(func(sibling *Handle) error {
		if path.Base(sibling.Path) == child {
			return nil
		}
		if exclusive, err := sibling.Read(flag); exclusive != "1" {
			return err
		}
		held, err := sibling.ReadIDs(file)
		free = free.Without(held)
		return err
	})
	if Denied(err) { // another user's cpuset; if it is in the way, the kernel refuses the list
		err = nil
	}
	if err == nil && len(free) == 0 {
		err = Unavailablef("%s/%s has nothing that is not held by a child with %s", h.Dir(), file, flag)
	}
	return free, err
}

// fillBesideExclusive fills a list of a new v1 cpuset that cannot have all of its parent's.
func (h *Handle) fillBesideExclusive(parent *Handle, file string) error {
	free, err := parent.FreeIDs(file, path.Base(h.Path))
	if err != nil {
		return err
	}
	return h.Write(file, free.String())
}
