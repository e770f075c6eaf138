package nomad

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Task says which of Nomad's cgroups is meant.
type Task struct {
	AllocID, Name string
	// Reserved is true if the task has cores of its own.
	Reserved bool
	// Parent is the client's parent cgroup. The default is nomad.slice on v2, and
	// nomad on v1.
	Parent string
}

// Open returns the cgroup that Nomad made for a task, borrowed. On v2 that is
//
//	nomad.slice/share.slice/<alloc>.<name>.scope
//
// or the same in reserve.slice. On v1 it is nomad/<alloc>.<name> for freezer, cpu
// and memory, and for cpuset nomad/reserve/<alloc>.<name> or nomad/share. The last
// holds all sharing tasks, and killing the group never touches the others. For other
// controllers, such as pids and devices, see [cgroupslib.Group.Extend].
func Open(host *cgroupslib.Host, task Task) (*cgroupslib.Group, error) {
	loc, err := locate((*cgfs.Host)(host), task)
	if err != nil {
		return nil, task.wrap(err)
	}
	return host.OpenAt(loc)
}

func (t Task) wrap(err error) error {
	return fmt.Errorf("open the cgroup of task %.200q in allocation %.200q: %w", t.Name, t.AllocID, err)
}

func locate(host *cgfs.Host, task Task) (cgroupslib.Location, error) {
	if task.AllocID == "" || task.Name == "" || strings.ContainsAny(task.AllocID+task.Name, "/\x00") || task.AllocID == "." {
		return cgroupslib.Location{}, errs.Invalidf(`want an allocation ID and a name, without "/" or NUL`)
	}
	if err := host.Check(); err != nil {
		return cgroupslib.Location{}, err
	}
	leaf, pool := task.AllocID+"."+task.Name, "share"
	if task.Reserved {
		pool = "reserve"
	}
	if all := host.Hierarchies(); len(all) == 1 && all[0].V2 {
		return cgroupslib.Location{V2: cmp.Or(task.Parent, "nomad.slice") + "/" + pool + ".slice/" + leaf + ".scope"}, nil
	}

	parent := cmp.Or(task.Parent, "nomad")
	paths := map[string]string{}
	var missing error
	for c := range (cgfs.Freezer | cgfs.CPU | cgfs.Memory).Each() {
		if _, missing = host.Hierarchy(c); missing == nil {
			paths[c.V1Name()] = parent + "/" + leaf
		}
	}
	if len(paths) == 0 {
		return cgroupslib.Location{}, missing // the shared cpuset alone is not the task's
	}
	if _, err := host.Hierarchy(cgfs.Cpuset); err == nil {
		if paths["cpuset"] = parent + "/" + pool; task.Reserved {
			paths["cpuset"] += "/" + leaf
		}
	}
	return cgroupslib.Location{V1: paths}, nil
}
