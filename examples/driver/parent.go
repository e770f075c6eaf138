package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/procs"
)

// supervisorsName is the cgroup of all supervisors. Left in the caller's, they
// would die with its unit or login session.
const supervisorsName = "supervisors"

func cgroupName(task string) string { return "task-" + task }

// A parent is the cgroup that holds the driver's others, as far as the host allows.
type parent struct {
	group     *cgroupslib.Group // nil without cgroups
	partition *cpuset.Partition // nil without cpusets
	lacks     error             // why either is nil
}

// parentRecord lets the next invocation find the parent from any cgroup.
type parentRecord struct {
	BootID   string              `json:"boot_id"`
	Location cgroupslib.Location `json:"location"`
	// Ready is false while the parent is being made or removed. It has no task then.
	Ready bool `json:"ready"`
}

func bootID() (string, error) {
	self, err := procs.Find(os.Getpid())
	return self.BootID, err
}

func (d *Driver) saveParent(loc cgroupslib.Location, ready bool) error {
	boot, err := bootID()
	if err != nil {
		return err
	}
	return writeJSON(d.state.parentFile(), parentRecord{boot, loc, ready})
}

// loadParent returns nil if no parent was recorded since the machine started.
func (d *Driver) loadParent() (*parentRecord, error) {
	var r parentRecord
	if err := readJSON(d.state.parentFile(), &r); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("%w; delete the file, then run driver doctor from the cgroup of the first start", err)
	}
	if boot, err := bootID(); err != nil || boot != r.BootID {
		return nil, err
	}
	return &r, nil
}

// findParent returns the parent of earlier invocations, or an empty one.
func (d *Driver) findParent(ctx context.Context) (*parent, error) {
	r, err := d.loadParent()
	if r == nil {
		return &parent{}, err
	} else if !r.Ready {
		return &parent{}, d.removeParent(ctx)
	}
	group, err := d.host.Claim(ctx, d.state.id(), cgroupslib.At(r.Location))
	if err != nil {
		// It goes with the cgroup that it is in, as when a unit is stopped.
		return &parent{}, ignore(err, fs.ErrNotExist)
	}
	return openParent(ctx, group)
}

func openParent(ctx context.Context, group *cgroupslib.Group) (*parent, error) {
	partition, err := cpuset.OpenPartition(ctx, group)
	return &parent{group, partition, err}, ignore(err, cgroupslib.ErrUnavailable)
}

// claimParent finds the parent, or makes it beneath the caller's own cgroup.
func (d *Driver) claimParent(ctx context.Context) (*parent, error) {
	if p, err := d.findParent(ctx); err != nil || p.group != nil {
		return p, err
	}
	group, err := d.firstClaim(ctx)
	if err != nil {
		return &parent{lacks: err}, errors.Join(ignore(err, cgroupslib.ErrUnavailable), d.removeParent(ctx))
	}
	if err := d.saveParent(group.Location(), true); err != nil {
		return nil, errors.Join(err, d.removeParent(ctx))
	}
	p, err := openParent(ctx, group)
	if err != nil {
		return nil, errors.Join(err, d.retireParent(ctx))
	}
	return p, nil
}

// firstClaim records the parent before it makes it. Otherwise a crash could leave
// one that an invocation from another cgroup would never find.
func (d *Driver) firstClaim(ctx context.Context) (*cgroupslib.Group, error) {
	name := d.state.id()
	loc, err := d.host.ClaimLocation(name)
	if os.Geteuid() == 0 && d.host.Mode() == cgroupslib.V2 {
		// systemd gives a plain service neither cpu nor cpuset. Root can have both
		// at the top, where they also outlast a reload.
		loc, err = d.host.ClaimLocation(name, cgroupslib.RequireDelegated("cpu", "cpuset", "memory", "pids"))
		if errors.Is(err, cgroupslib.ErrNotDelegated) {
			loc, err = d.host.ClaimLocation(name, cgroupslib.Under("/"))
		}
	}
	if err == nil {
		err = d.saveParent(loc, false)
	}
	if err != nil {
		return nil, err
	}
	return d.host.Claim(ctx, name, cgroupslib.At(loc))
}

// retireParent removes the parent if no task is left.
func (d *Driver) retireParent(ctx context.Context) error {
	if wanted, _, err := d.state.names(); err != nil || len(wanted) > 0 {
		return err
	}
	return d.removeParent(ctx)
}

func (d *Driver) removeParent(ctx context.Context) error {
	ctx, cancel := finishing(ctx)
	defer cancel()
	r, err := d.loadParent()
	if err != nil {
		return err
	}
	if r != nil {
		if err := d.saveParent(r.Location, false); err != nil {
			return err
		}
		group, err := d.host.Claim(ctx, d.state.id(), cgroupslib.At(r.Location), cgroupslib.Existing())
		if err == nil {
			err = group.Remove(ctx)
		}
		if ignore(err, fs.ErrNotExist) != nil {
			return err
		}
	}
	return removeJSON(d.state.parentFile())
}

// create makes a cgroup on the shared CPUs. It returns nil if there are no cgroups.
func (p *parent) create(ctx context.Context, name string, limits cgroupslib.Limits) (*cgroupslib.Group, error) {
	switch {
	case p.partition != nil:
		return p.partition.Share(ctx, name, limits)
	case p.group != nil:
		return p.group.Create(ctx, name, limits)
	}
	return nil, nil
}

func (p *parent) child(name string) (*cgroupslib.Group, error) {
	switch {
	case p.partition != nil:
		return p.partition.Group(name)
	case p.group != nil:
		return p.group.Child(name)
	}
	return nil, fs.ErrNotExist
}

func (p *parent) remove(ctx context.Context, name string) error {
	if p.partition != nil {
		return p.partition.Release(ctx, name)
	}
	g, err := p.child(name)
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	return g.Remove(ctx)
}

// supervisors returns their cgroup. An empty one is made anew, since on v1 a
// crash may have left it in only some hierarchies.
func (p *parent) supervisors(ctx context.Context) (*cgroupslib.Group, error) {
	if g, err := p.child(supervisorsName); err == nil {
		if pids, err := g.Procs(); err != nil || len(pids) > 0 {
			return g, err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := p.remove(ctx, supervisorsName); err != nil {
		return nil, err
	}
	return p.create(ctx, supervisorsName, cgroupslib.Limits{})
}

// reconcile kills and removes the other tasks' cgroups, and frees their CPUs.
func (p *parent) reconcile(ctx context.Context, keep []string) (removed []string, err error) {
	wanted := fixed(append(keep, supervisorsName))
	var report cgroupslib.Report
	switch {
	case p.partition != nil:
		report, err = p.partition.Reconcile(ctx, wanted, cgroupslib.KillInUse(), cgroupslib.WithGrace(0))
	case p.group != nil:
		report, err = p.group.Reconcile(ctx, wanted, cgroupslib.KillInUse(), cgroupslib.WithGrace(0))
	}
	return report.Removed, err
}
