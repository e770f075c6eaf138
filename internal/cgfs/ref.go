package cgfs

import (
	"cmp"
	"fmt"
	"path"
	"strings"
	"sync"

	"github.com/corral/corral/internal/errs"
)

// Ref names a group for another process, or a later run of this one. It is a
// stored format: fields may be added, but never renamed or given a new meaning.
type Ref struct {
	// Boot is the host's boot ID.
	Boot  string    `json:"boot"`
	Nodes []NodeRef `json:"nodes"`
}

// NodeRef is the stored form of a Node.
type NodeRef struct {
	Version     int    `json:"version"`
	Controllers string `json:"controllers"`
	Mount       string `json:"mount"`
	// Root is the cgroup that Mount showed, and RootInode its inode.
	Root        string `json:"root"`
	RootInode   uint64 `json:"root_inode,string"`
	Path        string `json:"path"`
	Device      uint64 `json:"device,string"`
	Inode       uint64 `json:"inode,string"`
	Owned       bool   `json:"owned,omitempty"`
	Shared      bool   `json:"shared,omitempty"`
	Added       bool   `json:"added,omitempty"`
	LocalEvents bool   `json:"local_events,omitempty"`
}

// registered has the hosts that Resolve tries before the running kernel, as keys.
var registered sync.Map

// Register lets Resolve find the host's groups, in this process only. The running kernel
// needs no registration.
func (h *Host) Register() (unregister func()) {
	registered.Store(h, nil)
	return func() { registered.Delete(h) }
}

// hostOf returns the host that is in the given boot, and how to bind a stored hierarchy to it.
func hostOf(boot string) (host *Host, bind func(*Hierarchy) error, err error) {
	for key := range registered.Range {
		host := key.(*Host)
		for _, known := range host.hierarchies {
			if id, _ := known.FS.BootID(); id == boot {
				return host, func(h *Hierarchy) error { h.FS = known.FS; return nil }, nil
			}
		}
	}
	if id, err := bootID(); err != nil {
		return nil, nil, err
	} else if id != boot {
		return nil, nil, fmt.Errorf("%w: it is from before a reboot, or from another host", ErrGone)
	}
	host = &Host{}
	return host, func(h *Hierarchy) error {
		if h.Controllers != 0 {
			host.hierarchies = append(host.hierarchies, h)
		}
		return attachKernel(h)
	}, nil
}

// Ref returns the group's stored form.
func (g *Group) Ref() Ref {
	var ref Ref
	if len(g.Nodes()) > 0 {
		ref.Boot, _ = g.nodes[0].Hierarchy.FS.BootID() // Detect has read it
	}
	for _, n := range g.Nodes() {
		h, version := n.Hierarchy, 1
		if h.V2 {
			version = 2
		}
		ref.Nodes = append(ref.Nodes, NodeRef{
			Version: version, Controllers: cmp.Or(h.Controllers.String(), h.Unmanaged), Mount: h.Mount, Root: h.Root, RootInode: h.RootID.Ino,
			Path: n.Path, Device: n.ID.Dev, Inode: n.ID.Ino, Owned: n.Owned, Shared: n.Shared, Added: n.Added, LocalEvents: h.LocalEvents,
		})
	}
	return ref
}

// Resolve returns the very group that ref was made from. The error is ErrGone if
// that was removed or is from another boot, and matches ErrUnavailable if this
// process does not see the same mounts and so cannot tell.
func Resolve(ref Ref) (*Group, error) {
	if len(ref.Nodes) == 0 {
		return nil, errNoGroup
	}
	host, bind, err := hostOf(ref.Boot)
	if err != nil {
		return nil, err
	}
	var nodes []Node
	for _, r := range ref.Nodes {
		h := &Hierarchy{
			V2: r.Version == 2, Mount: r.Mount, Root: r.Root, RootID: ID{r.Device, r.RootInode},
			Controllers: ParseControllers(strings.Split(r.Controllers, ",")...), LocalEvents: r.LocalEvents,
		}
		if h.Controllers == 0 && r.Version == 1 && r.Shared {
			h.Unmanaged = r.Controllers
		}
		if r.Version != 1 && r.Version != 2 || h.Controllers == 0 && h.Unmanaged == "" || !cleanAbs(r.Mount) || !cleanAbs(r.Path) {
			return nil, errs.Invalidf("malformed cgroup reference %s", Short(fmt.Sprintf("%+v", r)))
		}
		if err := bind(h); err != nil {
			return nil, err
		}
		nodes = append(nodes, Node{Hierarchy: h, Path: r.Path, ID: ID{r.Device, r.Inode}, Owned: r.Owned, Shared: r.Shared, Added: r.Added})
	}
	g := NewGroup(host, nodes...)
	if err := g.Exists(); err != nil {
		return nil, err
	}
	return g, nil
}

func cleanAbs(p string) bool { return len(p) <= maxPath && path.IsAbs(p) && path.Clean(p) == p }
