package cgroupslib

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/sys"
)

const (
	memoryV1 = "memory.limit_in_bytes"
	// memswV1 limits memory and swap together.
	memswV1 = "memory.memsw.limit_in_bytes"
	softV1  = "memory.soft_limit_in_bytes"
)

var errSwapNeedsMemory = cgfs.Unavailablef("cgroup v1 limits swap only together with memory, so it needs a MemoryMax")

func readMemoryV1(h *cgfs.Handle, l *Limits) error {
	r := reader{h: h}
	l.MemoryMax, l.SwapMax = r.memoryAndSwapV1()
	if l.MemoryLow = paged(r.limit(softV1)); l.MemoryLow.n == Unlimited {
		l.MemoryLow = Max(0)
	}
	if own, _ := r.swappiness(); own.set {
		l.Swappiness = new(int(own.n))
	}
	return r.err
}

// memoryAndSwapV1 returns the zero Limit for swap if it is not accounted.
func (r *reader) memoryAndSwapV1() (memory, swap Limit) {
	memory, swap = paged(r.limit(memoryV1)), paged(r.limit(memswV1))
	if swap.finite() {
		swap.n -= memory.n
	}
	return memory, swap
}

// checkSwap refuses a v1 swap limit that has no memory limit to be added to.
func checkSwap(h *cgfs.Handle, l Limits) error {
	if h.V2() || !l.SwapMax.finite() {
		return nil
	}
	r := reader{h: h}
	if memory := paged(cmp.Or(l.MemoryMax, r.limit(memoryV1))); r.err == nil && !memory.finite() {
		return errSwapNeedsMemory
	}
	return r.err
}

// writeSoftV1 reads the limit back, because kernels that have dropped soft limits
// still have the file, and take any write.
func writeSoftV1(c *change, h *cgfs.Handle, low Limit) error {
	if low = paged(low); low == Max(0) {
		low = Max(Unlimited) // a soft limit of 0 would single the group out for reclaim
	}
	if !low.set {
		return nil
	}
	err := c.putMemory(h, softV1, low)
	r := reader{h: h}
	if errors.Is(err, syscall.EOPNOTSUPP) || err == nil && paged(r.limit(softV1)) != low && r.err == nil {
		return cgfs.Unavailablef("MemoryLow: this kernel ignores the v1 soft limit")
	}
	return cmp.Or(err, r.err)
}

func writeMemoryV1(c *change, h *cgfs.Handle, l Limits) error {
	if err := writeSoftV1(c, h, l.MemoryLow); err != nil || !l.MemoryMax.set && !l.SwapMax.set && l.Swappiness == nil {
		return err
	}
	r := reader{h: h}
	oldMemory, oldSwap := r.memoryAndSwapV1()
	if r.err != nil {
		return r.err
	}
	memory, swap := paged(cmp.Or(l.MemoryMax, oldMemory)), paged(cmp.Or(l.SwapMax, oldSwap))
	if memory.finite() {
		if err := coverChildrenV1(h); err != nil {
			return err
		}
	}
	// This goes before the limits, since it decides how much can be reclaimed.
	if noSwap := memory.finite() && swap == Max(0); l.Swappiness != nil || noSwap || oldSwap == Max(0) {
		if err := writeSwappiness(c, h, l.Swappiness, noSwap); err != nil {
			return err
		}
	}

	both := swap // the zero Limit if swap is not accounted
	if swap.finite() {
		if both = Max(Unlimited); memory.finite() {
			both = Max(memory.n + swap.n)
		}
	}
	// Memory may never be above the limit on memory and swap: raise that one
	// first, and lower it last.
	files, limits := [2]string{memoryV1, memswV1}, [2]Limit{memory, both}
	if !memory.finite() || oldMemory.finite() && memory.n > oldMemory.n {
		files, limits = [2]string{memswV1, memoryV1}, [2]Limit{both, memory}
	}
	for i, file := range files {
		if err := putLimitV1(c, h, file, limits[i]); errors.Is(err, syscall.EBUSY) {
			return fmt.Errorf("MemoryMax is %v and SwapMax %v: %w (%w)", memory, cmp.Or(swap, Max(Unlimited)), ErrBelowUsage, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// putLimitV1 gives EBUSY if the group does not fit.
func putLimitV1(c *change, h *cgfs.Handle, file string, limit Limit) (err error) {
	put := func() (done bool, _ error) {
		if err = c.putMemory(h, file, limit); !errors.Is(err, syscall.EBUSY) {
			return true, nil
		}
		r := reader{h: h}
		used := r.limit(strings.Replace(file, "limit", "usage", 1))
		return !nearlyFits(used.n, limit.n), r.err
	}
	_, failure := sys.PollFor(c.ctx, refundTimeout, put)
	if failure == nil && c.force && errors.Is(err, syscall.EBUSY) {
		if failure = c.group.Kill(c.ctx); failure == nil {
			_, failure = sys.PollFor(c.ctx, refundTimeout, put)
		}
	}
	return cmp.Or(failure, err)
}

// hierarchyV1 is 0 in a cgroup whose limits and counters leave out its children. Before
// Linux 5.11 that is the default. A new cgroup copies it, and it can be changed only
// while there are no children.
const hierarchyV1 = "memory.use_hierarchy"

// coverChildrenV1 makes a cgroup's limits and counters cover its children, unless it is too
// late for that. The limits then still bind the cgroup's own processes.
func coverChildrenV1(h *cgfs.Handle) error {
	r := reader{h: h}
	if r.text(hierarchyV1) != "0" {
		return r.err
	}
	if err := h.Write(hierarchyV1, "1"); !errors.Is(err, syscall.EBUSY) && !cgfs.Denied(err) {
		return err
	}
	return nil
}

// checkCoversChildrenV1 returns a partialError if it is too late for coverChildrenV1.
func checkCoversChildrenV1(h *cgfs.Handle) error {
	r := reader{h: h}
	if r.text(hierarchyV1) != "0" {
		return r.err
	}
	if children, err := h.Children(); len(children) == 0 {
		return err
	}
	return partialError{cgfs.Unavailablef("it does not bind the children of %s, which were made while its %s was 0", h.Dir(), hierarchyV1)}
}
