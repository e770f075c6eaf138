package cgfs

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/corral/corral/internal/errs"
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
	Locked  bool
	release func()
}

// Each hold keeps a descriptor, so holds take turns. A turn ends after holdTurn even if
// the hold goes on, so that stuck tasks do not keep the others waiting.
const (
	maxHolds = 32
	holdTurn = 250 * time.Millisecond
)

var (
	holdTurns = make(chan struct{}, maxHolds)
	lateTurns = sys.NewTurns(maxHolds / 2)
	openHolds atomic.Int32
)

// awaitHoldTurn moves to a quicker line once ctx has ended: the holds there wait for nothing.
func awaitHoldTurn(ctx context.Context) (end func()) {
	select {
	case holdTurns <- struct{}{}:
	case <-ctx.Done():
		return lateTurns.Take()
	}
	endTurn := sync.OnceFunc(func() { <-holdTurns })
	if len(holdTurns) <= maxHolds/2 {
		return endTurn // half of the turns can do without a timer
	}
	timer := time.AfterFunc(holdTurn, endTurn)
	return func() {
		timer.Stop()
		endTurn()
	}
}

// LockTimeout bounds the wait for a cgroup's lock where the next step is to
// kill: a task can take the lock itself, and must not stay alive by doing so.
const LockTimeout = time.Second

// Hold opens the group and takes its lock, unless that needs more than timeout
// or ctx ends: see [Handle.Lock].
//
// Holds never take the last descriptors, which their own calls will need: a hold waits
// for others to end instead. If there are no others, it fails when descriptors run out.
func (g *Group) Hold(ctx context.Context, timeout time.Duration) (Hold, error) {
	endTurn := awaitHoldTurn(ctx)
	h, err := g.openForHold(ctx)
	if err != nil {
		endTurn()
		return Hold{}, err
	}
	hold := Hold{Group: g.holding(h), release: sync.OnceFunc(func() {
		h.Close()
		openHolds.Add(-1)
		endTurn()
	})}
	if hold.Locked, err = sys.PollFor(ctx, timeout, h.Raw.TryLock); err != nil && ctx.Err() == nil {
		defer hold.Release()
		return Hold{}, h.Explain("lock", "", err)
	}
	return hold, nil
}

func (g *Group) openForHold(ctx context.Context) (h *Handle, err error) {
	// If ctx ends, err says why the last try failed.
	_ = sys.Poll(ctx, func() (done bool, _ error) {
		_ = step(func() error {
			if h, err = g.openPrimary(); err != nil {
				done = !sys.OutOfDescriptors(err) || openHolds.Load() == 0
			} else if done = openHolds.Add(1) == 1 || ctx.Err() != nil || descriptorsFree(h); !done {
				h.Close()
				openHolds.Add(-1)
				h, err = nil, h.pathError("open", syscall.EMFILE)
			}
			return nil
		})
		return done, nil
	})
	if sys.OutOfDescriptors(err) {
		err = errs.Join(err, ctx.Err())
	}
	return h, err
}

// Release ends the hold. It does nothing to the zero Hold, or a second time.
func (h Hold) Release() {
	if h.release != nil {
		h.release()
	}
}

// holding returns the group with one of its nodes open already.
func (g *Group) holding(h *Handle) *Group {
	held := *g
	held.held = h
	return &held
}

// open is [Node.Open] for one of the group's nodes.
func (g *Group) open(n Node) (*Handle, error) {
	if g.held != nil && g.held.Node == n {
		return &Handle{Node: n, Raw: g.held.Raw, lent: true}, nil
	}
	return n.Open()
}
