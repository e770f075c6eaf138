package cgfs

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/errs"
)

// Hierarchy is one mounted cgroup tree.
type Hierarchy struct {
	FS FS
	V2 bool
	// Mount is the mount point, and Root the cgroup that it shows, as
	// /proc/self/cgroup would spell it.
	Mount, Root string
	// RootID is the identity of the directory at Mount.
	RootID ID
	// Controllers are those that this hierarchy serves; on a Host no two
	// hierarchies serve the same one.
	Controllers Controller
	// Unmanaged has, separated by commas, the v1 controllers that this module does not use,
	// such as net_cls, and the hierarchy's name, as in name=systemd. A task can be put in a
	// hierarchy that has only these, as a Shared node.
	Unmanaged string
	ReadOnly  bool
	// LocalEvents is set if memory.events leaves out descendants, as v1 does.
	LocalEvents bool
}

// Host is the cgroup hierarchies of a machine.
type Host struct {
	hierarchies []*Hierarchy
	unmanaged   []*Hierarchy // those with no Controllers
	missing     map[Controller]string
	v1, v2      bool
}

// NewHost picks from the mounted hierarchies those that serve the wanted
// controllers. The missing map says why a controller is in none of them.
func NewHost(mounted []Hierarchy, wanted Controller, missing map[Controller]string) *Host {
	h := &Host{missing: map[Controller]string{}}
	var served Controller
	for _, m := range mounted {
		h.v1, h.v2 = h.v1 || !m.V2, h.v2 || m.V2
		if !m.V2 && m.Controllers&wanted&^served != 0 {
			served |= m.Controllers
			h.hierarchies = append(h.hierarchies, &m)
		} else if !m.V2 && m.Controllers == 0 && m.Unmanaged != "" {
			h.unmanaged = append(h.unmanaged, &m)
		}
	}
	if i := slices.IndexFunc(mounted, func(m Hierarchy) bool { return m.V2 }); i >= 0 {
		m := mounted[i]
		if m.Controllers&Core == 0 {
			// This is a hybrid host's process-tracking tree. It is offered hugetlb
			// only because nobody mounted that on v1, and is not ours to change.
			m.Controllers = 0
		}
		m.Controllers = (m.Controllers&wanted | Builtin) &^ served
		// Beside v1 it is left alone unless it adds something, since joining it
		// takes longer than all the rest of a start.
		if served == 0 || m.Controllers&wanted&(Core|Freezer) != 0 {
			served |= m.Controllers
			h.hierarchies = append(h.hierarchies, &m)
		}
	}
	slices.SortStableFunc(h.hierarchies, compareHierarchies)

	for c := range (All &^ served).Each() {
		switch {
		case wanted&c == 0:
			h.missing[c] = "it was left out when the host was detected"
		case len(mounted) == 0:
			h.missing[c] = "no cgroup file system is mounted"
		default:
			h.missing[c] = cmp.Or(missing[c], "no mounted hierarchy offers it")
		}
	}
	return h
}

func compareHierarchies(a, b *Hierarchy) int {
	return cmp.Compare(a.Controllers.first(), b.Controllers.first())
}

// Mounted reports which cgroup versions are mounted, used or not.
func (h *Host) Mounted() (v1, v2 bool) {
	return h != nil && h.v1, h != nil && h.v2
}

// Hierarchies returns the hierarchies in use. The caller must not change them.
func (h *Host) Hierarchies() []*Hierarchy {
	if h == nil {
		return nil
	}
	return h.hierarchies
}

// Hierarchy returns the hierarchy that serves c, or why there is none.
func (h *Host) Hierarchy(c Controller) (*Hierarchy, error) {
	for _, hier := range h.Hierarchies() {
		if hier.Controllers&c != 0 {
			return hier, nil
		}
	}
	if h != nil && h.missing[c] != "" {
		return nil, Unavailablef("no %s controller: %s", c, h.missing[c])
	}
	return nil, Unavailablef("no %s controller", c)
}

// HierarchiesOf returns the hierarchy of each name in a list that a user typed, such as
// "cpu,cpuacct", "net_cls" or "name=systemd". Every error matches fs.ErrInvalid.
func (h *Host) HierarchiesOf(list string) ([]*Hierarchy, error) {
	var found []*Hierarchy
	for name := range strings.FieldsSeq(strings.ReplaceAll(Short(list), ",", " ")) {
		if c := ParseControllers(strings.ToLower(name)); c != 0 {
			hier, err := h.Hierarchy(c)
			if err != nil {
				return nil, errs.Invalidf("%s", err.Error())
			}
			found = append(found, hier)
			continue
		}
		all := h.All()
		i := slices.IndexFunc(all, func(hier *Hierarchy) bool {
			has := strings.Split(hier.Unmanaged, ",")
			return slices.Contains(has, name) || slices.Contains(has, strings.ToLower(name)) || slices.Contains(has, "name="+name)
		})
		if i < 0 {
			return nil, errs.Invalidf("%q is no controller, or is not mounted on cgroup v1", name)
		}
		found = append(found, all[i])
	}
	if len(found) == 0 {
		return nil, errs.Invalidf("%q names no controller", Short(list))
	}
	return found, nil
}

// All returns the hierarchies in use, and then those that have only Unmanaged controllers.
func (h *Host) All() []*Hierarchy {
	if h == nil {
		return nil
	}
	return slices.Concat(h.hierarchies, h.unmanaged)
}

// V1Names returns the names that the hierarchy goes by on v1.
func (h *Hierarchy) V1Names() []string {
	var names []string
	for c := range h.Controllers.Each() {
		names = append(names, c.V1Name())
	}
	return slices.AppendSeq(names, strings.FieldsFuncSeq(h.Unmanaged, func(r rune) bool { return r == ',' }))
}

// Check returns an error if the host has no usable hierarchy at all.
func (h *Host) Check() error {
	if len(h.Hierarchies()) == 0 {
		return Unavailablef("no cgroup file system with a usable controller is mounted")
	}
	return nil
}

// Self returns the caller's own cgroups, borrowed.
func (h *Host) Self() (*Group, error) {
	if err := h.Check(); err != nil {
		return nil, err
	}
	v1, v2, err := h.hierarchies[0].FS.Self()
	if err != nil {
		return nil, err
	}
	var nodes []Node
	var failures []error
	for _, hier := range h.hierarchies {
		own := hier.pick(v1, v2)
		rel, ok := hier.visible(own)
		if !ok {
			failures = append(failures, Unavailablef("cgroup %q is outside the part of the hierarchy (%s) that is mounted at %s", own, hier.Root, hier.Mount))
			continue
		}
		node, err := hier.Lookup(rel)
		if err != nil {
			failures = append(failures, errs.Mark(err, ErrUnavailable))
			continue
		}
		nodes = append(nodes, node)
	}
	if len(nodes) == 0 {
		return nil, errs.Join(failures...)
	}
	return NewGroup(h, nodes...), nil
}

// pick returns this hierarchy's line of /proc/self/cgroup.
func (h *Hierarchy) pick(v1 map[string]string, v2 string) string {
	if h.V2 {
		return v2
	}
	return v1[h.Controllers.first().V1Name()]
}

// visible turns a path as /proc/self/cgroup spells it into one beneath the mount.
func (h *Hierarchy) visible(own string) (string, bool) {
	rel, ok := cutDir(own, h.Root)
	// A cgroup outside the caller's cgroup namespace is spelled with "..".
	return rel, ok && !slices.Contains(strings.Split(rel, "/"), "..")
}

// cutDir returns p relative to dir, with a leading slash, if p is dir or beneath it.
func cutDir(p, dir string) (string, bool) {
	if p == dir {
		return "/", true
	}
	rest, ok := strings.CutPrefix(p, strings.TrimSuffix(dir, "/")+"/")
	return "/" + rest, ok
}

// CutMount returns p relative to the mount point, if p is a file system path in
// this hierarchy.
func (h *Hierarchy) CutMount(p string) (string, bool) {
	if rel, ok := cutDir(p, h.Mount); ok || h.V2 {
		return rel, ok
	}
	// Co-mounted controllers also go by a symbolic link each.
	for _, name := range h.V1Names() {
		if rel, ok := cutDir(p, path.Join(path.Dir(h.Mount), name)); ok {
			return rel, true
		}
	}
	return "", false
}

// Locate turns a path that a user gave into a clean one beneath the mount. It
// takes a file system path, a path as /proc/PID/cgroup spells it, or one
// relative to the mount.
func (h *Hierarchy) Locate(p string) (string, error) {
	if p == "" || len(p) > maxPath || strings.ContainsAny(p, "\x00\n") {
		return "", errs.Invalidf("cgroup path %.80q is empty, longer than %d bytes, or holds a NUL or a newline", p, maxPath)
	}
	rel, ok := h.CutMount(p)
	if !ok {
		if rel, ok = cutDir(p, h.Root); !ok {
			rel = p
		}
	}
	rel = path.Clean(strings.TrimLeft(rel, "/"))
	if rel == ".." || strings.HasPrefix(rel, "../") {
		return "", errs.Invalidf("cgroup path %q leads out of the hierarchy at %s", Short(p), h.Mount)
	}
	return path.Join("/", rel), nil
}

const maxPath = 4095

// Lookup returns the borrowed node at a clean path beneath the mount.
func (h *Hierarchy) Lookup(rel string) (Node, error) {
	n := Node{Hierarchy: h, Path: rel}
	info, err := h.FS.Stat(n.Dir())
	if errors.Is(err, syscall.ENODEV) {
		err = syscall.ENOENT // it is being removed
	}
	if err != nil {
		return Node{}, &fs.PathError{Op: "open", Path: Short(n.Dir()), Err: err}
	}
	if n.ID = info.ID; n.ID.Dev != h.RootID.Dev {
		return Node{}, errs.Invalidf("%s is not in the cgroup hierarchy that was detected at %s", Short(n.Dir()), h.Mount)
	}
	return n, nil
}
