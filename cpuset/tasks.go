package cpuset

import (
	"cmp"
	"context"
	"io/fs"
	"slices"
	"strings"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// find returns a task's group, or nil if there is none. It may be unfinished.
func (p *Partition) find(dir string) (*cgfs.Group, error) {
	g, certain, err := p.locate(dir)
	if g == nil || certain {
		return g, err
	}
	if mark, err := g.Attr(cgfs.AttrStructural); mark != cgfs.MarkTask {
		return nil, ignore(err, cgfs.ErrGone)
	}
	return g, nil
}

// locate returns the group that is where a task's would be, or nil. It is certain
// to be a task's if it is in a pool, but on v1 sharing tasks lie among the parent's
// other children.
func (p *Partition) locate(dir string) (g *cgfs.Group, certain bool, err error) {
	reserved, err := has(p.reserve, dir)
	if err != nil {
		return nil, false, err
	}
	pool := p.share
	if reserved {
		pool = p.reserve
	}
	if certain = reserved || len(p.rest.Nodes()) == 0; !certain {
		// No task has a cpuset beside the pools.
		if other, err := has(p.top, dir); other || err != nil {
			return nil, false, err
		}
	}
	g, err = p.rest.With(pool).Child(dir)
	return g, certain, ignore(err, fs.ErrNotExist)
}

// Group returns the owned group of an existing task, sharing or reserving. The
// error matches fs.ErrNotExist if there is none.
func (p *Partition) Group(name string) (g *cgroupslib.Group, err error) {
	err = p.doTask("find", name, func(dir string) error {
		found, err := p.find(dir)
		if err != nil {
			return err
		} else if found == nil {
			return fs.ErrNotExist
		}
		if pending, err := cgfs.NewGroup(nil, p.reserve).Attr(cgfs.AttrPending); err != nil {
			return err
		} else if pending == dir {
			return fs.ErrNotExist
		}
		if n, err := found.Node(cgfs.Cpuset); err == nil && strings.HasPrefix(n.Path, p.reserve.Path+"/") {
			var cpus Set
			err := n.Do(func(h *cgfs.Handle) (err error) {
				cpus, err = reservedCPUs(h)
				return err
			})
			if err := ignore(err, cgfs.ErrGone); err != nil {
				return err
			} else if cpus.IsEmpty() {
				return fs.ErrNotExist
			}
		}
		g = (*cgroupslib.Group)(found)
		return nil
	})
	return g, err
}

// Status is how a partition's CPUs are divided at one moment.
type Status struct {
	// Shared is the pool. All of it but one CPU is free to be reserved.
	Shared Set
	// System is kept out by [WithSystem].
	System Set
	// Reserved has each reserving task's CPUs by its name, offline ones included.
	Reserved map[string]Set
	// Sharing has the sorted names of the other tasks.
	Sharing []string
	// Exclusive has the online CPUs that are taken from the whole machine.
	Exclusive Set
	// Invalid has the kernel's reason, by name, for each task that was to have its
	// CPUs to itself and no longer does. See [WithExclusive].
	Invalid map[string]string
}

// Status lists the tasks and their CPUs. It changes nothing.
func (p *Partition) Status(ctx context.Context) (status Status, err error) {
	err = p.do("list tasks", func() error {
		return p.locked(ctx, func(s *state) error {
			tasks, err := p.tasks()
			for _, t := range tasks {
				err = errs.Join(err, t.err)
			}
			if err := errs.Join(err, s.unreadable); err != nil {
				return err
			}
			status = Status{Shared: s.shared(), System: s.system, Reserved: map[string]Set{}, Invalid: map[string]string{}}
			for dir, cpus := range s.reserved {
				name, e := strings.TrimSuffix(dir, p.layout.suffix), s.exclusive[dir]
				status.Reserved[name], status.Exclusive = cpus, status.Exclusive.Union(e.held)
				if e.problem != "" {
					status.Invalid[name] = e.problem
				}
			}
			for _, t := range tasks {
				if _, ok := s.reserved[t.dir]; !ok && t.dir != s.pending && !slices.Contains(s.unfinished, t.dir) {
					status.Sharing = append(status.Sharing, t.name)
				}
			}
			return nil
		})
	})
	return status, err
}

type task struct {
	name, dir string
	group     *cgfs.Group
	err       error // why there is no group
}

// tasks returns all the tasks, sorted by name.
func (p *Partition) tasks() ([]task, error) {
	sharing, shareErr := p.rest.With(p.share).Children()
	reserving, reserveErr := cgfs.NewGroup(p.parent.Host(), p.reserve).Children()
	if err := errs.Join(shareErr, reserveErr); err != nil {
		return nil, err
	}
	var tasks []task
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(append(sharing, reserving...)))) {
		g, err := p.find(dir)
		if name, ok := strings.CutSuffix(dir, p.layout.suffix); ok && (g != nil || err != nil) {
			tasks = append(tasks, task{name, dir, g, err})
		}
	}
	slices.SortFunc(tasks, func(a, b task) int { return cmp.Compare(a.name, b.name) })
	return tasks, nil
}
