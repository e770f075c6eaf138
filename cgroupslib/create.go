package cgroupslib

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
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
// need, and memory and pids for their counters. No task can start in g while it has
// such children.
func (g *Group) Create(ctx context.Context, name string, limits Limits) (*Group, error) {
	child, err := create(ctx, g.seam(), name, limits)
	if err != nil {
		return nil, g.seam().Wrap("create "+cgfs.Short(name)+" in", err)
	}
	return (*Group)(child), nil
}

func create(ctx context.Context, g *cgfs.Group, name string, limits Limits) (*cgfs.Group, error) {
	if err := errs.Join(cgfs.CheckName(name), limits.Validate(), errs.CheckContext(ctx)); err != nil {
		return nil, err
	}
	var needed cgfs.Controller
	for _, k := range limits.knobs() {
		if needed&k.controller != 0 || alwaysPassesOn(g, k.controller) {
			needed |= k.controller
			continue
		}
		if err := canPassOn(g, k.controller); unavailable(err) && k.holdsAnyway(g, limits) {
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
		return nil, errs.Join(err, discard(g.Host(), made))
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
			child.MarkCreated(time.Now())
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
	if err := set(ctx, child, limits, setConfig{parent: g}); err != nil {
		return fail(err)
	}
	return child, nil
}

// alwaysPassesOn reports whether every child of g has a controller. An owned v1 cgroup
// has nothing to enable, and Create fails if it cannot make the child there.
func alwaysPassesOn(g *cgfs.Group, c cgfs.Controller) bool {
	n, err := g.Node(c)
	return err == nil && !n.V2() && n.Owned && !n.Shared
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
		if h.V2() {
			if err := passOn(h, name, needed); err != nil {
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

// passOn enables the controllers for a new child of a v2 cgroup. It changes nothing if the
// name is taken.
func passOn(h *cgfs.Handle, name string, needed cgfs.Controller) error {
	needed &= h.Hierarchy.Controllers &^ cgfs.Builtin
	wished := h.Hierarchy.Controllers &^ cgfs.Builtin
	if !h.Owned {
		wished &= cgfs.Memory | cgfs.Pids
	}
	if needed|wished == 0 {
		return nil
	}
	if enabled, err := h.Enabled(); err != nil || (needed|wished)&^enabled == 0 || h.Has(name) {
		return err
	}
	offered, err := h.Offered()
	if err != nil {
		return err
	}
	wished &= offered
	if err := h.EnableForNow(needed | wished); !unavailable(err) {
		return err
	}
	return h.EnableForNow(needed)
}
