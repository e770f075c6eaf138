package cgfs

import (
	"context"
	"errors"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// Remove kills the members and deletes the owned nodes with all beneath them. It
// returns nil if they are gone already.
func (g *Group) Remove(ctx context.Context) error {
	hs, err := g.openOwned()
	if err != nil {
		return ignoreGone(err)
	}
	defer hs.close()
	var busy error
	err = sys.Poll(ctx, func() (bool, error) {
		busy = nil
		if err := hs.kill(ctx); err != nil {
			return false, err
		}
		// A process that is still exiting, or that joined since, makes it busy.
		err := hs.rmdir()
		if errors.Is(err, syscall.EBUSY) {
			busy = err
			return false, nil
		}
		return true, err
	})
	return errs.Join(busy, err)
}

// RemoveIfEmpty is Remove without the killing: the error matches EBUSY if the
// group holds a process.
func (g *Group) RemoveIfEmpty() error {
	hs, err := g.openOwned()
	if err != nil {
		return ignoreGone(err)
	}
	defer hs.close()
	if empty, err := hs.empty(); err != nil {
		return err
	} else if !empty {
		return hs[0].Explain("rmdir", "", syscall.EBUSY)
	}
	return hs.rmdir()
}

func (g *Group) openOwned() (handles, error) {
	if primary, err := g.Primary(); err != nil {
		return nil, err
	} else if !primary.Owned {
		return nil, ErrBorrowed
	}
	return g.openCounted()
}

// rmdir removes the primary node last. Create makes it first, so nobody can take
// the name while a part of the old group is left.
func (hs handles) rmdir() error {
	var failures []error
	for _, h := range slices.Backward(hs) {
		if h == hs[0] && len(failures) > 0 {
			break
		}
		if err := ignoreGone(h.rmdirTree()); err != nil {
			failures = append(failures, err)
		}
	}
	return errs.Join(failures...)
}

// lockPatience bounds the wait for a lock that only narrows a race.
const lockPatience = 100 * time.Millisecond

func (h *Handle) rmdirTree() error {
	if h.Hierarchy.Controllers&Memory != 0 {
		h.announceRemoval()
	}
	if err := h.rmdirChildren(); err != nil {
		return err
	}
	// rmdir goes by name. The lock keeps a second remover from freeing the name
	// for reuse between our look at it and our rmdir.
	_, _ = sys.PollFor(context.Background(), lockPatience, h.Raw.TryLock)
	dir, err := h.Hierarchy.FS.OpenDir(path.Dir(h.Dir()))
	if err != nil {
		return h.Explain("rmdir", "", err)
	}
	defer dir.Close()
	if err := h.Raw.Access("cgroup.procs", false); err != nil {
		return h.Explain("rmdir", "", err)
	}
	return h.Explain("rmdir", "", dir.Rmdir(path.Base(h.Path)))
}

func (h *Handle) rmdirChildren() error {
	return h.EachChild(func(child *Handle) error {
		if err := child.rmdirChildren(); err != nil {
			return err
		}
		return child.Explain("rmdir", "", h.Raw.Rmdir(path.Base(child.Path)))
	})
}
