package cgroupslib

import (
	"context"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Group is one cgroup, across all the hierarchies that it is in. It holds no
// descriptor, needs no Close, and is safe for concurrent use.
//
// A Group means the very cgroup that it was made for: once that is removed its
// methods return [ErrGone], even if another cgroup has taken the name.
//
// What [Host.Claim] and [Group.Create] return is owned. What [Host.Self],
// [Host.Open] and [Host.OpenAt] return is borrowed, and is never removed.
//
// Listing, freezing, killing and removing need 5 free descriptors, whatever the size and
// depth of the subtree, and hold none while they wait. All such calls of a process
// together have at most 48 open.
type Group cgfs.Group

func (g *Group) seam() *cgfs.Group { return (*cgfs.Group)(g) }

// String returns the group's path from the root, for people. On v1 that is its path in
// one hierarchy: use [Group.Location] to find the group again.
func (g *Group) String() string { return g.seam().String() }

// Owned reports whether [Group.Remove] may remove the group.
func (g *Group) Owned() bool { return g.seam().Owned() }

// Dir returns the directory that has a controller's files, or "" if the
// controller is not there. On v2 every group has freezer, cpuacct and devices,
// and the empty name gives its directory.
func (g *Group) Dir(controller string) string {
	if controller == "" {
		for _, n := range g.seam().Nodes() {
			if n.V2() {
				return n.Dir()
			}
		}
	}
	c := cgfs.ParseControllers(controller)
	n, err := g.seam().Node(c)
	if err != nil {
		return ""
	}
	// A removed group keeps its answer, so that the caller can see it is gone.
	if err := n.Do(func(h *cgfs.Handle) error { return h.Require(c) }); unavailable(err) {
		return ""
	}
	return n.Dir()
}

// Location returns where the group is, for [At] or [Host.OpenAt] in another process.
func (g *Group) Location() Location { return locationOf(g.seam().Nodes()) }

func locationOf(nodes []cgfs.Node) Location {
	if len(nodes) == 1 && nodes[0].V2() {
		return Location{V2: nodes[0].Dir()}
	}
	loc := Location{V1: map[string]string{}}
	for _, n := range nodes {
		for c := range n.Hierarchy.Controllers.Each() {
			loc.V1[c.V1Name()] = n.Dir()
		}
		if n.Hierarchy.Controllers == 0 {
			loc.V1[n.Hierarchy.Unmanaged] = n.Dir()
		}
	}
	return loc
}

// Child returns an existing child, which is owned if g is. The error matches
// fs.ErrNotExist if there is none. On v1 a child that a crash left in only some
// hierarchies is returned too: it can be removed, but no task starts in it.
func (g *Group) Child(name string) (*Group, error) {
	err := cgfs.CheckName(name)
	var child *cgfs.Group
	if err == nil {
		child, err = g.seam().Child(name)
	}
	return (*Group)(child), g.seam().Wrap("open child "+cgfs.Short(name)+" of", err)
}

// Children returns the sorted names of the group's children.
func (g *Group) Children() ([]string, error) {
	names, err := g.seam().Children()
	return names, g.seam().Wrap("list children of", err)
}

// Procs returns the sorted PIDs of the whole subtree. Zombies, and on v2
// processes outside the caller's PID namespace, are left out.
func (g *Group) Procs() ([]int, error) {
	pids, err := g.seam().Procs()
	return pids, g.seam().Wrap("list processes of", err)
}

// Freeze stops the whole subtree, and returns once it has stopped. If ctx ends
// first, it thaws the group again. It refuses with [ErrProtected] the root and any
// group that holds the caller or PID 1.
func (g *Group) Freeze(ctx context.Context) error {
	return g.do(ctx, "freeze", (*cgfs.Group).Freeze)
}

// Thaw undoes Freeze. A descendant that was frozen by itself stays so. The error
// matches [ErrFrozen] if an ancestor keeps the group frozen. It waits for descriptors
// as [Group.Kill] does.
func (g *Group) Thaw(ctx context.Context) error {
	return g.do(ctx, "thaw", (*cgfs.Group).Thaw)
}

// Frozen reports whether the group is frozen or freezing, by itself or through
// an ancestor.
func (g *Group) Frozen() (bool, error) {
	frozen, err := g.seam().Frozen()
	return frozen, g.seam().Wrap("read the state of", err)
}

// Kill kills every process in the subtree, frozen or forking, and returns once it
// is empty and thawed. The signals are sent even if ctx has already ended. It
// refuses with [ErrProtected] the root and any group that holds the caller or PID 1.
//
// If descriptors run out, it waits for them until ctx ends. A descendant that cannot be
// read does not spare the rest; it is an error only if the group cannot be seen to be empty.
func (g *Group) Kill(ctx context.Context) error {
	return g.do(ctx, "kill", (*cgfs.Group).Kill)
}

// Remove kills as [Group.Kill] does, then deletes the subtree. It returns nil if
// the group is already gone, and [ErrBorrowed] if it is not owned.
func (g *Group) Remove(ctx context.Context) error {
	return g.do(ctx, "remove", (*cgfs.Group).Remove)
}

func (g *Group) do(ctx context.Context, op string, f func(*cgfs.Group, context.Context) error) error {
	err := errs.NeedContext(ctx)
	if err == nil {
		err = f(g.seam(), ctx)
	}
	return g.seam().Wrap(op, err)
}
