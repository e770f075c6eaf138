package cpuset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// An Option changes how [OpenPartition] works.
type Option func(*config)

type config struct {
	nomad, exclusive, isolated bool
	system                     *Set
}

// WithNomadLayout names the cgroups as Nomad does. On v2 a task is in
// share.slice/NAME.scope or reserve.slice/NAME.scope, and on v1 its cpuset is
// share or reserve/NAME. Everyone who opens the partition must give this option.
// It is for drivers that stand in for Nomad: Nomad does not take the partition's
// lock, so the two must not manage one parent at the same time.
func WithNomadLayout() Option { return func(c *config) { c.nomad = true } }

// WithSystem keeps cpus out of the shared pool and of every reservation. The
// choice is stored in the hierarchy, and holds for everyone until the partition
// is opened with another. It is refused if a task has reserved one of cpus, or if
// no CPU would be left to share.
func WithSystem(cpus Set) Option { return func(c *config) { c.system = &cpus } }

// A layout names the pools. The names are a stored format.
type layout struct{ share, reserve, suffix string }

func layoutOf(nomad, v2 bool) layout {
	switch {
	case !nomad:
		return layout{"corral-share", "corral-reserve", ""}
	case v2:
		return layout{"share.slice", "reserve.slice", ".scope"}
	}
	return layout{"share", "reserve", ""}
}

// OpenPartition makes or finds the partition of parent's CPUs, repairs whatever a
// process that died left half done, and follows CPU hotplug as
// [Partition.Reconcile] does. A task that the dead process was still making, or had
// begun to remove, is removed unless it holds processes.
//
// The parent is usually from Host.Claim, and removing it removes the partition. It
// may be borrowed, unless another manager's pools are in use there, which gives
// cgroupslib.ErrBorrowed. On v2 it must hold no processes, and is made to pass on
// every controller that it has.
//
// The error matches cgroupslib.ErrUnavailable if parent is nil, has no cpuset
// controller, or may not be written. A driver can then carry on with plain groups.
func OpenPartition(ctx context.Context, parent *cgroupslib.Group, opts ...Option) (*Partition, error) {
	g := (*cgfs.Group)(parent)
	p, err := open(ctx, g, apply(config{}, opts))
	if err != nil {
		return nil, g.Wrap("cpuset: open the partition of", err)
	}
	return p, nil
}

func open(ctx context.Context, parent *cgfs.Group, c config) (*Partition, error) {
	if err := errs.CheckContext(ctx); err != nil {
		return nil, err
	}
	top, err := openCpuset(parent)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	if err := canWrite(top, "."); err != nil {
		return nil, err
	}
	p := &Partition{parent: parent, top: top.Node, layout: layoutOf(c.nomad, top.V2()), kind: c.kind(), mutex: make(chan struct{}, 1)}
	if p.rest, err = otherHierarchies(parent); err != nil {
		return nil, err
	}
	if err := p.checkParent(top, c); err != nil {
		return nil, err
	}
	if err := enableControllers(top); err != nil {
		return nil, err
	}
	if p.reserve, err = ensurePool(top, p.layout.reserve); err != nil {
		return nil, err
	}
	if p.share, err = ensurePool(top, p.layout.share); err != nil {
		return nil, err
	}
	p.share.Shared = !top.V2()

	return p, p.locked(ctx, func(s *state) error {
		if c.system != nil && *c.system != s.system {
			if s.unreadable != nil {
				return s.unreadable
			}
			if err := s.canTake(*c.system, s.allowed); err != nil {
				return fmt.Errorf("keep CPUs %s for the system: %w", c.system, err)
			}
			s.system = *c.system
			if err := s.reserve.SetAttr(cgfs.AttrSystemCPUs, s.system.String()); err != nil {
				return err
			}
		}
		if err := s.prepare(); err != nil {
			return err
		}
		// Without a Partition, nobody could release a reservation that cannot be read.
		if s.unreadable != nil {
			return nil
		}
		return ignore(s.followHotplug(), ErrLastShared)
	})
}

// otherHierarchies returns the parent's writable nodes outside the cpuset
// hierarchy. They are marked as owned so that the tasks' groups in them are.
func otherHierarchies(parent *cgfs.Group) (*cgfs.Group, error) {
	var nodes []cgfs.Node
	for _, n := range parent.Without(cgfs.Cpuset).Nodes() {
		err := n.Do(func(h *cgfs.Handle) error { return h.CanWrite(".") })
		if err == nil {
			n.Owned = true
			nodes = append(nodes, n)
		} else if !cgfs.Denied(err) {
			return nil, err
		}
	}
	return cgfs.NewGroup(parent.Host(), nodes...), nil
}

// checkParent finds, before anything is changed, why there can be no partition.
func (p *Partition) checkParent(top *cgfs.Handle, c config) error {
	switch {
	case top.Shared:
		return cgfs.Unavailablef("%s is shared with other tasks", top.Dir())
	case !top.V2() && top.Hierarchy.Controllers != cgfs.Cpuset:
		return cgfs.Unavailablef("cpuset is mounted together with other v1 controllers (%s), so tasks cannot share one", top.Hierarchy.Controllers)
	case !top.V2() && len(p.rest.Nodes()) == 0:
		return cgfs.Unavailablef("cpuset is the parent's only v1 controller, so sharing tasks could not be told apart")
	}
	if p.kind != "" {
		if err := checkExclusiveSupport(top); err != nil {
			return err
		}
	}
	allowed, err := effective(top)
	if err != nil {
		return err
	}
	if c.system != nil && allowed.IsSubsetOf(*c.system) {
		return fmt.Errorf("keep CPUs %s for the system: %w", c.system, ErrLastShared)
	}
	other, err := top.Child(layoutOf(!c.nomad, top.V2()).reserve)
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	defer other.Close()
	mark, err := other.Attr(cgfs.AttrStructural)
	if mark != "" {
		return errs.Invalidf("it already has a partition in another layout, at %s", other.Dir())
	}
	return err
}

// enableControllers enables cpuset for a v2 cgroup's children, and all else that it can.
func enableControllers(h *cgfs.Handle) error {
	offered, err := h.Offered()
	if err != nil {
		return err
	}
	if err := h.Enable(offered); err == nil || isShortage(err) {
		return err
	}
	return h.Enable(cgfs.Cpuset)
}

// ensurePool makes or finds a pool. Its lists are filled later, under the lock.
func ensurePool(top *cgfs.Handle, name string) (cgfs.Node, error) {
	if !top.Has(name) {
		if err := ignore(top.Raw.Mkdir(name), fs.ErrExist); err != nil {
			return cgfs.Node{}, top.Explain("mkdir", name, err)
		}
	}
	h, err := top.Child(name)
	if err != nil {
		return cgfs.Node{}, err
	}
	defer h.Close()
	h.Owned = true
	if err := canWrite(h, cpusFile); err != nil {
		return cgfs.Node{}, err
	}
	// A pool is marked before it is used, so look at its use first.
	children, listErr := h.Children()
	pids, _, procsErr := h.OwnProcs()
	mark, markErr := h.Attr(cgfs.AttrStructural)
	if err := errs.Join(listErr, procsErr, markErr); err != nil || mark != "" {
		return h.Node, err
	}
	if !top.Owned && len(children)+len(pids) > 0 {
		return cgfs.Node{}, fmt.Errorf("%s is in use by another manager: %w", h.Dir(), cgfs.ErrBorrowed)
	}
	return h.Node, errs.Join(h.MakeReadable(), h.SetAttr(cgfs.AttrStructural, cgfs.MarkPool))
}

// prepare does what a new partition needs once.
func (s *state) prepare() error {
	if s.top.V2() {
		return errs.Join(enableControllers(s.share), enableControllers(s.reserve))
	}
	if recorded, err := s.reserve.Attr(cgfs.AttrParentCPUs); recorded != "" || err != nil {
		return err
	}
	// A reservation must start out empty, which is how it is known to be unfinished.
	clone, err := s.reserve.Read("cgroup.clone_children")
	if clone == "1" {
		err = s.reserve.Write("cgroup.clone_children", "0")
	}
	if err := ignore(err, fs.ErrNotExist); err != nil {
		return err
	}
	record := s.allowed.String()
	if above, err := effectiveAbove(s.top.Node); err == nil && above == s.allowed {
		record = cgfs.AllCPUs
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) && !cgfs.Denied(err) {
		return err
	}
	if err := errs.Join(copyMems(s.share, s.top), copyMems(s.reserve, s.top)); err != nil {
		return err
	}
	return s.reserve.SetAttr(cgfs.AttrParentCPUs, record)
}
