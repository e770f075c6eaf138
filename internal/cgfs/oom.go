package cgfs

import (
	"cmp"
	"errors"
	"io/fs"
	"sync"

	"github.com/corral/corral/internal/sys"
)

// OOMKills returns the number of OOM kills in the whole subtree. The error
// matches ErrUnavailable where they are not counted.
func (g *Group) OOMKills() (kills uint64, err error) {
	n, err := g.Node(Memory)
	if err != nil {
		return 0, err
	}
	err = g.stepOn(n, func(h *Handle) error {
		if kills, err = h.OOMKills(); errors.Is(err, ErrUnavailable) {
			return cmp.Or(h.Require(Memory), err) // the more exact cause
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return kills, nil
}

// OOMKills returns the number of OOM kills in the whole subtree.
func (h *Handle) OOMKills() (total uint64, err error) {
	err = h.EachOOMCounter(func(_ ID, kills uint64) { total += kills })
	return total, err
}

// EachOOMCounter calls f with every counter that adds to the subtree's OOM kills.
func (h *Handle) EachOOMCounter(f func(id ID, kills uint64)) error {
	file := "memory.oom_control"
	if h.V2() {
		file = "memory.events"
	}
	count := func(c *Handle) error {
		kills, err := c.Key(file, "oom_kill")
		switch {
		case err == nil:
			f(c.ID, kills)
		case errors.Is(err, fs.ErrNotExist) && c != h:
			return nil // a v2 descendant without the controller counts in its parent
		case errors.Is(err, fs.ErrNotExist):
			return Unavailablef("OOM kills are not counted here: %w", err)
		}
		return err
	}
	if h.CountsSubtree() {
		return count(h)
	}
	return h.Walk(count)
}

// CountsSubtree reports whether the cgroup's own counter covers its descendants.
func (h *Handle) CountsSubtree() bool { return h.V2() && !h.Hierarchy.LocalEvents }

// OnOOM calls wake when the cgroup runs out of memory, and on v2 at once if it has had an OOM
// kill. Wake must not block. The subscription holds a descriptor, and outlives the handle.
func (h *Handle) OnOOM(wake func()) (stop func(), err error) {
	if h.V2() {
		return h.Raw.OnCount("memory.events", "oom_kill", wake)
	}
	events, err := h.Raw.OnEvent("memory.oom_control", "", wake)
	if err != nil {
		return nil, err
	}
	return events.Close, nil
}

// A cgroup's counters go with it, and its last notification may not have been
// sent yet. So watchers in this process get to read them before this process removes it.
var removalHooks struct {
	sync.Mutex
	all map[*removalHook]struct{}
}

type removalHook struct {
	node Node
	hook func() error
}

// BeforeRemoval calls hook before this process removes n, or a cgroup above or
// beneath it, if an OOM kill was counted there. The removal is put off while hook runs
// out of descriptors. Hook runs within a step, so it must not call a Group's methods.
func (n Node) BeforeRemoval(hook func() error) (stop func()) {
	l := &removalHook{n, hook}
	removalHooks.Lock()
	defer removalHooks.Unlock()
	if removalHooks.all == nil {
		removalHooks.all = map[*removalHook]struct{}{}
	}
	removalHooks.all[l] = struct{}{}
	return func() {
		removalHooks.Lock()
		defer removalHooks.Unlock()
		delete(removalHooks.all, l)
	}
}

// runRemovalHooks calls what BeforeRemoval was given. It fails only for lack of descriptors.
func (n Node) runRemovalHooks() error {
	removalHooks.Lock()
	watched := len(removalHooks.all) > 0
	removalHooks.Unlock()
	if !watched {
		return nil
	}
	var kills uint64
	err := n.Do(func(h *Handle) (err error) {
		kills, err = h.OOMKills()
		return err
	})
	if sys.OutOfDescriptors(err) || kills == 0 {
		return OnlyShortage(err)
	}
	var hooks []func() error
	removalHooks.Lock()
	for l := range removalHooks.all {
		related := within(n.Path, l.node.Path) || within(l.node.Path, n.Path)
		if related && l.node.Hierarchy.FS == n.Hierarchy.FS && l.node.ID.Dev == n.ID.Dev {
			hooks = append(hooks, l.hook)
		}
	}
	removalHooks.Unlock()
	for _, hook := range hooks {
		if err := hook(); sys.OutOfDescriptors(err) {
			return err
		}
	}
	return nil
}
