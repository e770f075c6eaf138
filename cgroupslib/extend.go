package cgroupslib

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Extend returns g with a cgroup of the caller's in each v1 hierarchy where it has none. A
// scheduler makes a task's cgroup in only some, such as Nomad in neither pids nor devices,
// and a limit in any other is [ErrUnavailable]. Use the result in place of g, before the
// task starts. It is borrowed if g is. If g lacks nothing, as on v2, it is g, and parent may
// be nil.
//
// The cgroups are children of parent, which must be owned, and have the given name, which
// must be the task's alone. Those that an earlier Extend left are used again, with the limits
// that they have; any other child of that name is an error that matches fs.ErrExist.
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
	if err := checkNotTaken(g, parent, name); err != nil {
		return nil, err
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

// checkNotTaken refuses a child of parent that is a group in its own right, whose processes
// would be killed as g's. It has a cgroup where g has another, which Extend never makes.
func checkNotTaken(g, parent *cgfs.Group, name string) error {
	child, err := parent.Child(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrGone) {
		return nil
	}
	for _, n := range child.Nodes() {
		if own, err := g.Node(n.Hierarchy.Controllers); err == nil && !n.Shared && own.ID != n.ID {
			return fmt.Errorf("%s is another group's: %w", n.Dir(), fs.ErrExist)
		}
	}
	return err
}

// Retract removes the cgroups that [Group.Extend] added to g, and kills what is still in
// them, so call it before a later task is extended under the same name. The group may be that
// of a task that was recovered. Retract does nothing to any other group, a nil one included,
// or a second time.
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
