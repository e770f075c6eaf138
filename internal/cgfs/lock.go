package cgfs

import (
	"context"
	"time"

	"github.com/corral/corral/internal/sys"
)

// Lock excludes other goroutines and processes until the handle is closed or its
// process dies. It is not reentrant. It tries once even if ctx has ended. Anyone
// who can read the directory can hold the lock, a task included, so killing must
// never wait for it without bound.
func (h *Handle) Lock(ctx context.Context) error {
	return h.Explain("lock", "", sys.Poll(ctx, h.Raw.TryLock))
}

// A Hold is a group whose primary node stays open, so that a series of calls on
// it need not look the node up each time. It is for one goroutine.
type Hold struct {
	*Group
	// Locked is false if the lock stayed taken.
	Locked bool
}

// Hold opens the group and takes its lock, unless that needs more than patience
// or ctx ends: see [Handle.Lock].
func (g *Group) Hold(ctx context.Context, patience time.Duration) (Hold, error) {
	h, err := g.openPrimary()
	if err != nil {
		return Hold{}, err
	}
	locked, err := sys.PollFor(ctx, patience, h.Raw.TryLock)
	if err != nil && ctx.Err() == nil {
		defer h.Close()
		return Hold{}, h.Explain("lock", "", err)
	}
	held := *g
	held.held = h
	return Hold{&held, locked}, nil
}

// Release ends the hold. It does nothing to the zero Hold.
func (h Hold) Release() {
	if h.Group != nil {
		h.held.Close()
	}
}

// open is [Node.Open] for one of the group's nodes.
func (g *Group) open(n Node) (*Handle, error) {
	if g.held != nil && g.held.Node == n {
		return &Handle{Node: n, Raw: g.held.Raw, lent: true}, nil
	}
	return n.Open()
}
