package cgroupslib

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Host is the cgroup hierarchies of a machine, as [Detect] found them. It holds
// no descriptor, and is safe for concurrent use.
type Host cgfs.Host

func (h *Host) seam() *cgfs.Host { return (*cgfs.Host)(h) }

// Mode says which cgroup versions a host has mounted.
type Mode string

// The modes.
const (
	None   Mode = "none"
	V1     Mode = "v1"
	Hybrid Mode = "hybrid"
	V2     Mode = "v2"
)

// An Option changes what [Detect] looks for.
type Option func(*detectConfig)

type detectConfig struct {
	mount       string
	controllers []string
}

// WithMountPoint makes Detect use only what is mounted at or beneath dir, which
// is a cgroup mount or a directory of them.
func WithMountPoint(dir string) Option {
	return func(c *detectConfig) { c.mount = dir }
}

// WithControllers makes the Host use only the named controllers, out of cpu,
// cpuacct, cpuset, memory, pids, io (or blkio), hugetlb, freezer and devices.
// On v1 each one left out saves a directory per group.
func WithControllers(names ...string) Option {
	return func(c *detectConfig) { c.controllers = append(c.controllers, names...) }
}

// Detect reads the mount table to find the host's cgroups: in /sys/fs/cgroup or,
// if there are none, anywhere. A host with none is no error; its mode is [None].
// Off Linux the error matches errors.ErrUnsupported.
func Detect(opts ...Option) (*Host, error) {
	c := apply(detectConfig{}, opts)
	wanted, err := parseControllers(c.controllers)
	if len(c.mount) > maxPath {
		err = errs.Invalidf("the mount point %.80q is longer than %d bytes", c.mount, maxPath)
	}
	var host *cgfs.Host
	if err == nil {
		host, err = cgfs.Detect(c.mount, cmp.Or(wanted, cgfs.All))
	}
	if err != nil {
		return nil, fmt.Errorf("detect cgroups: %w", err)
	}
	return (*Host)(host), nil
}

// apply returns config as changed by the options that are not nil.
func apply[C any, O ~func(*C)](config C, opts []O) C {
	for _, opt := range opts {
		if opt != nil {
			opt(&config)
		}
	}
	return config
}

// parseControllers takes names in any case, and lists of them such as "cpu,cpuacct".
func parseControllers(lists []string) (all cgfs.Controller, _ error) {
	for _, list := range lists {
		names := strings.Fields(strings.ReplaceAll(strings.ToLower(cgfs.Short(list)), ",", " "))
		if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return cgfs.ParseControllers(name) == 0 }) {
			return 0, errs.Invalidf("unknown controller %.80q: want one of %s", list, cgfs.All)
		}
		all |= cgfs.ParseControllers(names...)
	}
	return all, nil
}

// Mode returns which cgroup versions are mounted.
func (h *Host) Mode() Mode {
	switch v1, v2 := h.seam().Mounted(); {
	case v1 && v2:
		return Hybrid
	case v1:
		return V1
	case v2:
		return V2
	}
	return None
}

// Self returns the caller's own cgroup, borrowed.
func (h *Host) Self() (*Group, error) {
	g, err := h.seam().Self()
	if err != nil {
		return nil, fmt.Errorf("find own cgroup: %w", err)
	}
	return (*Group)(g), nil
}

// Open returns an existing cgroup, borrowed. The path is relative to the root
// ("a/b"), absolute as /proc/PID/cgroup spells it ("/a/b"), or one in the file
// system ("/sys/fs/cgroup/a/b").
//
// On v1 a file system path opens that one hierarchy, and any other path opens all in
// which it exists. A v1 group may have another path in each, so to get a whole one
// back, give its [Group.Location] to [Host.OpenAt].
func (h *Host) Open(path string) (*Group, error) {
	nodes, err := h.lookupAll(path)
	if err != nil {
		return nil, fmt.Errorf("open cgroup %s: %w", cgfs.Short(path), err)
	}
	return (*Group)(cgfs.NewGroup(h.seam(), nodes...)), nil
}

func (h *Host) lookupAll(path string) ([]cgfs.Node, error) {
	if err := h.seam().Check(); err != nil {
		return nil, err
	}
	if hier := mountOf(h.seam().Hierarchies(), path); hier != nil {
		node, err := lookup(hier, path)
		return []cgfs.Node{node}, err
	}
	var nodes []cgfs.Node
	var missing error
	for _, hier := range h.seam().Hierarchies() {
		node, err := lookup(hier, path)
		switch {
		case err == nil:
			nodes = append(nodes, node)
		case errors.Is(err, fs.ErrNotExist):
			missing = cmp.Or(missing, err)
		default:
			return nil, err
		}
	}
	if len(nodes) == 0 {
		return nil, missing
	}
	return nodes, nil
}

// mountOf returns the hierarchy that a file system path is in, or nil.
func mountOf(hierarchies []*cgfs.Hierarchy, path string) *cgfs.Hierarchy {
	for _, hier := range hierarchies {
		if _, ok := hier.CutMount(path); ok {
			return hier
		}
	}
	return nil
}

func lookup(hier *cgfs.Hierarchy, path string) (cgfs.Node, error) {
	rel, err := hier.Locate(path)
	if err != nil {
		return cgfs.Node{}, err
	}
	return hier.Lookup(rel)
}

// Location spells out where a cgroup is: one v2 path, or a v1 path for each
// controller, never both. Each path is as for [Host.Open]. A key of V1 may list several
// controllers, as "cpu,cpuacct" does.
type Location struct {
	V2 string            `json:"v2,omitempty"`
	V1 map[string]string `json:"v1,omitempty"`
}

// OpenAt returns the cgroup that an operator's override or a scheduler names for a
// task, borrowed. It is never best effort: a location of the wrong version, a
// cgroup that is missing, or one that the caller may not place a task in is an
// error, and none of them matches [ErrUnavailable].
//
// On v1 the group's members are those of the first of its freezer, pids, memory,
// cpu, cpuacct, blkio, devices, hugetlb and cpuset cgroups that is not a root.
// The others may be shared with other tasks, which Kill never touches. A cpuset of
// another name than that cgroup is taken to be shared, and gets no children. So is
// a cgroup in a hierarchy that this package does not manage, such as "net_cls" or
// "name=systemd": tasks join it, and nothing more.
func (h *Host) OpenAt(loc Location) (*Group, error) {
	nodes, err := h.locate(loc, lookup)
	for i := 0; err == nil && i < len(nodes); i++ {
		err = nodes[i].Do((*cgfs.Handle).CanJoin)
	}
	if err != nil {
		return nil, fmt.Errorf("open cgroup %s: %w", cgfs.Short(loc.String()), err)
	}
	g := cgfs.NewGroup(h.seam(), nodes...)
	if cpuset, err := g.Node(cgfs.Cpuset); err == nil && cpuset.Hierarchy.Controllers == cgfs.Cpuset {
		cpuset.Shared = path.Base(cpuset.Path) != path.Base(g.String())
		g = g.With(cpuset)
	}
	return (*Group)(g), nil
}

// String returns the v2 path, or the v1 paths as controller:path words.
func (l Location) String() string {
	text := l.V2
	for _, name := range slices.Sorted(maps.Keys(l.V1)) {
		if text != "" {
			text += " "
		}
		text += name + ":" + l.V1[name]
	}
	return text
}

// locate checks a location, and calls find for each path in it.
func (h *Host) locate(loc Location, find func(*cgfs.Hierarchy, string) (cgfs.Node, error)) ([]cgfs.Node, error) {
	hierarchies := h.seam().Hierarchies()
	unified := len(hierarchies) == 1 && hierarchies[0].V2
	switch {
	case loc.V2 != "" && len(loc.V1) > 0:
		return nil, errs.Invalidf("give a v2 path or v1 paths, not both")
	case loc.V2 == "" && len(loc.V1) == 0:
		return nil, errs.Invalidf("the location is empty")
	case loc.V2 != "" && !unified:
		return nil, errs.Invalidf("this is a v2 path, but the host's cgroup mode is %s", h.Mode())
	case loc.V2 != "":
		node, err := find(hierarchies[0], loc.V2)
		return []cgfs.Node{node}, err
	case unified:
		return nil, errs.Invalidf("these are v1 paths, but the host's controllers are on cgroup v2")
	}

	var nodes []cgfs.Node
	for _, key := range slices.Sorted(maps.Keys(loc.V1)) {
		named, err := h.seam().HierarchiesOf(key)
		if err != nil {
			return nil, err
		}
		for _, hier := range named {
			if other := mountOf(h.seam().All(), loc.V1[key]); other != nil && other != hier {
				return nil, errs.Invalidf("%s is not in the %s hierarchy at %s", cgfs.Short(loc.V1[key]), strings.Join(hier.V1Names(), ","), hier.Mount)
			}
			node, err := find(hier, loc.V1[key])
			if err != nil {
				return nil, err
			}
			node.Shared = hier.Controllers == 0
			if i := slices.IndexFunc(nodes, func(n cgfs.Node) bool { return n.Hierarchy == hier }); i < 0 {
				nodes = append(nodes, node)
			} else if nodes[i] != node {
				return nil, errs.Invalidf("%s are mounted together, and cannot be in both %s and %s", strings.Join(hier.V1Names(), ","), nodes[i].Path, node.Path)
			}
		}
	}
	if !slices.ContainsFunc(nodes, func(n cgfs.Node) bool { return !n.Shared }) {
		return nil, errs.Invalidf("a task's processes cannot be tracked there: add a path for one of %s", cgfs.All)
	}
	return nodes, nil
}
