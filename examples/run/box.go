package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnslink"
)

// A box is the cgroup and the network namespace that the command runs in. Each part is
// nil until it is made.
type box struct {
	options
	name          string
	parent, group *cgroupslib.Group
	store         *netnsutil.Store
	netnsPath     string
}

// doWithout returns nil if the command is to run without what a flag asked for.
func (b *box) doWithout(flag string, why error) error {
	if !b.bestEffort {
		return fmt.Errorf("cannot enforce %s: %w\nrun: add -best-effort to run without it", flag, why)
	}
	log.Printf("not enforced: %s: %v", flag, why)
	return nil
}

// create makes the cgroup, and the namespace if one is wanted.
func (b *box) create(ctx context.Context) error {
	if err := b.createGroup(ctx); err != nil || !b.netns {
		return err
	}
	store, err := netnsutil.NewStore("corral-run")
	if err == nil {
		b.netnsPath, err = store.Create(ctx, b.name)
	}
	switch {
	case errors.Is(err, fs.ErrPermission) && b.veth.Address.IsValid():
		return b.doWithout("-address", err)
	case errors.Is(err, fs.ErrPermission):
		return b.doWithout("-netns", err)
	case err != nil:
		return err
	}
	// The link goes when the store deletes the namespace.
	if b.store = store; b.veth.Address.IsValid() {
		_, err = netnslink.Veth(ctx, b.netnsPath, b.veth)
	}
	return err
}

// claim makes a parent cgroup for this run alone.
func claim(ctx context.Context, name string) (*cgroupslib.Group, error) {
	host, err := cgroupslib.Detect()
	if err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 || host.Mode() != cgroupslib.V2 {
		return host.Claim(ctx, name)
	}
	// A login shell or a plain service lacks some controllers. Root can have them all
	// beneath the root cgroup.
	parent, err := host.Claim(ctx, name, cgroupslib.RequireDelegated("cpu", "cpuset", "memory", "pids"))
	if errors.Is(err, cgroupslib.ErrNotDelegated) {
		return host.Claim(ctx, name, cgroupslib.Under("/"))
	}
	return parent, err
}

// flagOf names the flag that sets each field of cgroupslib.Limits.
var flagOf = map[string]string{"CPUWeight": "-cpu-shares", "MemoryMax": "-memory", "SwapMax": "-memory (no swap)", "PidsMax": "-pids"}

func (b *box) createGroup(ctx context.Context) (err error) {
	if b.parent, err = claim(ctx, b.name); errors.Is(err, cgroupslib.ErrUnavailable) {
		log.Print("no cgroup: ", err)
	} else if err != nil {
		return err
	}
	limits, skipped, err := b.parent.Enforceable(b.limits)
	if err != nil {
		return err
	}
	for _, s := range skipped {
		if err := b.doWithout(flagOf[s.Field], s.Err); err != nil {
			return err
		}
	}
	if b.cores > 0 || !b.cpus.IsEmpty() {
		if b.group, err = b.reserve(ctx, limits); !errors.Is(err, cgroupslib.ErrUnavailable) {
			return err
		}
		if err := b.doWithout("-cpus or -cores", err); err != nil {
			return err
		}
	}
	if b.parent == nil {
		return nil
	}
	b.group, err = b.parent.Create(ctx, "task", limits)
	return err
}

// reserve confines the command to some CPUs. Each run has a partition to itself, so it
// keeps no other run off them; examples/driver shares one between its tasks.
func (b *box) reserve(ctx context.Context, limits cgroupslib.Limits) (*cgroupslib.Group, error) {
	if b.parent == nil {
		return nil, fmt.Errorf("the task has no cgroup: %w", cgroupslib.ErrUnavailable)
	}
	partition, err := cpuset.OpenPartition(ctx, b.parent)
	if err != nil {
		return nil, err
	}
	all, err := cpuset.Effective(b.parent)
	if err != nil {
		return nil, err
	}
	cpus := b.cpus
	if b.cores > 0 {
		topology, err := cpuset.HostTopology()
		if err != nil {
			return nil, err
		}
		if cpus, err = topology.Pick(all, int(b.cores)); err != nil {
			return nil, err
		}
	}
	if cpus == all { // a reservation must leave one to share
		return partition.Share(ctx, "task", limits)
	}
	return partition.Reserve(ctx, "task", cpus, limits)
}

func (b *box) remove() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var errs []error
	if b.parent != nil {
		errs = append(errs, b.parent.Remove(ctx))
	}
	if b.store != nil {
		errs = append(errs, b.store.Delete(ctx, b.name))
	}
	return errors.Join(errs...)
}
