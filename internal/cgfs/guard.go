package cgfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// Guard returns ErrProtected if the group is the root, or holds the caller or PID 1.
func (g *Group) Guard() error {
	return step(func() error {
		_, err := g.guard()
		return err
	})
}

// guard returns the members, unless they include what must never be frozen or killed.
func (g *Group) guard() (members, error) {
	if err := g.refuseRoot(); err != nil {
		return members{}, err
	}
	m, err := g.list()
	if err != nil {
		return members{}, err
	}
	for _, p := range protected {
		inside := listed(m.pids, p.pid)
		if !inside && m.unread != nil {
			// It could be in the part that cannot be read. A process that /proc hides
			// is another user's, and so in no cgroup that this user has locked.
			inside, err = g.holds(p.pid)
			if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
				return members{}, err
			}
		}
		if inside {
			return members{}, fmt.Errorf("%w: it holds %s", ErrProtected, p.name)
		}
	}
	return m, nil
}

var protected = [...]struct {
	pid  int
	name string
}{{os.Getpid(), "the calling process"}, {1, "PID 1"}}

func (g *Group) refuseRoot() error {
	for n := range g.counted() {
		if n.Path == "/" {
			return fmt.Errorf("%w: %s is the root", ErrProtected, n.Dir())
		}
	}
	return nil
}

// HoldsAtTop reports whether a process is known to be in the primary cgroup itself.
func (g *Group) HoldsAtTop(pid int) (inside bool) {
	_ = g.stepOnPrimary(func(h *Handle) error {
		pids, _, err := h.OwnProcs()
		inside = slices.Contains(pids, pid)
		return err
	})
	return inside
}

// holds asks the process, not the cgroups, whether its main thread is in the subtree.
func (g *Group) holds(pid int) (bool, error) {
	v1, v2, err := g.nodes[0].Hierarchy.FS.CgroupsOf(pid)
	if err != nil {
		return false, err
	}
	for n := range g.counted() {
		if p, ok := n.Hierarchy.visible(n.Hierarchy.pick(v1, v2)); ok && within(p, n.Path) {
			// If the node is still there, its path cannot have meant another cgroup.
			if _, err := n.stat(); !errors.Is(err, ErrGone) {
				return err == nil, err
			}
		}
	}
	return false, nil
}
