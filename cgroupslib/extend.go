package cgroupslib

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Extend returns g with a cgroup of the caller's in each v1 hierarchy where it has none. A
// scheduler makes a task's cgroup in only some, such as Nomad in neither pids nor devices,
// and a limit in any other is [ErrUnavailable]. Use the result in place of g, before the
// task starts. If g lacks nothing, as on v2, it is g, and parent may be nil.
//
// The cgroups are children of parent, which must be owned, and have the given name, which
// must be the task's alone. Those that exist are used again, with the limits that they have.
// [Group.Retract] removes them. After a crash, parent's [Group.Reconcile] does.
func (g *Group) Extend(ctx context.Context, parent *Group, name string) (*Group, error) {
	extended, err := extend(ctx, g.seam(), parent.seam(), name)
	if err != nil {
		return nil, g.seam().Wrap("extend", err)
	}
	return (*Group)(extended), nil
}

func extend(ctx context.Context, g, parent *cgfs.Group, name string) (*cgfs.Group, error) {
	if err := errs.Join(errs.CheckContext(ctx), cgfs.CheckName(name), g.Exists()); err != nil {
		return nil, err
	}
	lacks := func(h *cgfs.Hierarchy) bool {
		_, err := g.Node(h.Controllers)
		return err != nil
	}
	switch {
	case !slices.ContainsFunc(g.Host().Hierarchies(), lacks):
		return g, nil
	case len(parent.Nodes()) == 0 || parent.Nodes()[0].Hierarchy.FS != g.Nodes()[0].Hierarchy.FS:
		return nil, errs.Invalidf("it takes a parent from Claim on the same host")
	case !parent.Owned():
		return nil, parent.Wrap("use", ErrBorrowed)
	}
	var made []cgfs.Node
	for _, n := range parent.Nodes() {
		if n.Shared || !lacks(n.Hierarchy) {
			continue
		}
		// Each hierarchy is done by itself, which also completes what a crash has left.
		place := cgfs.NewGroup(g.Host(), n)
		child, err := create(ctx, place, name, Limits{})
		if err == nil {
			made = append(made, child.Nodes()...)
		} else if errors.Is(err, fs.ErrExist) {
			child, err = place.Child(name)
		}
		if err != nil {
			return nil, errs.Join(err, discard(g.Host(), made))
		}
		added := child.Nodes()[0]
		added.Added = true
		g = g.With(added)
	}
	return g, nil
}

// Retract removes the cgroups that [Group.Extend] added to g, and kills what is still in
// them. G may also be the cgroup of a task that was recovered. Retract does nothing to any
// other group, a nil one included, or a second time.
func (g *Group) Retract(ctx context.Context) error {
	return g.do(ctx, "retract", func(g *cgfs.Group, ctx context.Context) error {
		var added []cgfs.Node
		for _, n := range g.Nodes() {
			if n.Added {
				added = append(added, n)
			}
		}
		if len(added) == 0 {
			return nil
		}
		return cgfs.NewGroup(g.Host(), added...).Remove(ctx)
	})
}
