package cgfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// Group is one cgroup across all the hierarchies that it is in. It is immutable.
// A nil Group has no nodes, and its operations fail.
type Group struct {
	host  *Host
	nodes []Node
	// A partial group lacks a directory that Create would have made, so some of
	// its limits may be missing. It can be cleaned up, but not entered.
	partial bool
	held    *Handle // see Hold
}

// NewGroup makes a group of nodes in distinct hierarchies.
func NewGroup(host *Host, nodes ...Node) *Group {
	nodes = slices.Clone(nodes)
	slices.SortStableFunc(nodes, func(a, b Node) int { return compareHierarchies(a.Hierarchy, b.Hierarchy) })
	return &Group{host: host, nodes: nodes}
}

// Host returns the host that the group was found on.
func (g *Group) Host() *Host {
	if g == nil {
		return nil
	}
	return g.host
}

// Nodes returns the group's nodes. The caller must not change them.
func (g *Group) Nodes() []Node {
	if g == nil {
		return nil
	}
	return g.nodes
}

// Without returns the group less its node in the hierarchy of c.
func (g *Group) Without(c Controller) *Group {
	nodes := slices.DeleteFunc(slices.Clone(g.Nodes()), func(n Node) bool { return n.Hierarchy.Controllers&c != 0 })
	return &Group{host: g.Host(), nodes: nodes, partial: g != nil && g.partial}
}

// With returns the group with n in place of its node in n's hierarchy.
func (g *Group) With(n Node) *Group {
	rest := g.Without(n.Hierarchy.Controllers)
	with := NewGroup(rest.host, append(rest.nodes, n)...)
	with.partial = rest.partial
	return with
}

// Node returns the node in the hierarchy that serves c, or an ErrUnavailable that
// says why there is none. On v2 the controller may still be disabled there: see
// [Group.Open].
func (g *Group) Node(c Controller) (Node, error) {
	for _, n := range g.Nodes() {
		if n.Hierarchy.Controllers&c != 0 {
			return n, nil
		}
	}
	if len(g.Nodes()) == 0 {
		return Node{}, errs.Mark(errNoGroup, ErrUnavailable)
	}
	hier, err := g.host.Hierarchy(c)
	switch {
	case err != nil:
		return Node{}, err
	case hier.ReadOnly:
		return Node{}, Unavailablef("no %s controller: %s is mounted read-only", c, hier.Mount)
	}
	remedy := ""
	if !g.Owned() {
		remedy = " (cgroupslib's Group.Extend adds one to a borrowed group)"
	}
	return Node{}, Unavailablef("no %s controller: the group has no cgroup in %s%s", c, hier.Mount, remedy)
}

// Open opens the node that has the files of c, or returns an ErrUnavailable that
// says why there is none.
func (g *Group) Open(c Controller) (*Handle, error) {
	n, err := g.Node(c)
	if err != nil {
		return nil, err
	}
	h, err := g.open(n)
	if err != nil {
		return nil, err
	}
	if err := h.Require(c); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// Primary returns the node that stands for the group: the one that has its lock
// and attributes and, if the group is borrowed, decides who its members are.
func (g *Group) Primary() (Node, error) {
	nodes := g.Nodes()
	i := slices.IndexFunc(nodes, func(n Node) bool { return !n.Shared && !n.Added && n.Path != "/" })
	if i < 0 {
		i = slices.IndexFunc(nodes, func(n Node) bool { return !n.Shared && !n.Added })
	}
	if i < 0 {
		i = slices.IndexFunc(nodes, func(n Node) bool { return !n.Shared })
	}
	if i < 0 {
		return Node{}, errNoGroup
	}
	return nodes[i], nil
}

// counted yields the nodes whose processes are the group's members. The other
// nodes of a borrowed v1 group may be shared with other tasks without our knowing.
func (g *Group) counted() iter.Seq[Node] {
	return func(yield func(Node) bool) {
		primary, _ := g.Primary()
		for _, n := range g.Nodes() {
			if (n == primary || n.Owned && !n.Shared) && !yield(n) {
				return
			}
		}
	}
}

// eachCounted calls f with each counted node open, one at a time. A removal that was cut
// short leaves only some nodes, so the error is ErrGone only if all are gone. Like a
// walk, it goes on after a failure and returns the first.
func (g *Group) eachCounted(f func(*Handle) error) error {
	if _, err := g.Primary(); err != nil {
		return err
	}
	var failure error
	gone := ErrGone
	for n := range g.counted() {
		switch err := g.do(n, f); {
		case err == nil:
			gone = nil
		case errors.Is(err, errStop), sys.OutOfDescriptors(err):
			return err
		case !errors.Is(err, ErrGone):
			failure = cmp.Or(failure, err)
		}
	}
	return cmp.Or(failure, gone)
}

// do is [Node.Do] for one of the group's nodes.
func (g *Group) do(n Node, f func(*Handle) error) error {
	h, err := g.open(n)
	if err != nil {
		return err
	}
	defer h.Close()
	return f(h)
}

// stepOn is do as a step of its own.
func (g *Group) stepOn(n Node, f func(*Handle) error) error {
	return step(func() error { return g.do(n, f) })
}

// Owned reports whether the group may be removed.
func (g *Group) Owned() bool {
	primary, err := g.Primary()
	return err == nil && primary.Owned
}

// String returns the path of the primary node within its hierarchy.
func (g *Group) String() string {
	primary, err := g.Primary()
	if err != nil {
		return "(none)"
	}
	return primary.Path
}

// Wrap names an operation and the group in err, if that is not nil.
func (g *Group) Wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s cgroup %s: %w", op, Short(g.String()), err)
}

// Exists returns ErrGone if nothing is left of the group. It needs no descriptor.
func (g *Group) Exists() error {
	_, err := g.Primary()
	for n := range g.counted() {
		if _, err = n.stat(); !errors.Is(err, ErrGone) {
			break
		}
	}
	return err
}

func (g *Group) openPrimary() (*Handle, error) {
	primary, err := g.Primary()
	if err != nil {
		return nil, err
	}
	return g.open(primary)
}

// stepOnPrimary calls f with the primary node open.
func (g *Group) stepOnPrimary(f func(*Handle) error) error {
	primary, err := g.Primary()
	if err != nil {
		return err
	}
	return g.stepOn(primary, f)
}

// Attr returns an extended attribute of the primary node, or "" if it is not set.
func (g *Group) Attr(name string) (value string, err error) {
	err = g.stepOnPrimary(func(h *Handle) error {
		value, err = h.Attr(name)
		return err
	})
	return value, err
}

// SetAttr sets an extended attribute of the primary node; "" removes it.
func (g *Group) SetAttr(name, value string) error {
	return g.stepOnPrimary(func(h *Handle) error { return h.SetAttr(name, value) })
}

// Child returns an existing child, or an error matching fs.ErrNotExist.
func (g *Group) Child(name string) (*Group, error) {
	if len(g.Nodes()) == 0 {
		return nil, errNoGroup
	}
	child := &Group{host: g.host}
	var missing error
	found := false
	for _, n := range g.nodes {
		if n.Shared {
			child.nodes = append(child.nodes, n)
			continue
		}
		if c, err := n.child(name); err == nil {
			child.nodes, found = append(child.nodes, c), true
		} else if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrGone) {
			if g.definesChildren(n) {
				return nil, err
			}
			missing, child.partial = err, child.partial || n.Owned
		} else {
			return nil, err
		}
	}
	if !found {
		return nil, missing
	}
	return child, nil
}

// definesChildren reports whether n alone says which children a borrowed group has. Those in
// its other nodes may be another task's.
func (g *Group) definesChildren(n Node) bool {
	primary, _ := g.Primary()
	return n == primary && !n.Owned && n.Path != "/"
}

// Children returns the sorted names of the children.
func (g *Group) Children() ([]string, error) {
	if err := g.Exists(); err != nil {
		return nil, err
	}
	var all []string
	nodes := g.nodes
	if i := slices.IndexFunc(nodes, g.definesChildren); i >= 0 {
		nodes = nodes[i : i+1]
	}
	for _, n := range nodes {
		if n.Shared {
			continue
		}
		err := g.stepOn(n, func(h *Handle) error {
			names, err := h.Children()
			all = append(all, names...)
			return err
		})
		if IgnoreGone(err) != nil {
			return nil, err
		}
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}
