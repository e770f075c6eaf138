package cgroupslib

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
)

// v1 limits only the sum of memory and swap, so a group with a SwapMax of 0 is still
// swapped out when an ancestor or the host is short. To prevent that, its swappiness and
// that of its descendants is held at 0. An attribute keeps the value that they had.

const (
	swappinessV1 = "memory.swappiness"
	// Older kernels take no more than 100 for a cgroup, but let it inherit more.
	maxSwappiness, oldMaxSwappiness = 200, 100
)

// swappiness returns a cgroup's own swappiness, and whether it is held at 0 instead.
func (r *reader) swappiness() (own Limit, held bool) {
	kept, err := r.h.OptionalAttr(cgfs.AttrSwappiness)
	if r.err = cmp.Or(r.err, err); kept == "" {
		return r.limit(swappinessV1), false
	}
	return r.parse(swappinessV1, kept), true
}

func parentSwappiness(n cgfs.Node) (own Limit, held bool, err error) {
	err = inParent(n, func(parent *cgfs.Handle) error {
		r := reader{h: parent}
		own, held = r.swappiness()
		return r.err
	})
	return own, held, err
}

// writeSwappiness sets a v1 group's swappiness, if want is not nil, and starts or ends the hold.
func writeSwappiness(c *change, h *cgfs.Handle, want *int, noSwap bool) (err error) {
	r := reader{h: h}
	own, wasHeld := r.swappiness()
	if r.err != nil {
		return r.err
	}
	hold := noSwap
	if !hold {
		if _, hold, err = parentSwappiness(h.Node); err != nil {
			return err
		}
	}
	if want != nil && !hold {
		if err := putSwappiness(c, h, *want); err != nil {
			return fmt.Errorf("swappiness %d: %w", *want, err)
		}
	}
	if want != nil {
		own = Max(int64(*want))
	}
	if err := holdSwappiness(c, h, own, hold); err != nil || hold == wasHeld || c.parent != nil {
		return err
	}
	return eachOwnDescendant(h, func(h *cgfs.Handle) error {
		above, heldAbove, err := parentSwappiness(h.Node)
		r := reader{h: h, err: err}
		own, held := r.swappiness()
		if wasHeld && !held { // it was made during the hold, and inherited the 0
			own = above
		}
		_, swap := r.memoryAndSwapV1()
		if r.err != nil {
			return r.err
		}
		return holdSwappiness(c, h, own, heldAbove || swap == Max(0))
	})
}

func putSwappiness(c *change, h *cgfs.Handle, n int) error {
	err := c.put(h, swappinessV1, strconv.Itoa(n))
	if errors.Is(err, syscall.EINVAL) && n > oldMaxSwappiness {
		return cgfs.Unavailablef("this kernel takes no more than %d for a cgroup", oldMaxSwappiness)
	}
	return err
}

// holdSwappiness gives a cgroup its own swappiness, or 0 in its place.
func holdSwappiness(c *change, h *cgfs.Handle, own Limit, hold bool) error {
	if hold {
		if err := c.putAttr(h, cgfs.AttrSwappiness, own.String()); err != nil {
			return err
		}
		return c.put(h, swappinessV1, "0")
	}
	err := putSwappiness(c, h, int(own.n))
	if unavailable(err) {
		err = putSwappiness(c, h, oldMaxSwappiness)
	}
	if err != nil {
		return err
	}
	return c.putAttr(h, cgfs.AttrSwappiness, "")
}
