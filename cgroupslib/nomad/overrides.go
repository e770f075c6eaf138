package nomad

import (
	"errors"
	"io/fs"
	"maps"
	"strings"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
)

// Overrides name cgroups of the operator's for a task, as a job's configuration has them: one
// v2 path, or v1 paths, never both. A path is relative to the root of its hierarchy, absolute
// as /proc/PID/cgroup spells it, or one in the file system. White space around a path is
// dropped, and an empty one is no override.
type Overrides struct {
	V2 string
	// V1 has a path by controller, such as "memory", "cpu,cpuacct" or "net_cls", or by the
	// name of a hierarchy, such as "name=systemd". Each must be mounted.
	V1 map[string]string
}

// OpenWith returns the cgroup that a task is to run in, borrowed: the overrides if there are
// any, and otherwise what [Open] returns. On v1, a hierarchy with no override keeps the cgroup
// that Nomad made, if there is one. An override that cannot be used is an error, as for
// [cgroupslib.Host.OpenAt].
//
// The result shared is true if an override limits, counts or tracks the task, so that others
// may arrive in the group. Start the task with procs.Share then, or stopping it kills them.
// Any limit that is set in such a cgroup binds them too.
func OpenWith(host *cgroupslib.Host, task Task, overrides Overrides) (g *cgroupslib.Group, shared bool, err error) {
	loc := overrides.location()
	if loc.V2 == "" && len(loc.V1) == 0 {
		g, err = Open(host, task)
		return g, false, err
	}
	own, err := nomadsBeside(host, task, loc)
	if err != nil {
		return nil, false, task.wrap(err)
	}
	shared = overridden(host, loc) != 0
	maps.Copy(loc.V1, own)
	if g, err = host.OpenAt(loc); err != nil {
		return nil, false, err
	}
	// Whatever the overrides are, the pool of sharing tasks must not pass for this task's own.
	if pool, err := (*cgfs.Group)(g).Node(cgfs.Cpuset); err == nil && own["cpuset"] != "" && !task.Reserved {
		pool.Shared = true
		g = (*cgroupslib.Group)((*cgfs.Group)(g).With(pool))
	}
	return g, shared, nil
}

func (o Overrides) location() cgroupslib.Location {
	loc := cgroupslib.Location{V2: strings.TrimSpace(o.V2), V1: map[string]string{}}
	for key, path := range o.V1 {
		if path = strings.TrimSpace(path); path != "" {
			loc.V1[key] = path
		}
	}
	return loc
}

// overridden returns the controllers whose cgroups loc decides. If it has a key that cannot be
// used, that is all of them, and so OpenAt says what is wrong.
func overridden(host *cgroupslib.Host, loc cgroupslib.Location) (all cgfs.Controller) {
	if loc.V2 != "" {
		return cgfs.All
	}
	for key := range loc.V1 {
		hierarchies, err := (*cgfs.Host)(host).HierarchiesOf(key)
		if err != nil {
			return cgfs.All
		}
		for _, h := range hierarchies {
			all |= h.Controllers
		}
	}
	return all
}

// nomadsBeside returns Nomad's v1 cgroups in the hierarchies that loc leaves out. They need
// not exist if loc has one that can track the task.
func nomadsBeside(host *cgroupslib.Host, task Task, loc cgroupslib.Location) (map[string]string, error) {
	taken := overridden(host, loc)
	optional := taken != 0
	if taken == cgfs.All || optional && task.AllocID == "" && task.Name == "" {
		return nil, nil
	}
	nomads, err := locate((*cgfs.Host)(host), task)
	if optional && errors.Is(err, cgroupslib.ErrUnavailable) {
		return nil, nil // the host has none of the hierarchies that Nomad uses
	}
	maps.DeleteFunc(nomads.V1, func(name, path string) bool {
		_, err := host.OpenAt(cgroupslib.Location{V1: map[string]string{name: path}})
		return cgfs.ParseControllers(name)&taken != 0 || optional && errors.Is(err, fs.ErrNotExist)
	})
	return nomads.V1, err
}
