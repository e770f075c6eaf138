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

// freezer returns the handle that can freeze the members, if there is one.
func (hs handles) freezer() *Handle {
	for _, h := range hs {
		if h.Hierarchy.Controllers&Freezer != 0 {
			return h
		}
	}
	return nil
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

// frozen reports whether freezing is complete.
func (h *Handle) frozen() (bool, error) {
	if h.V2() {
		n, err := h.Key("cgroup.events", "frozen")
		return n == 1, err
	}
	state, err := h.Read("freezer.state")
	return state == "FROZEN", err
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

func (g *Group) openFreezer() (*Handle, error) {
	h, err := g.Open(Freezer)
	if err != nil {
		return nil, err
	}
	if h.V2() && h.Path != "/" && !h.Has("cgroup.freeze") && h.Raw.Alive() {
		h.Close()
		return nil, Unavailablef("the v2 freezer needs Linux 5.2")
	}
	return h, nil
}

// Frozen reports whether the group is frozen or on its way there, at its own
// request or an ancestor's. A group with no freezer never is.
func (g *Group) Frozen() (bool, error) {
	h, err := g.openFreezer()
	if errors.Is(err, ErrUnavailable) {
		return false, g.Exists()
	} else if err != nil {
		return false, err
	}
	defer h.Close()
	return h.freezing()
}

var errThawed = errors.New("it was thawed or killed before it had frozen")

// Freeze returns once the whole subtree is frozen. If it fails, it thaws what it froze.
func (g *Group) Freeze(ctx context.Context) error {
	if err := g.Guard(); err != nil {
		return err
	}
	h, err := g.openFreezer()
	if err != nil {
		return err
	}
	defer h.Close()
	if h.Shared {
		return fmt.Errorf("%w: %s is shared with other tasks", ErrProtected, h.Dir())
	}
	if _, err := (handles{h}).guard(); err != nil {
		return err
	}
	before, err := h.askedToFreeze()
	if err = errs.Join(err, ctx.Err()); err != nil {
		return err
	}
	if err := h.setFrozen(true); err != nil {
		return err
	}
	err = sys.Poll(ctx, func() (bool, error) {
		frozen, err := h.frozen()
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
		return errs.Join(err, ignoreGone(h.setFrozen(false)))
	}
	return err
}

// Thaw undoes Freeze. Descendants that were frozen by themselves stay so.
func (g *Group) Thaw(ctx context.Context) error {
	h, err := g.openFreezer()
	if err != nil {
		return err
	}
	defer h.Close()
	if err := h.thaw(); err != nil {
		return err
	}
	return sys.Poll(ctx, func() (bool, error) {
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

func (hs handles) thawTree() error {
	if f := hs.freezer(); f != nil {
		return ignoreGone(f.Walk((*Handle).thaw))
	}
	return nil
}

// ThawTree thaws the group and all its descendants. It does not wait, and does
// nothing to a group with no freezer.
func (g *Group) ThawTree() error {
	hs, err := g.openCounted()
	if err != nil {
		return err
	}
	defer hs.close()
	return hs.thawTree()
}
