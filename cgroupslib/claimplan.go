package cgroupslib

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// claimPlan is what claiming in one hierarchy takes.
type claimPlan struct {
	place      cgfs.Node
	offered    cgfs.Controller
	moveCaller bool
}

// planClaim changes nothing. Named says that the user chose the place.
func planClaim(place cgfs.Node, name string, named bool) (claimPlan, error) {
	plan := claimPlan{place: place}
	err := place.Do(func(h *cgfs.Handle) (err error) {
		// An administrator may have made the parent, and handed over only that.
		mine := "."
		exists, err := h.Exists(name)
		if err != nil {
			return err
		} else if exists {
			mine = name
		}
		if err := h.CanWrite(mine); errors.Is(err, syscall.EROFS) {
			return fmt.Errorf("%w (%w): turn off ProtectControlGroups= in a systemd service, or give a container writable cgroups", ErrNotDelegated, err)
		} else if cgfs.Denied(err) {
			if h.V2() {
				return fmt.Errorf("%w (%w): run as root, or %s", ErrNotDelegated, err, howToDelegate)
			}
			return fmt.Errorf("%w (%w): cgroup v1 takes root, or cgroups that root has handed over with chown", ErrNotDelegated, err)
		} else if err != nil {
			return err
		}
		if !exists {
			if err := checkFreeCpusetV1(h, name); err != nil {
				return err
			}
		}
		if plan.offered, err = h.Offered(); err != nil || !h.V2() || h.IsRoot() {
			return err
		}

		pids, hidden, err := h.OwnProcs()
		if err != nil {
			return err
		}
		others := hidden || slices.ContainsFunc(pids, func(pid int) bool { return pid != os.Getpid() })
		if named && plan.offered&^cgfs.Builtin == 0 {
			return nil // with nothing to pass on, processes are in nobody's way
		}
		if others {
			return fmt.Errorf("%w: other processes are in %s, and %w; %s", ErrNotDelegated, h.Dir(), ErrInternalProcesses, howToDelegate)
		}
		plan.moveCaller = len(pids) > 0
		return nil
	})
	return plan, err
}

// checkFreeCpusetV1 returns an ErrNotDelegated if exclusive cpusets leave a new one nothing.
func checkFreeCpusetV1(place *cgfs.Handle, name string) error {
	if place.V2() || place.Hierarchy.Controllers&cgfs.Cpuset == 0 {
		return nil
	}
	for _, file := range []string{"cpuset.mems", "cpuset.cpus"} {
		if _, err := place.FreeIDs(file, name); unavailable(err) {
			return errs.Mark(err, ErrNotDelegated)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// checkOurs refuses an existing child that is in use and was never claimed.
func checkOurs(place *cgfs.Handle, name string) error {
	if exists, err := place.Exists(name); !exists {
		return err
	}
	h, err := place.Child(name)
	if err != nil {
		return err
	}
	defer h.Close()
	// The mark is read last, since whoever claims sets it before making a child.
	children, err1 := h.Children()
	pids, hidden, err2 := h.OwnProcs()
	mark, err3 := h.Attr(cgfs.AttrClaimed)
	if err := errs.Join(err1, err2, err3); err != nil || mark != "" || len(children)+len(pids) == 0 && !hidden {
		return err
	}
	return fmt.Errorf("%w: %s is in use, and was not made by Claim", ErrBorrowed, h.Dir())
}

func (p claimPlan) run(name string) (node cgfs.Node, fresh bool, err error) {
	err = p.place.Do(func(place *cgfs.Handle) error {
		if p.moveCaller {
			if err := moveCaller(place); err != nil {
				return err
			}
		}
		// The place may be someone else's, who has passed on all that they mean to.
		if err := place.Enable(p.offered); err != nil && !errors.Is(err, ErrNotDelegated) {
			return err
		}
		parent, made, err := ensureChild(place, name)
		if err != nil {
			return err
		}
		defer parent.Close()
		node, fresh = parent.Node, made
		// Before Linux 5.7 only root can mark it, and others have to adopt it next time.
		if err := parent.SetOptionalAttr(cgfs.AttrClaimed, "1"); err != nil {
			return err
		}
		if err := errs.Join(ignoreDenied(parent.MakeReadable()), resetInheritedV1(parent), followCpusetV1(place, parent)); err != nil {
			return err
		}
		// This cannot wait for the first child: on a reload systemd takes cpu and
		// cpuset away from a cgroup unless that passes them on.
		offered, err := parent.Offered()
		if err != nil {
			return err
		}
		return parent.Enable(offered)
	})
	return node, fresh, err
}

func moveCaller(place *cgfs.Handle) error {
	leaf, _, err := ensureChild(place, callerLeaf)
	if err != nil {
		return err
	}
	defer leaf.Close()
	return leaf.Write("cgroup.procs", "0")
}

// ensureChild makes or finds an owned child.
func ensureChild(h *cgfs.Handle, name string) (child *cgfs.Handle, made bool, err error) {
	if exists, err := h.Exists(name); err != nil {
		return nil, false, err
	} else if !exists {
		if child, err = h.Mkdir(name); !errors.Is(err, fs.ErrExist) {
			return child, err == nil, err
		}
	}
	if child, err = h.Child(name); err != nil {
		return nil, false, err
	}
	child.Owned = true
	if err := child.FillCpuset(h); err != nil { // its maker may have died halfway
		child.Close()
		return nil, false, err
	}
	return child, false, nil
}
