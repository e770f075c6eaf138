package cgfs

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/errs"
)

// Offered returns the controllers whose files the cgroup has, and that it could
// pass on to children.
func (h *Handle) Offered() (Controller, error) {
	if !h.V2() || h.Hierarchy.Controllers&^Builtin == 0 {
		return h.Hierarchy.Controllers, nil
	}
	names, err := h.Read("cgroup.controllers")
	return (ParseControllers(strings.Fields(names)...) | Builtin) & h.Hierarchy.Controllers, err
}

// Require returns an ErrUnavailable unless the cgroup is offered all of c.
func (h *Handle) Require(c Controller) error {
	if c&^(Builtin&h.Hierarchy.Controllers) == 0 {
		return nil
	}
	offered, err := h.Offered()
	if err == nil && c&^offered != 0 {
		return Unavailablef("no %s controller: it is not passed on to %s by that cgroup's parent", c&^offered, h.Dir())
	}
	return err
}

// IsRoot reports whether this is the true root of its hierarchy, and not merely
// the top of a mount or of a cgroup namespace.
func (h *Handle) IsRoot() bool {
	if h.V2() {
		return h.Path == "/" && !h.Has("cgroup.events")
	}
	return h.Path == "/" && h.Has("release_agent")
}

// Enabled returns the controllers that a v2 cgroup passes on to its children.
func (h *Handle) Enabled() (Controller, error) {
	names, err := h.Read("cgroup.subtree_control")
	return ParseControllers(strings.Fields(names)...), err
}

// CanEnable returns those of c that Enable would have to write, or why it would fail.
func (h *Handle) CanEnable(c Controller) (Controller, error) {
	if err := h.Require(c); err != nil || !h.V2() || c&^Builtin == 0 {
		return 0, err
	}
	enabled, err := h.Enabled()
	if c &^= enabled | Builtin; err != nil || c == 0 {
		return 0, err
	}
	// The kernel would accept cpu, cpuset and pids here, turn the cgroup into a
	// thread root, and leave all its children unusable.
	if !h.IsRoot() {
		pids, hidden, err := h.OwnProcs()
		if err != nil {
			return 0, err
		}
		if len(pids) > 0 || hidden {
			return 0, h.holdsProcesses(c)
		}
	}
	if err := h.CanWrite("cgroup.subtree_control"); Denied(err) {
		return 0, errs.Mark(err, ErrNotDelegated)
	} else if err != nil {
		return 0, err
	}
	return c, nil
}

func (h *Handle) holdsProcesses(c Controller) error {
	return errs.Mark(fmt.Errorf("enable %s in %s, which holds processes: %w; move them into a child first", c, h.Dir(), ErrInternalProcesses), ErrUnavailable)
}

// Enable passes controllers on to the cgroup's children, writing nothing if it
// does so already. On v1 there is nothing to do.
func (h *Handle) Enable(c Controller) error {
	c, err := h.CanEnable(c)
	if c == 0 {
		return err
	}
	err = h.Write("cgroup.subtree_control", "+"+strings.Join(c.Names(), " +"))
	if errors.Is(err, syscall.EBUSY) {
		return errs.Mark(h.holdsProcesses(c), err)
	}
	return err
}

// EnableForNow is Enable for a cgroup that may hold a task once its children are gone. It
// marks the cgroup, so that OpenEntry disables the controllers again then.
func (h *Handle) EnableForNow(c Controller) error {
	if missing, err := h.CanEnable(c); missing == 0 {
		return err
	}
	if enabled, err := h.Read("cgroup.subtree_control"); err != nil {
		return err
	} else if enabled == "" && !h.IsRoot() {
		_ = h.SetAttr(AttrLent, "1") // if this fails, no task can ever start in the cgroup
	}
	return h.Enable(c)
}

// disableIfChildless undoes EnableForNow if no child is left, and reports whether it did.
func (h *Handle) disableIfChildless(enabled string) (bool, error) {
	if lent, err := h.Attr(AttrLent); lent == "" {
		return false, err
	}
	if children, err := h.Children(); err != nil || len(children) > 0 {
		return false, err
	}
	return true, h.Write("cgroup.subtree_control", "-"+strings.Join(strings.Fields(enabled), " -"))
}

// Mkdir makes and opens an owned child that is ready for processes. The error
// matches fs.ErrExist if the name is taken.
func (h *Handle) Mkdir(name string) (*Handle, error) {
	if err := h.Raw.Mkdir(name); err != nil {
		return nil, h.Explain("mkdir", name, err)
	}
	child, err := h.Child(name)
	if err == nil {
		child.Owned = true
		if err = errs.Join(child.MakeReadable(), child.FillCpuset(h)); err == nil {
			return child, nil
		}
		child.Close()
	}
	if undo := h.Raw.Rmdir(name); !vanished(undo) {
		err = errs.Join(err, h.Explain("rmdir", name, undo))
	}
	return nil, err
}

// FillCpuset gives an empty v1 cpuset, which no process could join, its parent's
// CPUs and memory nodes. It does nothing to any other cgroup.
func (h *Handle) FillCpuset(parent *Handle) error {
	if h.V2() || h.Hierarchy.Controllers&Cpuset == 0 {
		return nil
	}
	for _, file := range []string{"cpuset.mems", "cpuset.cpus"} {
		value, err := h.Read(file)
		if err != nil {
			return err
		}
		if value != "" {
			continue
		}
		if value, err = parent.Read(file); err != nil {
			return err
		}
		if err = h.Write(file, value); errors.Is(err, syscall.EINVAL) {
			err = h.fillBesideExclusive(parent, file)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
