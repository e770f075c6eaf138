package cgfs

import (
	"crypto/rand"
	"fmt"
	"path"
	"strings"
	"sync"

	"github.com/corral/corral/internal/errs"
)

// Ref names a group for another process, or a later run of this one. It is a
// stored format: fields may be added, but never renamed or given a new meaning.
type Ref struct {
	// Boot is the kernel's boot ID, or the name of a fake host.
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
	LocalEvents bool   `json:"local_events,omitempty"`
}

const fakePrefix = "fake-"

// fakes are the fake hosts of this process, by name and by FS.
var fakes, fakeNames sync.Map

// RegisterFake lets Resolve find the groups of a fake host, in this process only.
func RegisterFake(h *Host, fsys FS) (unregister func()) {
	name := fakePrefix + rand.Text()
	fakes.Store(name, h)
	fakeNames.Store(fsys, name)
	return func() {
		fakes.Delete(name)
		fakeNames.Delete(fsys)
	}
}

// Fake reports whether the group lives in this process's memory, not in the kernel.
func (g *Group) Fake() bool {
	return len(g.Nodes()) > 0 && !isKernel(g.nodes[0].Hierarchy.FS)
}

// Fake reports whether the reference is to a fake group.
func (r Ref) Fake() bool { return strings.HasPrefix(r.Boot, fakePrefix) }

// Ref returns the group's stored form.
func (g *Group) Ref() Ref {
	var ref Ref
	if !g.Fake() {
		ref.Boot, _ = bootID() // Detect has read it
	} else if name, ok := fakeNames.Load(g.nodes[0].Hierarchy.FS); ok {
		ref.Boot = name.(string)
	} else {
		ref.Boot = fakePrefix
	}
	for _, n := range g.Nodes() {
		h, version := n.Hierarchy, 1
		if h.V2 {
			version = 2
		}
		ref.Nodes = append(ref.Nodes, NodeRef{
			Version: version, Controllers: h.Controllers.String(), Mount: h.Mount, Root: h.Root, RootInode: h.RootID.Ino,
			Path: n.Path, Device: n.ID.Dev, Inode: n.ID.Ino, Owned: n.Owned, Shared: n.Shared, LocalEvents: h.LocalEvents,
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
	host, fsys := &Host{}, FS(nil)
	if ref.Fake() {
		found, ok := fakes.Load(ref.Boot)
		if !ok {
			return nil, fmt.Errorf("%w: its fake host ended, or is in another process", ErrGone)
		}
		host = found.(*Host)
		fsys = host.hierarchies[0].FS
	} else if boot, err := bootID(); err != nil {
		return nil, err
	} else if boot != ref.Boot {
		return nil, fmt.Errorf("%w: it is from before a reboot", ErrGone)
	}

	var nodes []Node
	for _, r := range ref.Nodes {
		h := &Hierarchy{
			FS: fsys, V2: r.Version == 2, Mount: r.Mount, Root: r.Root, RootID: ID{r.Device, r.RootInode},
			Controllers: ParseControllers(strings.Split(r.Controllers, ",")...), LocalEvents: r.LocalEvents,
		}
		if r.Version != 1 && r.Version != 2 || h.Controllers == 0 || !cleanAbs(r.Mount) || !cleanAbs(r.Path) {
			return nil, errs.Invalidf("malformed cgroup reference %s", Short(fmt.Sprintf("%+v", r)))
		}
		if !ref.Fake() {
			if err := attachKernel(h); err != nil {
				return nil, err
			}
			host.hierarchies = append(host.hierarchies, h)
		}
		nodes = append(nodes, Node{Hierarchy: h, Path: r.Path, ID: ID{r.Device, r.Inode}, Owned: r.Owned, Shared: r.Shared})
	}
	g := NewGroup(host, nodes...)
	if err := g.Exists(); err != nil {
		return nil, err
	}
	return g, nil
}

func cleanAbs(p string) bool { return len(p) <= maxPath && path.IsAbs(p) && path.Clean(p) == p }
