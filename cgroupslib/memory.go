package cgroupslib

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
)

const (
	memoryV1 = "memory.limit_in_bytes"
	// bothV1 limits memory and swap together.
	bothV1 = "memory.memsw.limit_in_bytes"
	softV1 = "memory.soft_limit_in_bytes"
)

var errSwapNeedsMemory = cgfs.Unavailablef("cgroup v1 limits swap only together with memory, so it needs a MemoryMax")

// inPages returns a limit as the kernel keeps it: in whole pages of the given
// size, and lifted if it is as much as a 64-bit or 32-bit kernel can count.
func inPages(l Limit, size int64) Limit {
	if !l.finite() {
		return l
	}
	n := l.n / size * size
	if n >= 1<<62 || n == math.MaxInt32*int64(os.Getpagesize())/size*size {
		n = Unlimited
	}
	return Max(n)
}

func paged(l Limit) Limit { return inPages(l, int64(os.Getpagesize())) }

// spell returns an amount of memory as the cgroup's version writes it.
func spell(h *cgfs.Handle, l Limit) string {
	if h.V2() {
		return l.String()
	}
	return itoa(l.n)
}

// putBytes is put for an amount in pages of the given size. It passes over the zero Limit.
func (c *change) putBytes(h *cgfs.Handle, file string, l Limit, page int64) error {
	if !l.set {
		return nil
	}
	r := reader{h: h}
	old := inPages(r.limit(file), page)
	if r.err != nil {
		return r.err
	}
	return c.replace(h, file, spell(h, old), spell(h, inPages(l, page)))
}

func (c *change) putMemory(h *cgfs.Handle, file string, l Limit) error {
	return c.putBytes(h, file, l, int64(os.Getpagesize()))
}

func readMemory(h *cgfs.Handle, l *Limits) error {
	r := reader{h: h}
	if h.V2() {
		l.MemoryMax, l.MemoryHigh = r.limit("memory.max"), r.limit("memory.high")
		l.MemoryLow, l.MemoryMin = r.limit("memory.low"), r.limit("memory.min")
		l.SwapMax = r.limit("memory.swap.max")
		if group := r.limit("memory.oom.group"); group.set {
			l.OOMGroup = new(group.n == 1)
		}
		return r.err
	}
	l.MemoryMax = paged(r.limit(memoryV1))
	if l.SwapMax = paged(r.limit(bothV1)); l.SwapMax.finite() {
		l.SwapMax.n -= l.MemoryMax.n
	}
	if l.MemoryLow = paged(r.limit(softV1)); l.MemoryLow.n == Unlimited {
		l.MemoryLow = Max(0)
	}
	if swappiness := r.limit("memory.swappiness"); swappiness.set {
		l.Swappiness = new(int(swappiness.n))
	}
	return r.err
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

func writeMemory(c *change, h *cgfs.Handle, l Limits) error {
	if h.V2() {
		return writeMemoryV2(c, h, l)
	}
	return writeMemoryV1(c, h, l)
}

func writeMemoryV2(c *change, h *cgfs.Handle, l Limits) error {
	if l.Swappiness != nil { // only 0 gets here, and this is what it is for
		l.SwapMax = cmp.Or(l.SwapMax, Max(0))
	}
	// This goes first, since it decides how much can be reclaimed.
	if err := c.putMemory(h, "memory.swap.max", l.SwapMax); err != nil {
		return err
	}
	if l.MemoryMax.finite() && !c.force {
		if err := makeRoomV2(h, paged(l.MemoryMax)); err != nil {
			return err
		}
	}
	if l.OOMGroup != nil {
		value := "0"
		if *l.OOMGroup {
			value = "1"
		}
		if err := c.put(h, "memory.oom.group", value); err != nil {
			return err
		}
	}
	for _, w := range []struct {
		file  string
		limit Limit
	}{
		{"memory.min", l.MemoryMin},
		{"memory.low", l.MemoryLow},
		{"memory.high", l.MemoryHigh},
		{"memory.max", l.MemoryMax},
	} {
		if err := c.putMemory(h, w.file, w.limit); err != nil {
			return err
		}
	}
	return nil
}

// makeRoomV2 does what v1 does by itself: reclaim down to a new limit, or refuse
// it. Left alone, v2 would take the limit and kill.
func makeRoomV2(h *cgfs.Handle, limit Limit) error {
	r := reader{h: h}
	if old := r.limit("memory.max"); !limit.finite() || old.finite() && old.n <= limit.n {
		return r.err
	}
	used := r.limit("memory.current").n
	for before := int64(math.MaxInt64); r.err == nil && limit.n < used && used < before; {
		err := h.Write("memory.reclaim", itoa(used-limit.n))
		if errors.Is(err, fs.ErrNotExist) || cgfs.Denied(err) {
			// Before Linux 5.19, count on the kernel to drop the file cache.
			for _, key := range []string{"inactive_file", "active_file"} {
				n, err := h.Key("memory.stat", key)
				used, r.err = used-int64(n), cmp.Or(r.err, err)
			}
			break
		} else if err != nil && !errors.Is(err, syscall.EAGAIN) {
			return err
		}
		before, used = used, r.limit("memory.current").n
		if err != nil {
			break // the kernel has done all that it can
		}
	}
	if r.err == nil && used > limit.n {
		return fmt.Errorf("MemoryMax is %d, but %d bytes cannot be reclaimed: %w", limit.n, used, ErrBelowUsage)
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
	if l.Swappiness != nil {
		if err := c.put(h, "memory.swappiness", itoa(int64(*l.Swappiness))); err != nil {
			return err
		}
	}
	if err := writeSoftV1(c, h, l.MemoryLow); err != nil || !l.MemoryMax.set && !l.SwapMax.set {
		return err
	}

	var old Limits
	if err := readMemory(h, &old); err != nil {
		return err
	}
	memory, swap := paged(cmp.Or(l.MemoryMax, old.MemoryMax)), paged(cmp.Or(l.SwapMax, old.SwapMax))
	both := swap // the zero Limit if swap is not accounted
	if swap.finite() {
		if both = Max(Unlimited); memory.finite() {
			both = Max(memory.n + swap.n)
		}
	}
	// Memory may never be above both together: grow from the outside in, and
	// shrink from the inside out.
	files, limits := [2]string{memoryV1, bothV1}, [2]Limit{memory, both}
	if !memory.finite() || old.MemoryMax.finite() && memory.n > old.MemoryMax.n {
		files, limits = [2]string{bothV1, memoryV1}, [2]Limit{both, memory}
	}
	for i, file := range files {
		err := c.putMemory(h, file, limits[i])
		if errors.Is(err, syscall.EBUSY) && c.force {
			if err = c.group.Kill(c.ctx); err == nil {
				err = c.putMemory(h, file, limits[i])
			}
		}
		if errors.Is(err, syscall.EBUSY) {
			return fmt.Errorf("MemoryMax is %v and SwapMax %v: %w (%w)", memory, cmp.Or(swap, Max(Unlimited)), ErrBelowUsage, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}
