package cgroupslib

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// callerLeaf is where the caller moves, to leave its v2 cgroup free of processes.
// A later Claim knows it by this name, so it is a stored format.
const callerLeaf = "corral-caller"

const howToDelegate = "run the program alone in a systemd unit with Delegate=yes, for example under `systemd-run --user --scope -p Delegate=yes`"

// A ClaimOption changes where [Host.Claim] puts a parent.
type ClaimOption func(*claimConfig)

type claimConfig struct {
	under    *string
	at       *Location
	required []string
	adopt    bool
	existing bool
}

// Under puts the parent beneath the existing cgroup at path, which is as for
// [Host.Open]. That makes it the same for every process.
func Under(path string) ClaimOption {
	return func(c *claimConfig) { c.under, c.at = &path, nil }
}

// At puts the parent where [Group.Location] said that an earlier one of the same
// name was, whichever cgroup the caller is in now.
func At(loc Location) ClaimOption {
	return func(c *claimConfig) { c.under, c.at = nil, &loc }
}

// RequireDelegated makes Claim fail with [ErrNotDelegated], before it changes anything, if
// the host has one of the named controllers but the parent could not.
func RequireDelegated(controllers ...string) ClaimOption {
	return func(c *claimConfig) { c.required = append(c.required, controllers...) }
}

// Adopt lets Claim take a parent that is in use although no Claim made it, such as
// that of an older version of the driver. All that is in it becomes the caller's to
// kill and remove.
func Adopt() ClaimOption {
	return func(c *claimConfig) { c.adopt = true }
}

// Existing makes Claim find the parent but not make it: the error matches
// fs.ErrNotExist if there is none. Use it to clean up.
func Existing() ClaimOption {
	return func(c *claimConfig) { c.existing = true }
}

// Claim makes or finds the parent under which the caller creates its groups. The
// result is owned, and has every controller that it can have. A cgroup of that name
// which no Claim made, and which has children or processes, is someone else's: the error
// matches [ErrBorrowed], unless [Adopt] is given.
//
// On v1 the parent is beneath the caller's own cgroup in each hierarchy that the
// caller may write. On v2 it is beneath the caller's cgroup if that is the root,
// or if the caller has it to itself, as in a delegated service or a container; the
// caller then moves into a sibling of the parent, named corral-caller. Anywhere
// else, such as in a login shell's scope, the error matches [ErrNotDelegated].
// [Under] and [At] name another place.
//
// In a systemd unit with Delegate= on v1, Claim leaves out the hierarchies that systemd
// manages but has not delegated. In a unit without it, Claim takes them all, and systemd may
// undo any limit: see the feature "delegated" of [Host.Features].
//
// On v1 Claim turns the OOM killer and hierarchical accounting on in the parent, and the
// release agent off. The parent gets the CPUs that no exclusive cpuset holds, and is left
// out of that hierarchy if there are none. A CPU that has been offline comes back to it, for
// new groups, at the next Claim.
func (h *Host) Claim(ctx context.Context, name string, opts ...ClaimOption) (*Group, error) {
	g, err := h.claim(ctx, name, apply(claimConfig{}, opts))
	if err != nil {
		return nil, fmt.Errorf("claim cgroup %s: %w", cgfs.Short(name), err)
	}
	return (*Group)(g), nil
}

// ClaimLocation returns where [Host.Claim] would put the parent, or why it would
// refuse, and changes nothing. A driver that stores this first and then claims with
// [At] can find its parent from any cgroup, at whatever point it crashed.
func (h *Host) ClaimLocation(name string, opts ...ClaimOption) (Location, error) {
	plans, err := h.planAll(name, apply(claimConfig{}, opts))
	if err != nil {
		return Location{}, fmt.Errorf("claim cgroup %s: %w", cgfs.Short(name), err)
	}
	var nodes []cgfs.Node
	for _, plan := range plans {
		nodes = append(nodes, cgfs.Node{Hierarchy: plan.place.Hierarchy, Path: path.Join(plan.place.Path, name)})
	}
	return locationOf(nodes), nil
}

// planAll changes nothing.
func (h *Host) planAll(name string, c claimConfig) ([]claimPlan, error) {
	required, err := parseControllers(c.required)
	if err = errs.Join(cgfs.CheckName(name), err); err != nil {
		return nil, err
	}
	if name == callerLeaf {
		return nil, errs.Invalidf("the name is reserved")
	}
	places, err := h.places(name, c)
	if err != nil {
		return nil, err
	}

	var unit systemdUnit
	if c.under == nil && c.at == nil {
		if unit, err = h.callerUnit(); err != nil {
			return nil, err
		}
	}

	var plans []claimPlan
	var granted cgfs.Controller
	refused := fs.ErrNotExist
	for _, place := range places {
		// A parent that exists is taken in any case, so that what is in it can be cleaned up.
		if undelegated := place.Hierarchy.Controllers&unit.undelegated != 0 && unit.delegates(); undelegated || c.existing {
			if _, err := place.Hierarchy.Lookup(path.Join(place.Path, name)); errors.Is(err, fs.ErrNotExist) {
				if !c.existing {
					refused = unit.check()
				}
				continue
			}
		}
		plan, err := planClaim(place, name, c.under != nil || c.at != nil)
		if errors.Is(err, ErrNotDelegated) {
			refused = err
			continue
		}
		if err == nil && !c.adopt {
			err = place.Do(func(h *cgfs.Handle) error { return checkOurs(h, name) })
		}
		if err != nil {
			return nil, err
		}
		plans, granted = append(plans, plan), granted|plan.offered
	}
	if len(plans) == 0 {
		return nil, refused
	}
	for one := range (required &^ granted).Each() {
		if _, err := h.seam().Hierarchy(one); err == nil && one&unit.undelegated != 0 {
			return nil, unit.check()
		} else if err == nil {
			return nil, fmt.Errorf("%w with the %s controller: %s", ErrNotDelegated, one, howToDelegate)
		}
	}
	return plans, nil
}

func (h *Host) claim(ctx context.Context, name string, c claimConfig) (*cgfs.Group, error) {
	plans, err := h.planAll(name, c)
	if err = errs.Join(err, errs.CheckContext(ctx)); err != nil {
		return nil, err
	}
	var nodes, made []cgfs.Node
	for _, plan := range plans {
		node, fresh, err := plan.run(name)
		if fresh {
			made = append(made, node)
		}
		if err != nil {
			return nil, errs.Join(err, discard(h.seam(), made))
		}
		nodes = append(nodes, node)
	}
	return cgfs.NewGroup(h.seam(), nodes...), nil
}

// discard removes nodes that were just made, unless someone has started to use them.
func discard(host *cgfs.Host, made []cgfs.Node) error {
	if len(made) == 0 {
		return nil
	}
	return cgfs.NewGroup(host, made...).Discard()
}

// places returns the cgroups beneath which the parent goes.
func (h *Host) places(name string, c claimConfig) ([]cgfs.Node, error) {
	switch {
	case c.under != nil:
		return h.lookupAll(*c.under)
	case c.at != nil:
		return h.locate(*c.at, func(hier *cgfs.Hierarchy, p string) (cgfs.Node, error) {
			if hier.Controllers == 0 {
				return cgfs.Node{}, errs.Invalidf("%s is not managed: want some of %s", hier.Unmanaged, cgfs.All)
			}
			rel, err := hier.Locate(p)
			if err != nil {
				return cgfs.Node{}, err
			}
			if path.Base(rel) != name {
				return cgfs.Node{}, errs.Invalidf("%s is the location of another cgroup", cgfs.Short(p))
			}
			return hier.Lookup(path.Dir(rel))
		})
	}
	self, err := h.seam().Self()
	if err != nil {
		return nil, err
	}
	places := slices.Clone(self.Nodes())
	for i, n := range places {
		if n.V2() && path.Base(n.Path) == callerLeaf {
			if places[i], err = n.Parent(); err != nil {
				return nil, err
			}
		}
	}
	return places, nil
}
