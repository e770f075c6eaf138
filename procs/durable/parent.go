package durable

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/errs"
)

// A Parent is the cgroup that holds those of a Store's tasks, as far as the host allows.
// It is for asking what tasks can have. Make no cgroups in it: [Tx.Sweep] may remove them.
type Parent struct {
	// Group is nil if the caller can have no cgroups. Its Enforceable method works even so.
	Group *cgroupslib.Group
	// Partition is nil if the caller can have no cpusets.
	Partition *cpuset.Partition
	// Unavailable says why either is nil, and matches cgroupslib.ErrUnavailable.
	Unavailable error
}

// parentRecord is parent.json.
type parentRecord struct {
	BootID   string              `json:"boot_id"`
	Location cgroupslib.Location `json:"location"`
	// Ready is false while the parent is being made or removed. It has no task then.
	Ready bool `json:"ready"`
}

func (s state) parentFile() string { return filepath.Join(s.Dir, "parent.json") }

func (s state) bootID() (string, error) {
	self, err := s.Procs.Find(os.Getpid())
	return self.BootID, err
}

func (s state) saveParent(loc cgroupslib.Location, ready bool) error {
	boot, err := s.bootID()
	if err != nil {
		return err
	}
	return writeJSON(s.parentFile(), parentRecord{boot, loc, ready})
}

// loadParent returns nil if no parent was recorded since the machine started.
func (s state) loadParent() (*parentRecord, error) {
	var r parentRecord
	if err := readJSON(s.parentFile(), &r); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if _, io := errors.AsType[*fs.PathError](err); io {
		return nil, err // such as a lack of descriptors, which is no reason to delete the file
	} else if err != nil {
		return nil, errs.Mark(err, ErrBadParent)
	}
	if boot, err := s.bootID(); err != nil || boot != r.BootID {
		return nil, err
	}
	return &r, nil
}

// findParent returns the recorded parent, or the zero Parent.
func (s state) findParent(ctx context.Context) (Parent, error) {
	r, err := s.loadParent()
	if r == nil {
		return Parent{}, err
	} else if !r.Ready {
		return Parent{}, s.removeParent(ctx)
	}
	group, err := s.Cgroups.Claim(ctx, s.id(), cgroupslib.At(r.Location))
	if err != nil {
		// The parent goes with the cgroup that it is in, as when a unit is stopped.
		return Parent{}, ignore(err, fs.ErrNotExist)
	}
	return openPartition(ctx, group)
}

func openPartition(ctx context.Context, group *cgroupslib.Group) (Parent, error) {
	partition, err := cpuset.OpenPartition(ctx, group)
	return Parent{group, partition, err}, ignore(err, cgroupslib.ErrUnavailable)
}

// claimParent records the parent before it makes it. Otherwise a crash could leave one that
// a process in another cgroup would never find.
func (s state) claimParent(ctx context.Context) (Parent, error) {
	var group *cgroupslib.Group
	var exists bool
	loc, err := s.placeParent()
	if err == nil {
		// One whose record was lost may have tasks. Recorded as not ready, it would be removed
		// with them after a failure or a crash.
		_, err = s.Cgroups.ClaimLocation(s.id(), cgroupslib.At(loc), cgroupslib.Existing())
		exists, err = err == nil, ignore(err, fs.ErrNotExist)
	}
	if err == nil && !exists {
		err = s.saveParent(loc, false)
	}
	if err == nil {
		group, err = s.Cgroups.Claim(ctx, s.id(), cgroupslib.At(loc))
	}
	if err == nil {
		err = s.saveParent(group.Location(), true)
	}
	if err != nil {
		return Parent{Unavailable: err}, errs.Join(ignore(err, cgroupslib.ErrUnavailable), s.removeParent(ctx))
	}
	return openPartition(ctx, group)
}

// placeParent chooses where a new parent goes.
func (s state) placeParent() (cgroupslib.Location, error) {
	if os.Geteuid() != 0 || s.Cgroups.Mode() != cgroupslib.V2 {
		return s.Cgroups.ClaimLocation(s.id())
	}
	// systemd gives a plain service neither cpu nor cpuset. Root can have both at the top,
	// where they also outlast a reload.
	loc, err := s.Cgroups.ClaimLocation(s.id(), cgroupslib.RequireDelegated("cpu", "cpuset", "memory", "pids"))
	if errors.Is(err, cgroupslib.ErrNotDelegated) {
		return s.Cgroups.ClaimLocation(s.id(), cgroupslib.Under("/"))
	}
	return loc, err
}

// removeParent removes the parent with all that is in it, and then its record.
func (s state) removeParent(ctx context.Context) error {
	ctx, cancel := finishing(ctx)
	defer cancel()
	r, err := s.loadParent()
	if err != nil {
		return err
	}
	if r != nil {
		if err := s.saveParent(r.Location, false); err != nil {
			return err
		}
		group, err := s.Cgroups.Claim(ctx, s.id(), cgroupslib.At(r.Location), cgroupslib.Existing())
		if err == nil {
			err = group.Remove(ctx)
		}
		if ignore(err, fs.ErrNotExist) != nil {
			return err
		}
	}
	return removeJSON(s.parentFile())
}
