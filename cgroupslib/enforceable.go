package cgroupslib

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/corral/corral/internal/cgfs"
)

// Skipped is a limit that cannot be enforced.
type Skipped struct {
	// Field is the name of a field of [Limits].
	Field string
	// Err says why, and matches [ErrUnavailable]. To store it, use String.
	Err error
}

// String returns the field and the reason.
func (s Skipped) String() string { return fmt.Sprintf("%s: %v", s.Field, s.Err) }

// Enforceable is the explicit choice of best effort. It returns those of the
// limits that a child of g can have, and why it cannot have the others. A bad
// value is still an error. A nil Group can enforce nothing, so a driver that
// could not claim a parent needs no other code.
//
// Where g itself does not show what a child can do, as at the root, it makes a child
// and removes it again.
func (g *Group) Enforceable(limits Limits) (Limits, []Skipped, error) {
	return g.sift(limits, checkChild)
}

// Settable is [Group.Enforceable] for [Group.Set]: it returns those of the limits that
// g itself can be given, as when a scheduler has made the group.
func (g *Group) Settable(limits Limits) (Limits, []Skipped, error) {
	return g.sift(limits, checkOwn)
}

func (g *Group) sift(limits Limits, check func(*cgfs.Group, *knob, Limits) error) (Limits, []Skipped, error) {
	if err := limits.Validate(); err != nil {
		return Limits{}, nil, g.seam().Wrap("check limits for", err)
	}
	var skipped []Skipped
	for _, k := range limits.knobs() {
		err := cgfs.Unavailablef("the task has no cgroup")
		if len(g.seam().Nodes()) > 0 {
			err = check(g.seam(), k, limits)
		}
		switch {
		case err == nil:
			continue
		case !unavailable(err):
			return Limits{}, nil, g.seam().Wrap("check limits for", err)
		case !k.moot(g.seam(), limits):
			skipped = append(skipped, Skipped{Field: k.field, Err: err})
		}
		k.clear(&limits)
	}
	return limits, skipped, nil
}

// checkOwn checks that g could be given one limit.
func checkOwn(g *cgfs.Group, k *knob, limits Limits) error {
	h, err := openOwn(g, k.controller)
	if err != nil {
		return err
	}
	defer h.Close()
	file, err := k.find(h, limits)
	if err != nil {
		return err
	}
	if err := h.CanWrite(file); cgfs.Denied(err) {
		return cgfs.Mark(err, ErrUnavailable)
	} else if err != nil {
		return err
	}
	switch {
	case k.field == "SwapMax":
		return checkSwap(h, limits)
	case k.field == "MemoryLow" && !h.V2():
		return checkChild(g, k, limits)
	}
	return nil
}

// checkChild checks that a new child of g could have one limit.
func checkChild(g *cgfs.Group, k *knob, limits Limits) error {
	if err := canPassOn(g, k.controller); err != nil {
		return err
	}
	n, err := g.Node(k.controller)
	if err != nil {
		return err
	}
	if k.field == "SwapMax" && !n.V2() && limits.SwapMax.finite() && !limits.MemoryMax.finite() {
		return errSwapNeedsMemory
	}
	return n.Do(func(h *cgfs.Handle) error {
		// Only a trial shows whether a v1 soft limit sticks.
		trial := k.field == "MemoryLow" && !n.V2()
		if _, err := k.find(h, limits); !trial && (err == nil || !h.IsRoot()) {
			return err
		}
		probe, err := makeChild(n, fmt.Sprintf("corral-probe-%016x", rand.Uint64()), k.controller)
		if err != nil {
			return err
		}
		defer probe.Close()
		if _, err = k.find(probe, limits); err == nil && trial {
			err = writeSoftV1(&change{ctx: context.Background()}, probe, limits.MemoryLow)
		}
		return cgfs.Join(err, discard(g.Host(), []cgfs.Node{probe.Node}))
	})
}
