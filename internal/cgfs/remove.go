package cgfs

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// Remove kills the members and deletes the owned nodes with all beneath them. It waits for
// descriptors until ctx ends, and returns nil if the nodes are gone already.
func (g *Group) Remove(ctx context.Context) error {
	if err := g.checkRemovable(); err != nil {
		return err
	}
	if done, err := g.tryRmdir(true, (*Group).checkEmpty); done && err == nil {
		return nil
	}
	var last error
	err := sys.Poll(ctx, func() (bool, error) {
		last = nil
		if err := g.Kill(ctx); err != nil {
			return true, IgnoreGone(err)
		}
		// A process that is still exiting, or that joined since, makes it busy.
		last = g.rmdir(nil)
		return !errors.Is(last, syscall.EBUSY) && !sys.OutOfDescriptors(last), nil
	})
	return errs.Join(last, err)
}

// RemoveIfEmpty is Remove without the killing or waiting: the error matches EBUSY if the
// group holds a process.
func (g *Group) RemoveIfEmpty() error {
	if err := g.checkRemovable(); err != nil {
		return err
	}
	return g.rmdir((*Group).checkEmpty)
}

// checkEmpty keeps a held group that is in use from losing those of its cgroups that are
// not. If it is a single cgroup, the kernel's refusal does that.
func (g *Group) checkEmpty() error {
	if len(g.nodes) == 1 {
		if children, err := g.held.Children(); len(children) == 0 {
			return err
		}
	}
	populated, err := g.populated()
	if populated {
		return g.held.pathError("rmdir", syscall.EBUSY)
	}
	return err
}

// Discard is RemoveIfEmpty for a group that the caller has just made. It works with no
// descriptor free, if nobody has made a child meanwhile.
func (g *Group) Discard() error {
	err := g.RemoveIfEmpty()
	if !sys.OutOfDescriptors(err) {
		return err
	}
	return g.eachPrimaryLast(func(n Node) error {
		if _, err := n.stat(); err != nil {
			return err
		}
		return n.rmdir() // the kernel refuses a cgroup that is in use
	})
}

func (g *Group) checkRemovable() error {
	if primary, err := g.Primary(); err != nil {
		return err
	} else if !primary.Owned {
		return ErrBorrowed
	}
	return g.refuseRoot()
}

// eachPrimaryLast calls remove for the counted nodes, and for the primary only once the
// rest are gone. Create makes that first, so nobody can take the name while a part of the
// old group is left.
func (g *Group) eachPrimaryLast(remove func(Node) error) error {
	var failures []error
	for i, n := range slices.Backward(slices.Collect(g.counted())) {
		if i == 0 && len(failures) > 0 {
			break
		}
		if err := IgnoreGone(remove(n)); err != nil {
			if failures = append(failures, err); sys.OutOfDescriptors(err) {
				break
			}
		}
	}
	return errs.Join(failures...)
}

// rmdirLockTimeout bounds the wait for a lock that only narrows a race.
const rmdirLockTimeout = 100 * time.Millisecond

// rmdir removes the group, unless check is given and fails. The kernel removes by name, so
// it takes the group's lock: a second remover could free the name for reuse between our
// look at it and our rmdir.
func (g *Group) rmdir(check func(*Group) error) error {
	done, err := sys.PollFor(context.Background(), rmdirLockTimeout, func() (bool, error) { return g.tryRmdir(true, check) })
	if !done && err == nil {
		_, err = g.tryRmdir(false, check)
	}
	return err
}

// tryRmdir is one step of rmdir. It returns false and no error if it needs a lock that is taken.
func (g *Group) tryRmdir(needLock bool, check func(*Group) error) (done bool, err error) {
	done = true
	err = step(func() error {
		h, err := g.openFirst()
		if err != nil {
			return err
		}
		defer h.Close()
		if locked, err := h.Raw.TryLock(); needLock && !locked && err == nil {
			done = false
			return nil
		}
		if check != nil {
			if err := check(g.holding(h)); err != nil {
				return err
			}
		}
		return g.eachPrimaryLast(g.rmdirTree)
	})
	return done, IgnoreGone(err)
}

// openFirst opens the primary node or, if that is gone, the first that is left.
func (g *Group) openFirst() (*Handle, error) {
	for n := range g.counted() {
		if h, err := g.open(n); !errors.Is(err, ErrGone) {
			return h, err
		}
	}
	return nil, ErrGone
}

func (g *Group) rmdirTree(n Node) error {
	if n.Hierarchy.Controllers&Memory != 0 {
		if err := n.runRemovalHooks(); err != nil {
			return err
		}
	}
	info, err := n.stat()
	if err == nil && info.HasChildren {
		if err = n.Do((*Handle).rmdirChildren); Denied(err) {
			if err = g.restoreAccess(); err == nil {
				err = n.Do((*Handle).rmdirChildren)
			}
		}
		if err == nil {
			_, err = n.stat()
		}
	}
	if err == nil {
		err = n.rmdir()
	}
	if err == nil {
		n.releaseProtection()
	}
	return err
}

func (n Node) rmdir() error { return n.pathError("rmdir", n.Hierarchy.FS.Rmdir(n.Dir())) }

func (h *Handle) rmdirChildren() error {
	return (&walker{top: h, leave: func(parent *Handle, name string) error {
		if err := parent.Raw.Rmdir(name); !vanished(err) {
			return parent.Explain("rmdir", name, err)
		}
		return nil
	}}).run()
}
