package cgroupslib

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

func readMemoryV2(h *cgfs.Handle, l *Limits) error {
	r := reader{h: h}
	l.MemoryMax, l.MemoryHigh = r.limit("memory.max"), r.limit("memory.high")
	l.MemoryLow, l.MemoryMin = r.limit(cgfs.MemoryLow), r.limit(cgfs.MemoryMin)
	l.SwapMax = r.limit("memory.swap.max")
	if group := r.limit("memory.oom.group"); group.set {
		l.OOMGroup = new(group.n == 1)
	}
	return r.err
}

func writeMemoryV2(c *change, h *cgfs.Handle, l Limits) error {
	if l.Swappiness != nil { // only 0 gets here, which on v2 turns swap off
		l.SwapMax = cmp.Or(l.SwapMax, Max(0))
	}
	// This goes first, since it decides how much can be reclaimed.
	if err := c.putMemory(h, "memory.swap.max", l.SwapMax); err != nil {
		return err
	}
	if l.MemoryMax.finite() && !c.force {
		if err := makeRoomV2(c.ctx, h, paged(l.MemoryMax)); err != nil {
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
	if err := writeProtection(c, h, cgfs.MemoryMin, l.MemoryMin); err != nil {
		return err
	}
	if err := writeProtection(c, h, cgfs.MemoryLow, l.MemoryLow); err != nil {
		return err
	}
	if err := c.putMemory(h, "memory.high", l.MemoryHigh); err != nil {
		return err
	}
	return c.putMemory(h, "memory.max", l.MemoryMax)
}

// makeRoomV2 does what v1 does by itself: reclaim down to a new limit, or refuse
// it. Left alone, v2 would take the limit and kill.
func makeRoomV2(ctx context.Context, h *cgfs.Handle, limit Limit) error {
	r := reader{h: h}
	used := r.limit("memory.current").n
	if !limit.finite() || used <= limit.n {
		return r.err
	}
	if old := r.limit("memory.max"); old.finite() && old.n <= limit.n {
		return r.err
	}
	var err error
	for before := int64(math.MaxInt64); err == nil && r.err == nil && limit.n < used && used < before; {
		err = h.Write("memory.reclaim", itoa(used-limit.n))
		before, used = used, r.limit("memory.current").n
	}
	old := errors.Is(err, fs.ErrNotExist) || cgfs.Denied(err) // Linux 5.19 brought the file
	switch {
	case r.err != nil:
		return r.err
	case err != nil && !old && !errors.Is(err, syscall.EAGAIN): // EAGAIN: it has done all that it can
		return err
	case used > limit.n && (old || nearlyFits(used, limit.n)):
		if used, err = reclaimWithHigh(ctx, h, limit); err != nil {
			return err
		}
	}
	if used > limit.n {
		return fmt.Errorf("MemoryMax is %d, but %d bytes cannot be reclaimed: %w", limit.n, used, ErrBelowUsage)
	}
	return nil
}

// reclaimWithHigh lowers memory.high for a moment, and returns what is then in use.
// That reclaims without killing and, unlike memory.reclaim, takes back what the CPUs
// have charged ahead.
func reclaimWithHigh(ctx context.Context, h *cgfs.Handle, limit Limit) (used int64, err error) {
	r := reader{h: h}
	high := r.limit("memory.high")
	if r.err != nil {
		return 0, r.err
	}
	_, err = sys.PollFor(ctx, refundTimeout, func() (bool, error) {
		err := h.Write("memory.high", limit.String())
		used = r.limit("memory.current").n
		return used <= limit.n || !nearlyFits(used, limit.n), cmp.Or(err, r.err)
	})
	return used, errs.Join(err, cgfs.Undo(func() error { return h.Write("memory.high", high.String()) }))
}
