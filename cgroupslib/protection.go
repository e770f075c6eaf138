package cgroupslib

import (
	"math"

	"github.com/corral/corral/internal/cgfs"
)

// This file implements MemoryMin and MemoryLow on v2, where a group is protected only
// as far as all its ancestors are.

// writeProtection sets one of a group's protection files, and makes its own
// ancestors cover it.
func writeProtection(c *change, h *cgfs.Handle, file string, l Limit) error {
	if !l.set || c.parent != nil && l.n == 0 {
		return nil
	}
	own, _, err := ancestors(h.Node)
	if err != nil {
		return err
	}
	raised, err := hasMark(h, file)
	if err != nil {
		return err
	}
	if raised { // for the sake of its children
		own = append([]cgfs.Node{h.Node}, own...)
	}
	cover := func() error {
		for _, n := range own {
			if err := n.Do(func(h *cgfs.Handle) error { return h.CoverChildren(file) }); err != nil {
				return err
			}
		}
		return nil
	}
	before := len(c.undo)
	if raised {
		err = c.putAttr(h, file, paged(l).String())
	} else {
		err = c.putMemory(h, file, l)
	}
	if err != nil || l.n == 0 && len(c.undo) == before {
		return err
	}
	// In a rollback this goes last, when the group has its old value again.
	c.undo = append([]func() error{cover}, c.undo...)
	return cover()
}

// A partialError reports a limit that can be set, but will not hold in full.
type partialError struct{ error }

func (w partialError) Unwrap() error { return w.error }

// checkProtection returns a partialError if one of the cgroups, which are above a
// group and not this module's, has less in a protection file than the group wants.
func checkProtection(foreign []cgfs.Node, file string, want Limit) error {
	amount := func(l Limit) int64 {
		if l = paged(l); l.n == Unlimited {
			return math.MaxInt64
		}
		return l.n
	}
	for _, n := range foreign {
		var has Limit
		err := n.Do(func(h *cgfs.Handle) error {
			r := reader{h: h}
			has = r.limit(file) // the root has none, and needs none
			return r.err
		})
		if err != nil {
			return err
		}
		if has.set && amount(has) < amount(want) {
			return partialError{cgfs.Unavailablef("%s has a %s of %v, so it may not hold when the host is short of memory; set that on every ancestor, under systemd with MemoryMin= and MemoryLow=", n.Dir(), file, has)}
		}
	}
	return nil
}

// checkOwnProtection is checkProtection for n itself.
func checkOwnProtection(n cgfs.Node, file string, want Limit) error {
	_, foreign, err := ancestors(n)
	if err != nil {
		return err
	}
	return checkProtection(foreign, file, want)
}

// checkChildProtection is checkProtection for a new child of n.
func checkChildProtection(n cgfs.Node, file string, want Limit) error {
	_, foreign, err := ancestors(n)
	if err != nil {
		return err
	}
	if !n.Owned {
		foreign = append([]cgfs.Node{n}, foreign...)
	}
	return checkProtection(foreign, file, want)
}

func protectionOf(k *knob, l Limits) Limit {
	if k.v2 == cgfs.MemoryMin {
		return l.MemoryMin
	}
	return l.MemoryLow
}

func (k *knob) protects(n cgfs.Node) bool {
	return n.V2() && (k.v2 == cgfs.MemoryMin || k.v2 == cgfs.MemoryLow)
}
