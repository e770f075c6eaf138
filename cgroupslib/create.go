package cgroupslib

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/corral/corral/internal/cgfs"
)

func unavailable(err error) bool { return errors.Is(err, ErrUnavailable) }

// Create makes an owned child with the given limits, or fails and leaves none.
// The error matches fs.ErrExist if the child is there, and [ErrUnavailable] if a
// limit cannot be enforced.
//
// A name has 1 to 255 bytes, holds no "/", "..", NUL or newline, and is not one
// that a control file could have, such as "tasks" or "cpu.x".
//
// On v2 the child of an owned group gets every controller that the group has. A
// borrowed group is changed as little as will do: it passes on what the limits
// need, and memory and pids for their counters.
func (g *Group) Create(ctx context.Context, name string, limits Limits) (*Group, error) {
	child, err := create(ctx, g.seam(), name, limits)
	return (*Group)(child), g.seam().Wrap("create "+name+" in", err)
}

func create(ctx context.Context, g *cgfs.Group, name string, limits Limits) (*cgfs.Group, error) {
	if err := cgfs.Join(cgfs.CheckName(name), limits.Validate(), ctx.Err()); err != nil {
		return nil, err
	}
	var needed cgfs.Controller
	for _, k := range limits.knobs() {
		if err := canPassOn(g, k.controller); unavailable(err) && k.moot(g, limits) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", k.field, err)
		}
		needed |= k.controller
	}

	var nodes, made []cgfs.Node
	var refused error
	unlock := func() {}
	defer func() { unlock() }()
	fail := func(err error) (*cgfs.Group, error) {
		unlock()
		return nil, cgfs.Join(err, discard(g.Host(), made))
	}
	for _, n := range g.Nodes() {
		if n.Shared {
			nodes = append(nodes, n)
			continue
		}
		child, err := makeChild(n, name, needed)
		switch {
		case errors.Is(err, ErrNotDelegated) && n.Hierarchy.Controllers&needed == 0 && !n.Owned:
			refused = err // a hierarchy that we may not write, and do not need
			continue
		case err != nil:
			return fail(err)
		}
		if len(made) == 0 {
			// The lock tells a reconcile that this one is still being made.
			_, _ = child.Raw.TryLock()
			unlock = sync.OnceFunc(child.Close)
		} else {
			child.Close()
		}
		nodes, made = append(nodes, child.Node), append(made, child.Node)
	}
	if len(made) == 0 {
		return nil, cmp.Or(refused, g.Exists())
	}
	child := cgfs.NewGroup(g.Host(), nodes...)
	if err := set(ctx, child, limits, setConfig{}); err != nil {
		return fail(err)
	}
	return child, nil
}

// canPassOn checks, changing nothing, that a child of g could have a controller.
func canPassOn(g *cgfs.Group, c cgfs.Controller) error {
	n, err := g.Node(c)
	if err != nil {
		return err
	}
	if n.Shared {
		return cgfs.Unavailablef("%s is shared with other tasks", n.Dir())
	}
	return n.Do(func(h *cgfs.Handle) error {
		if err := canMakeChildren(h); err != nil {
			return err
		}
		_, err := h.CanEnable(c)
		return err
	})
}

func canMakeChildren(h *cgfs.Handle) error {
	err := h.CanWrite(".")
	if cgfs.Denied(err) {
		return fmt.Errorf("%w (%w)", ErrNotDelegated, err)
	}
	return err
}

// makeChild makes and opens a child of n that has the needed controllers.
func makeChild(n cgfs.Node, name string, needed cgfs.Controller) (child *cgfs.Handle, err error) {
	err = n.Do(func(h *cgfs.Handle) error {
		if h.V2() && !h.Has(name) {
			if err := passOn(h, needed); err != nil {
				return err
			}
		}
		if child, err = h.Mkdir(name); cgfs.Denied(err) {
			return fmt.Errorf("%w (%w)", ErrNotDelegated, err)
		}
		return err
	})
	return child, err
}

func passOn(h *cgfs.Handle, needed cgfs.Controller) error {
	needed &= h.Hierarchy.Controllers
	wished, err := h.Offered()
	if err != nil {
		return err
	}
	if !h.Owned {
		wished &= cgfs.Memory | cgfs.Pids
	}
	if err := h.Enable(needed | wished); !unavailable(err) {
		return err
	}
	return h.Enable(needed)
}

// Skipped is a limit that cannot be enforced.
type Skipped struct {
	// Field is the name of a field of [Limits].
	Field string
	// Err says why, and matches [ErrUnavailable].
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
	if err := limits.Validate(); err != nil {
		return Limits{}, nil, g.seam().Wrap("check limits for", err)
	}
	var skipped []Skipped
	for _, k := range limits.knobs() {
		err := checkChild(g.seam(), k, limits)
		switch {
		case err == nil, unavailable(err) && k.moot(g.seam(), limits):
		case unavailable(err):
			skipped = append(skipped, Skipped{Field: k.field, Err: err})
			k.clear(&limits)
		default:
			return Limits{}, nil, g.seam().Wrap("check limits for", err)
		}
	}
	return limits, skipped, nil
}

// checkChild checks that a new child of g could have one limit.
func checkChild(g *cgfs.Group, k *knob, limits Limits) error {
	if len(g.Nodes()) == 0 {
		return cgfs.Unavailablef("the task has no cgroup")
	}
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
		if err := k.check(h, limits); !trial && (err == nil || !h.IsRoot()) {
			return err
		}
		probe, err := makeChild(n, fmt.Sprintf("corral-probe-%016x", rand.Uint64()), k.controller)
		if err != nil {
			return err
		}
		defer probe.Close()
		if err = k.check(probe, limits); err == nil && trial {
			err = writeSoftV1(&change{ctx: context.Background()}, probe, limits.MemoryLow)
		}
		return cgfs.Join(err, discard(g.Host(), []cgfs.Node{probe.Node}))
	})
}
