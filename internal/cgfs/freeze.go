package cgfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// freezer returns the node that can freeze the members, if there is one.
func (g *Group) freezer() (Node, bool) {
	for n := range g.counted() {
		if n.Hierarchy.Controllers&Freezer != 0 {
			return n, true
		}
	}
	return Node{}, false
}

// setFrozen asks for the cgroup to be frozen or thawed, and does not wait.
func (h *Handle) setFrozen(frozen bool) error {
	switch {
	case h.V2() && frozen:
		return h.Write("cgroup.freeze", "1")
	case h.V2():
		return h.Write("cgroup.freeze", "0")
	case frozen:
		return h.Write("freezer.state", "FROZEN")
	}
	return h.Write("freezer.state", "THAWED")
}

// askedToFreeze reports whether the cgroup itself, not an ancestor, was told to freeze.
func (h *Handle) askedToFreeze() (bool, error) {
	file := "freezer.self_freezing"
	if h.V2() {
		file = "cgroup.freeze"
	}
	value, err := h.Read(file)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil // the root, or a kernel with no freezer
	}
	return value == "1", err
}

// frozen reports whether the kernel calls the cgroup frozen.
func (h *Handle) frozen() (bool, error) {
	if h.V2() {
		n, err := h.Key("cgroup.events", "frozen")
		return n == 1, err
	}
	state, err := h.Read("freezer.state")
	return state == "FROZEN", err
}

// treeFrozen reports whether every thread in the subtree has stopped.
//
// A v2 cgroup calls itself frozen as soon as either its own threads or its children are.
// So each cgroup is asked, and one that has children has its threads looked at.
func (h *Handle) treeFrozen() (bool, error) {
	if !h.V2() {
		return h.frozen()
	}
	err := h.Walk(func(c *Handle) error {
		if frozen, err := c.frozen(); !frozen {
			return cmp.Or(err, errStop)
		}
		if children, err := c.Children(); len(children) == 0 {
			return err
		}
		return c.stopAtRunningThread()
	})
	if errors.Is(err, errStop) {
		return false, nil
	}
	return err == nil, err
}

func (h *Handle) stopAtRunningThread() error {
	data, err := h.ReadInto("cgroup.threads", nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for line := range Pairs(data) {
		if tid, _ := ParseUint(line); tid != 0 { // 0 is a thread of another PID namespace
			if halted, err := h.Hierarchy.FS.Halted(int(tid)); !halted || err != nil {
				return cmp.Or(err, errStop)
			}
		}
	}
	return err
}

// freezing reports whether the cgroup is frozen or on its way there, at its own
// request or an ancestor's.
func (h *Handle) freezing() (bool, error) {
	if !h.V2() {
		if h.IsRoot() {
			return false, nil
		}
		state, err := h.Read("freezer.state")
		return err == nil && state != "THAWED", err
	}
	if asked, err := h.askedToFreeze(); asked || err != nil {
		return asked, err
	}
	frozen, err := h.frozen()
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return frozen, err
}

// stepOnFreezer calls f with the freezer's cgroup open, or returns an ErrUnavailable.
func (g *Group) stepOnFreezer(f func(*Handle) error) error {
	n, err := g.Node(Freezer)
	if err != nil {
		return err
	}
	return g.stepOn(n, func(h *Handle) error {
		if h.V2() && h.Path != "/" && !h.Has("cgroup.freeze") && h.Raw.Alive() {
			return Unavailablef("the v2 freezer needs Linux 5.2")
		}
		return f(h)
	})
}

// pollFreezer is sys.Poll for a condition on the freezer's cgroup. It waits for descriptors too.
func (g *Group) pollFreezer(ctx context.Context, cond func(*Handle) (bool, error)) error {
	return sys.Poll(ctx, func() (done bool, err error) {
		err = sys.AwaitDescriptors(ctx, func() error {
			return g.stepOnFreezer(func(h *Handle) (err error) {
				done, err = cond(h)
				return err
			})
		})
		return done, err
	})
}

// Frozen reports whether the group is frozen or on its way there, at its own
// request or an ancestor's. A group with no freezer never is.
func (g *Group) Frozen() (frozen bool, err error) {
	err = g.stepOnFreezer(func(h *Handle) error {
		frozen, err = h.freezing()
		return err
	})
	if errors.Is(err, ErrUnavailable) {
		return false, g.Exists()
	}
	return frozen, err
}

var errThawed = errors.New("it was thawed or killed before it had frozen")

// Freeze returns once the whole subtree is frozen. If it fails, it thaws what it froze.
func (g *Group) Freeze(ctx context.Context) error {
	if err := g.Guard(); err != nil {
		return err
	}
	if n, err := g.Node(Freezer); err != nil {
		return err
	} else if n.Shared {
		return fmt.Errorf("%w: %s is shared with other tasks", ErrProtected, n.Dir())
	} else if _, counted := g.freezer(); !counted {
		if err := NewGroup(g.host, n).Guard(); err != nil {
			return err
		}
	}
	var before bool
	err := g.stepOnFreezer(func(h *Handle) (err error) {
		before, err = h.askedToFreeze()
		if err = errs.Join(err, ctx.Err()); err != nil {
			return err
		}
		return h.setFrozen(true)
	})
	if err != nil {
		return err
	}
	err = g.pollFreezer(ctx, func(h *Handle) (bool, error) {
		frozen, err := h.treeFrozen()
		if frozen || err != nil {
			return frozen, err
		}
		if asked, err := h.askedToFreeze(); !asked {
			return false, cmp.Or(err, errThawed)
		}
		if h.V2() {
			return false, nil
		}
		return false, h.setFrozen(true) // v1 can miss a task, and tries again only when told to
	})
	if err != nil && !before {
		return errs.Join(err, IgnoreGone(Undo(func() error { return g.stepOnFreezer((*Handle).thaw) })))
	}
	return err
}

// Thaw undoes Freeze. Descendants that were frozen by themselves stay so. It waits for
// descriptors until ctx ends.
func (g *Group) Thaw(ctx context.Context) error {
	if err := sys.AwaitDescriptors(ctx, func() error { return g.stepOnFreezer((*Handle).thaw) }); err != nil {
		return err
	}
	return g.pollFreezer(ctx, func(h *Handle) (bool, error) {
		still, err := h.freezing()
		if still {
			err = h.keptFrozen()
		}
		return !still, err
	})
}

// keptFrozen returns ErrFrozen if an ancestor, or a later Freeze, keeps the cgroup frozen.
func (h *Handle) keptFrozen() error {
	for n, err := h.Node, error(nil); err == nil; n, err = n.Parent() {
		var asked bool
		err := n.Do(func(h *Handle) (err error) {
			asked, err = h.askedToFreeze()
			return err
		})
		if err != nil {
			return err
		} else if asked {
			return fmt.Errorf("%w, because %s is", ErrFrozen, n.Dir())
		}
	}
	return nil
}

func (h *Handle) thaw() error {
	if asked, err := h.askedToFreeze(); !asked {
		return err
	}
	return h.setFrozen(false)
}

// ThawTree thaws the group and all its descendants. It does not wait, and does
// nothing to a group with no freezer.
func (g *Group) ThawTree() error {
	n, ok := g.freezer()
	if !ok {
		return g.Exists()
	}
	err := g.stepOn(n, func(h *Handle) error { return h.Walk((*Handle).thaw) })
	if errors.Is(err, ErrGone) {
		return g.Exists()
	}
	return err
}
