package durable

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
)

// The names of the parent's children are a stored format.
const supervisorsName = "supervisors"

func cgroupName(task string) string { return "task-" + task }

// create makes a child, on the shared CPUs unless it picks its own. Without cgroups it
// returns nil, if the child asks for nothing that needs one.
func (p Parent) create(ctx context.Context, name string, limits cgroupslib.Limits, pick func(cpuset.Set) (cpuset.Set, error)) (*cgroupslib.Group, error) {
	switch {
	case pick != nil && p.Partition == nil:
		return nil, fmt.Errorf("reserve CPUs for %s: %w", name, p.Unavailable)
	case pick != nil:
		g, _, err := p.Partition.ReserveFunc(ctx, name, pick, limits)
		return g, err
	case p.Partition != nil:
		return p.Partition.Share(ctx, name, limits)
	case p.Group != nil:
		return p.Group.Create(ctx, name, limits)
	}
	_, skipped, err := p.Group.Enforceable(limits)
	if len(skipped) > 0 {
		err = fmt.Errorf("set %s for %s: %w", skipped[0].Field, name, p.Unavailable)
	}
	return nil, err
}

func (p Parent) child(name string) (*cgroupslib.Group, error) {
	switch {
	case p.Partition != nil:
		return p.Partition.Group(name)
	case p.Group != nil:
		return p.Group.Child(name)
	}
	return nil, fs.ErrNotExist
}

func (p Parent) remove(ctx context.Context, name string) error {
	if p.Partition != nil {
		return p.Partition.Release(ctx, name)
	}
	g, err := p.child(name)
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	return g.Remove(ctx)
}

// supervisors returns their cgroup. An empty one is made anew, since on v1 a crash may
// have left it in only some hierarchies.
func (p Parent) supervisors(ctx context.Context) (*cgroupslib.Group, error) {
	if g, err := p.child(supervisorsName); err == nil {
		if pids, err := g.Procs(); err != nil || len(pids) > 0 {
			return g, err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := p.remove(ctx, supervisorsName); err != nil {
		return nil, err
	}
	return p.create(ctx, supervisorsName, cgroupslib.Limits{}, nil)
}

// reconcile kills and removes the cgroups of all but these tasks, and frees their CPUs.
func (p Parent) reconcile(ctx context.Context, tasks []string) (removed []string, err error) {
	if p.Group == nil {
		return nil, nil
	}
	names := []string{supervisorsName}
	for _, task := range tasks {
		names = append(names, cgroupName(task))
	}
	reconcile := p.Group.Reconcile
	if p.Partition != nil {
		reconcile = p.Partition.Reconcile
	}
	wanted := func(context.Context) ([]string, error) { return names, nil }
	report, err := reconcile(ctx, wanted, cgroupslib.KillInUse(), cgroupslib.WithGrace(0))
	return report.Removed, err
}
