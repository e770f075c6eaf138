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

// A witness sees limits being hit. What it cannot read makes the cause Unknown,
// and never fails the watch.
type witness interface {
	// fresh returns the hits since it was last called. Killed says that there is a
	// kill to explain.
	fresh(h *cgfs.Handle, killed bool) hits
}

// blamer works out whose limit a kill was for.
type blamer struct {
	witness
	// open are the hits that no kill has been put down to, the last of them at lastHit.
	open    hits
	lastHit time.Time
}

// look takes in new hits, and returns the cause of that many new kills.
func (b *blamer) look(h *cgfs.Handle, kills uint64) Cause {
	if time.Since(b.lastHit) > killFollows {
		b.open = hits{}
	}
	if more := b.fresh(h, kills > 0); more != (hits{}) {
		b.open = hits{b.open.own + more.own, b.open.descendants + more.descendants, b.open.ancestors + more.ancestors}
		b.lastHit = time.Now()
	}
	if kills == 0 {
		return Unknown
	}
	open := b.open
	b.open = hits{}
	switch {
	case open.descendants > 0:
		return Unknown
	case open.own > 0 && (open.ancestors == 0 || open.own >= kills):
		return OwnLimit // its victim is always here, while an ancestor's need not be
	case open.own == 0 && open.ancestors > 0:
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

func newWitnessV2(h *cgfs.Handle) *witnessV2 {
	own, _ := readCounters(h)
	return &witnessV2{own: own, ancestors: readAncestors(h.Node)}
}

func readCounters(h *cgfs.Handle) (c countersV2, ok bool) {
	if !h.Has("memory.events.local") {
		return c, false // the root, or before Linux 5.2
	}
	var failures [3]error
	// In this order a hit between the reads is not taken for a descendant's.
	c.kills, failures[0] = h.Key("memory.events", "oom_kill")
	c.subtree, failures[1] = h.Key("memory.events", "oom")
	c.own, failures[2] = h.Key("memory.events.local", "oom")
	return c, errs.Join(failures[:]...) == nil
}

func readAncestors(n cgfs.Node) (all []countersV2) {
	for n, err := n.Parent(); err == nil; n, err = n.Parent() {
		h, err := n.Open()
		if err != nil {
			break
		}
		c, ok := readCounters(h)
		if h.Close(); !ok {
			break
		}
		all = append(all, c)
	}
	return all
}

func (w *witnessV2) fresh(h *cgfs.Handle, killed bool) (found hits) {
	if now, ok := readCounters(h); ok {
		found.own = now.own - w.own.own
		found.descendants = now.descendants() - min(w.own.descendants(), now.descendants())
		w.own = now
	}
	if !killed {
		return found
	}
	before := w.ancestors
	w.ancestors = readAncestors(h.Node)
	for i := range min(len(before), len(w.ancestors)) {
		// An ancestor's limit may have been hit long ago, at a neighbour's cost. It
		// is a suspect only if limits explain every kill beneath it since.
		if now, then := w.ancestors[i], before[i]; now.subtree-then.subtree >= now.kills-then.kills {
			found.ancestors += now.own - then.own
		}
	}
	return found
}

// witnessV1 compares notifications. A cgroup gets one when its own limit or an
// ancestor's is hit, so those that its parent does not get too are for its own.
type witnessV1 struct {
	own, parent         cgfs.Events
	ownSeen, parentSeen uint64
}

func newWitnessV1(h *cgfs.Handle, wake func()) *witnessV1 {
	const file = "memory.oom_control"
	w := &witnessV1{}
	// Without notifications (a read-only mount, a real-time kernel) the shared
	// timer still finds every kill.
	if own, err := h.Raw.OnEvent(file, "", wake); err == nil {
		w.own, w.ownSeen = own, own.Count()
	}
	if parent, err := h.Parent(); err == nil {
		_ = parent.Do(func(p *cgfs.Handle) error {
			events, err := p.Raw.OnEvent(file, "", nil)
			if err == nil {
				w.parent, w.parentSeen = events, events.Count()
			}
			return err
		})
	}
	return w
}

func (w *witnessV1) close() {
	for _, events := range []cgfs.Events{w.own, w.parent} {
		if events != nil {
			events.Close()
		}
	}
}

func (w *witnessV1) fresh(*cgfs.Handle, bool) hits {
	if w.own == nil {
		return hits{}
	}
	all := w.own.Count() - w.ownSeen
	w.ownSeen += all
	if w.parent == nil {
		return hits{descendants: all} // whose cannot be told
	}
	// The parent is notified first and read last, so it is never behind. It may be
	// ahead, by one that we are about to get.
	above := min(w.parent.Count()-w.parentSeen, all)
	w.parentSeen += above
	return hits{own: all - above, ancestors: above}
}
