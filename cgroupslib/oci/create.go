package oci

import (
	"context"
	"fmt"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/devices"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Create makes a child of parent that has all of r, or fails and leaves none. Its
// errors are those of [cgroupslib.Group.Create] and [devices.Allow], and match
// [cpuset.ErrNotAllowed] if parent lacks one of the CPUs or memory nodes.
//
// As under a runtime, the group is confined to its CPUs but does not have them to
// itself. For that, give CPUs and Limits to [cpuset.Partition.Reserve] instead.
func (r Resources) Create(ctx context.Context, parent *cgroupslib.Group, name string) (*cgroupslib.Group, error) {
	g, err := parent.Create(ctx, name, r.Limits)
	if err != nil {
		return nil, err
	}
	cg := (*cgfs.Group)(g)
	err = cg.Wrap("set the cpuset of", errs.Join(confine(cg, "cpus", r.CPUs), confine(cg, "mems", r.Mems)))
	if err == nil && r.Devices != nil {
		err = devices.Allow(ctx, g, r.Devices)
	}
	if err != nil {
		return nil, errs.Join(err, cg.Discard())
	}
	return g, nil
}

// confine sets the "cpus" or "mems" of a new group, which has all of its parent's.
func confine(g *cgfs.Group, kind string, want cpuset.Set) error {
	if want.IsEmpty() {
		return nil
	}
	h, err := g.Open(cgfs.Cpuset)
	if err != nil {
		return err
	}
	defer h.Close()
	effective := "cpuset.effective_" + kind
	if h.Shared {
		return cgfs.Unavailablef("%s is shared with other tasks", h.Dir())
	} else if h.V2() {
		effective = "cpuset." + kind + ".effective"
	}
	text, err := h.Read(effective)
	if err != nil {
		return err
	}
	allowed, err := cpuset.Parse(text)
	if err != nil {
		return err
	}
	// v2 would take the write, and quietly run the group elsewhere.
	if outside := want.Difference(allowed); !outside.IsEmpty() {
		return fmt.Errorf("%s %s, where the parent has %s: %w", kind, cgfs.Short(outside.String()), allowed, cpuset.ErrNotAllowed)
	}
	return h.Write("cpuset."+kind, want.String())
}
