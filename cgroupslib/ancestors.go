package cgroupslib

import (
	"path"

	"github.com/corral/corral/internal/cgfs"
)

// Some limits take more than a write to one cgroup. This file says which of a group's
// ancestors and descendants may be changed for them: only those that this module made.

// ancestors returns the cgroups above n as far as the mount shows them, nearest
// first. Own are those up to and including the top of this module's subtree. A
// borrowed cgroup has none, and nor has that top.
func ancestors(n cgfs.Node) (own, foreign []cgfs.Node, err error) {
	var all []cgfs.Node
	count := 0
	for searching := n.Owned; n.Path != "/"; {
		if searching {
			err := n.Do(func(h *cgfs.Handle) error {
				top, err := hasMark(h, cgfs.AttrClaimed, cgfs.AttrTop)
				if err != nil {
					return err
				}
				// The pool of a partition is the top only if its parent is borrowed.
				pool, err := hasMark(h, cgfs.AttrStructural)
				if searching = !top; top || pool {
					count = len(all)
				}
				return err
			})
			if err != nil {
				return nil, nil, err
			}
		}
		if n, err = n.Parent(); err != nil {
			return nil, nil, err
		}
		all = append(all, n)
	}
	return all[:count:count], all[count:], nil
}

// hasMark reports whether a cgroup has any of the attributes.
func hasMark(h *cgfs.Handle, attrs ...string) (bool, error) {
	for _, attr := range attrs {
		if value, err := h.OptionalAttr(attr); value != "" || err != nil {
			return err == nil, err
		}
	}
	return false, nil
}

// eachOwnDescendant calls f, parents first, for all that is beneath an owned cgroup,
// and for what Claim and Create made beneath a borrowed one.
func eachOwnDescendant(top *cgfs.Handle, f func(*cgfs.Handle) error) error {
	own := map[string]bool{top.Path: top.Owned}
	return top.Walk(func(h *cgfs.Handle) error {
		if h.Path == top.Path {
			return nil
		}
		if !own[path.Dir(h.Path)] {
			if marked, err := hasMark(h, cgfs.AttrClaimed, cgfs.AttrTop); !marked {
				return err
			}
		}
		own[h.Path] = true
		return f(h)
	})
}

// inParent calls f with the parent of n open, unless n is the top of its mount.
func inParent(n cgfs.Node, f func(*cgfs.Handle) error) error {
	if n.Path == "/" {
		return nil
	}
	parent, err := n.Parent()
	if err != nil {
		return err
	}
	return parent.Do(f)
}
