package devices

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

const (
	allowFile    = "devices.allow"
	denyFile     = "devices.deny"
	listFile     = "devices.list"
	unrestricted = "a *:* rwm"
)

func allowV1(ctx context.Context, g *cgfs.Group, h *cgfs.Handle, want list) error {
	if err := h.Explain("find", listFile, h.Raw.Access(listFile, false)); errors.Is(err, fs.ErrNotExist) {
		return errs.Mark(err, cgfs.ErrUnavailable)
	}
	// The kernel checks the privilege before the syntax. After this, a refusal can
	// only be about a rule.
	if err := h.Write(allowFile, "?"); !errors.Is(err, syscall.EINVAL) {
		return unprivileged(err)
	}
	text, err := h.Read(listFile)
	switch {
	case err != nil:
	case text == unrestricted:
		err = firstV1(ctx, g, h, want)
	default:
		err = replaceV1(h, want)
	}
	if errors.Is(err, syscall.EPERM) {
		return fmt.Errorf("on cgroup v1 the parent must have every device in the list: %w", err)
	}
	return err
}

var errHasChildren = fmt.Errorf("on cgroup v1 the first list must be set before the group has children: %w", syscall.EINVAL)

// firstV1 gives a list to a group that has none. The only way there is through
// the empty list, so tasks are paused meanwhile.
func firstV1(ctx context.Context, g *cgfs.Group, h *cgfs.Handle, want list) error {
	// While everything is allowed, these writes only ask whether the parent agrees.
	entries := changes(nil, want)
	if err := write(h, entries); err != nil {
		return err
	}
	// The kernel still counts a child for some milliseconds after its removal.
	return sys.Poll(ctx, func() (done bool, err error) {
		if children, err := h.Children(); err != nil {
			return false, err
		} else if len(children) > 0 {
			return false, errHasChildren
		}
		err = paused(ctx, g, func() error {
			err := h.Write(denyFile, "a")
			if errors.Is(err, syscall.EINVAL) {
				return nil
			} else if err != nil {
				return err
			}
			done = true
			// Tasks must not be left with the empty list.
			return cgfs.Undo(func() error { return write(h, entries) })
		})
		return done, err
	})
}

// paused calls f with the group's tasks frozen. Tasks that cannot be frozen must
// get their list all the same.
func paused(ctx context.Context, g *cgfs.Group, f func() error) error {
	populated, err := g.Populated()
	if err != nil {
		return err
	} else if !populated {
		return f()
	}
	if frozen, err := g.Frozen(); err != nil {
		return err
	} else if frozen {
		return f()
	}
	brief, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if err := g.Freeze(brief); err != nil {
		if err := errs.Join(cgfs.OnlyShortage(err), ctx.Err()); err != nil {
			return err
		}
		return f()
	}
	err = f()
	thawing := g.Thaw(context.WithoutCancel(ctx))
	if errors.Is(thawing, cgfs.ErrFrozen) { // by someone else, since
		return err
	}
	return errs.Join(err, thawing)
}

// replaceV1 changes the lists of a subtree, or puts them back. The kernel takes a
// whole entry from a descendant when a part of it is no longer allowed, so the
// descendants are narrowed first, from the bottom up.
func replaceV1(top *cgfs.Handle, want list) error {
	type saved struct {
		cgfs.Node
		old list
	}
	var tree []saved
	err := top.Walk(func(h *cgfs.Handle) error {
		old, err := readV1(h)
		if err == nil {
			tree = append(tree, saved{h.Node, old})
		}
		return err
	})
	if err != nil {
		return err
	}
	set := func(n cgfs.Node, target list) error {
		err := n.Do(func(h *cgfs.Handle) error {
			now, err := readV1(h)
			if err != nil {
				return err
			}
			return write(h, changes(now, target))
		})
		if n != top.Node && errors.Is(err, cgfs.ErrGone) {
			return nil
		}
		return err
	}
	for i, c := range slices.Backward(tree) {
		target := list{}
		if len(tree) > 1 {
			// Even the top keeps an entry that a wider one has made needless, since
			// removing it would remove it from the descendants too.
			target = c.old.within(want)
		}
		if i == 0 {
			maps.Copy(target, want)
			for s := range target {
				target[s] = want.over(s)
			}
		}
		if err := set(c.Node, target); err != nil {
			failures := []error{err}
			for _, c := range tree {
				failures = append(failures, cgfs.Undo(func() error { return set(c.Node, c.old) }))
			}
			return errs.Join(failures...)
		}
	}
	return nil
}

func readV1(h *cgfs.Handle) (list, error) {
	text, err := h.Read(listFile)
	if err != nil {
		return nil, err
	}
	return parseList(text)
}

// A change is one write to devices.allow or devices.deny.
type change struct {
	file string
	rule Rule
}

// changes returns the writes from one list to another. New entries come first and
// old ones go last, so that a device in both lists is always covered. An entry
// that stays shrinks before it grows, so that it never allows more than in either.
func changes(old, want list) []change {
	var first, middle, last []change
	for _, s := range want.spans() {
		if old[s] == 0 {
			first = append(first, change{allowFile, s.with(want[s])})
			continue
		}
		if lost := old[s] &^ want[s]; lost != 0 {
			middle = append(middle, change{denyFile, s.with(lost)})
		}
		if gained := want[s] &^ old[s]; gained != 0 {
			middle = append(middle, change{allowFile, s.with(gained)})
		}
	}
	for _, s := range old.spans() {
		if want[s] == 0 {
			last = append(last, change{denyFile, s.with(old[s])})
		}
	}
	return append(append(first, middle...), last...)
}

func write(h *cgfs.Handle, changes []change) error {
	for _, c := range changes {
		if err := h.Write(c.file, c.rule.String()); err != nil {
			return err
		}
	}
	return nil
}
