package oomscore

import (
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// killFollows is how long after a limit is hit a kill is put down to that. The kernel
// notes the hit first, then picks a victim, which may be a neighbour or nobody.
const killFollows = 3 * time.Second

// hits counts the times that a limit could not be kept, by whose it was.
type hits struct{ own, descendants, ancestors uint64 }

// A witness sees limits being hit. It fails, changing nothing, only for lack of
// descriptors. Whatever else it cannot read makes the cause Unknown.
type witness interface {
	// fresh returns the hits since it was last called. Killed says that there is a
	// kill to explain.
	fresh(h *cgfs.Handle, killed bool) (hits, error)
}

// blamer works out whose limit a kill was for.
type blamer struct {
	witness
	// open are the hits that no kill has been put down to, the last of them at lastHit.
	open    hits
	lastHit time.Time
}

// look takes in new hits, and returns the cause of that many new kills.
func (b *blamer) look(h *cgfs.Handle, kills uint64) (Cause, error) {
	more, err := b.fresh(h, kills > 0)
	if err != nil {
		return Unknown, err
	}
	if time.Since(b.lastHit) > killFollows {
		b.open = hits{}
	}
	if more != (hits{}) {
		b.open = hits{b.open.own + more.own, b.open.descendants + more.descendants, b.open.ancestors + more.ancestors}
		b.lastHit = time.Now()
	}
	if kills == 0 {
		return Unknown, nil
	}
	open := b.open
	b.open = hits{}
	return open.cause(kills), nil
}

// cause returns whose limit explains that many kills.
func (h hits) cause(kills uint64) Cause {
	switch {
	case h.descendants > 0:
		return Unknown
	case h.own > 0 && (h.ancestors == 0 || h.own >= kills):
		return OwnLimit // its victim is always here, while an ancestor's need not be
	case h.own == 0 && h.ancestors > 0:
		return AncestorLimit
	}
	return Unknown
}

// again returns when to look for a kill that a hit has announced, or 0.
func (b *blamer) again() time.Duration {
	if waited := time.Since(b.lastHit); b.open != (hits{}) && waited < killFollows {
		return time.Millisecond + waited/2
	}
	return 0
}

// witnessV2 compares the "oom" counters, which rise where a limit is hit.
type witnessV2 struct {
	own       countersV2
	ancestors []countersV2
}

type countersV2 struct{ own, subtree, kills uint64 }

func (c countersV2) descendants() uint64 { return c.subtree - min(c.own, c.subtree) }

func newWitnessV2(h *cgfs.Handle) (*witnessV2, error) {
	own, _, err := readCounters(h)
	if err != nil {
		return nil, err
	}
	ancestors, err := readAncestors(h.Node)
	return &witnessV2{own: own, ancestors: ancestors}, err
}

// readCounters returns an error only for lack of descriptors.
func readCounters(h *cgfs.Handle) (c countersV2, ok bool, err error) {
	if !h.Has("memory.events.local") {
		return c, false, nil // the root, or before Linux 5.2
	}
	var failures [3]error
	// In this order a hit between the reads is not taken for a descendant's.
	c.kills, failures[0] = h.Key("memory.events", "oom_kill")
	c.subtree, failures[1] = h.Key("memory.events", "oom")
	c.own, failures[2] = h.Key("memory.events.local", "oom")
	err = errs.Join(failures[:]...)
	return c, err == nil, cgfs.OnlyShortage(err)
}

// readAncestors reads as far up as it can, and returns an error only for lack of descriptors.
func readAncestors(n cgfs.Node) (all []countersV2, err error) {
	for n, err := n.Parent(); err == nil; n, err = n.Parent() {
		h, err := n.Open()
		if err != nil {
			return all, cgfs.OnlyShortage(err)
		}
		c, ok, err := readCounters(h)
		if h.Close(); !ok {
			return all, err
		}
		all = append(all, c)
	}
	return all, nil
}

func (w *witnessV2) fresh(h *cgfs.Handle, killed bool) (found hits, err error) {
	now, ok, err := readCounters(h)
	before, ancestors := w.ancestors, w.ancestors
	if err == nil && killed {
		ancestors, err = readAncestors(h.Node)
	}
	if err != nil {
		return hits{}, err
	}
	if ok {
		found.own = now.own - w.own.own
		found.descendants = now.descendants() - min(w.own.descendants(), now.descendants())
		w.own = now
	}
	w.ancestors = ancestors
	for i := range min(len(before), len(w.ancestors)) {
		// An ancestor's limit may have been hit long ago, at a neighbour's cost. It
		// is a suspect only if limits explain every kill beneath it since.
		if now, then := w.ancestors[i], before[i]; now.subtree-then.subtree >= now.kills-then.kills {
			found.ancestors += now.own - then.own
		}
	}
	return found, nil
}

// witnessV1 compares notifications. A cgroup gets one when its own limit or an
// ancestor's is hit, so those that its parent does not get too are for its own.
type witnessV1 struct {
	own, parent         cgfs.Events
	ownSeen, parentSeen uint64
}

// register returns an error only for lack of descriptors. Without notifications (a
// read-only mount, a real-time kernel) the shared timer still finds every kill.
func (w *witnessV1) register(h *cgfs.Handle, wake func()) error {
	const file = "memory.oom_control"
	own, err := h.Raw.OnEvent(file, "", wake)
	if err != nil {
		return cgfs.OnlyShortage(h.Explain("watch", file, err))
	}
	w.own, w.ownSeen = own, own.Count()
	parent, err := h.Parent()
	if err == nil {
		err = parent.Do(func(p *cgfs.Handle) error {
			events, err := p.Raw.OnEvent(file, "", nil)
			if err == nil {
				w.parent, w.parentSeen = events, events.Count()
			}
			return p.Explain("watch", file, err)
		})
	}
	return cgfs.OnlyShortage(err)
}

func (w *witnessV1) close() {
	for _, events := range []cgfs.Events{w.own, w.parent} {
		if events != nil {
			events.Close()
		}
	}
}

func (w *witnessV1) fresh(*cgfs.Handle, bool) (hits, error) {
	if w.own == nil {
		return hits{}, nil
	}
	all := w.own.Count() - w.ownSeen
	w.ownSeen += all
	if w.parent == nil {
		return hits{descendants: all}, nil // whose cannot be told
	}
	// The parent is notified first and read last, so it is never behind. It may be
	// ahead, by one that we are about to get.
	above := min(w.parent.Count()-w.parentSeen, all)
	w.parentSeen += above
	return hits{own: all - above, ancestors: above}, nil
}
