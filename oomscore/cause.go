package oomscore

import (
	"time"

	"github.com/corral/corral/internal/cgfs"
)

// A blamer works out whose limit was hit. What it cannot read makes the cause
// Unknown, and never fails the watch.
type blamer interface {
	// cause explains the kills since it was last called.
	cause(h *cgfs.Handle) Cause
	// expecting returns when to look again for a kill that will not be announced,
	// or 0.
	expecting() time.Duration
}

// blamerV2 compares the "oom" counters, which rise where a limit is hit.
type blamerV2 struct {
	// last has the group's counters first, then those of its ancestors.
	last []countersV2
}

type countersV2 struct{ own, subtree, kills uint64 }

func newBlamerV2(h *cgfs.Handle) *blamerV2 { return &blamerV2{last: readLineage(h.Node)} }

func readLineage(n cgfs.Node) (lineage []countersV2) {
	for err := error(nil); err == nil; n, err = n.Parent() {
		var c countersV2
		err = n.Do(func(h *cgfs.Handle) error {
			if !h.Has("memory.events.local") {
				return cgfs.ErrUnavailable // the root, or before Linux 5.2
			}
			var errs [3]error
			c.own, errs[0] = h.Key("memory.events.local", "oom")
			c.subtree, errs[1] = h.Key("memory.events", "oom")
			c.kills, errs[2] = h.Key("memory.events", "oom_kill")
			return cgfs.Join(errs[:]...)
		})
		if err != nil {
			break
		}
		lineage = append(lineage, c)
	}
	return lineage
}

func (b *blamerV2) cause(h *cgfs.Handle) Cause {
	before := b.last
	b.last = readLineage(h.Node)
	for i := range min(len(before), len(b.last)) {
		now, then := b.last[i], before[i]
		switch {
		case i == 0 && now.own > then.own:
			return OwnLimit
		case i == 0 && now.subtree > then.subtree:
			return Unknown // a descendant's limit
		case now.own > then.own && now.subtree-then.subtree >= now.kills-then.kills:
			// The ancestor's limit may have been hit long ago, at a neighbour's
			// cost. It gets the blame only if limits explain every kill beneath it.
			return AncestorLimit
		}
	}
	return Unknown
}

func (*blamerV2) expecting() time.Duration { return 0 }

// killFollows is how long after a v1 notification a kill is put down to it. The
// kernel notifies first, then picks a victim, which may be a neighbour.
const killFollows = 3 * time.Second

// blamerV1 compares notifications. A cgroup gets one when its own limit or an
// ancestor's is hit, so those that its parent does not get too are for its own.
type blamerV1 struct {
	own, parent         cgfs.Events
	ownSeen, parentSeen uint64
	// suspect is the cause of the notifications since the time below.
	suspect  Cause
	notified time.Time
	// awaited is true until a kill has followed the last notification.
	awaited bool
}

func newBlamerV1(h *cgfs.Handle, wake func()) *blamerV1 {
	const file = "memory.oom_control"
	b := &blamerV1{}
	// Without notifications (a read-only mount, a real-time kernel) the shared
	// timer still finds every kill.
	if own, err := h.Raw.OnEvent(file, "", wake); err == nil {
		b.own, b.ownSeen = own, own.Count()
	}
	if parent, err := h.Parent(); err == nil {
		_ = parent.Do(func(p *cgfs.Handle) error {
			events, err := p.Raw.OnEvent(file, "", nil)
			if err == nil {
				b.parent, b.parentSeen = events, events.Count()
			}
			return err
		})
	}
	return b
}

func (b *blamerV1) close() {
	for _, events := range []cgfs.Events{b.own, b.parent} {
		if events != nil {
			events.Close()
		}
	}
}

func (b *blamerV1) update() {
	if b.own == nil {
		return
	}
	own := b.own.Count()
	if own == b.ownSeen {
		return
	}
	b.suspect, b.notified, b.awaited = Unknown, time.Now(), true
	if b.parent != nil {
		// The parent is notified first and read last, so it is never behind. It
		// may be ahead, by one that we are about to get.
		fromAbove := min(b.parent.Count()-b.parentSeen, own-b.ownSeen)
		if fromAbove == 0 {
			b.suspect = OwnLimit
		} else if fromAbove == own-b.ownSeen {
			b.suspect = AncestorLimit
		}
		b.parentSeen += fromAbove
	}
	b.ownSeen = own
}

func (b *blamerV1) cause(*cgfs.Handle) Cause {
	b.update()
	if !b.awaited || time.Since(b.notified) > killFollows {
		return Unknown
	}
	b.awaited = false
	return b.suspect
}

func (b *blamerV1) expecting() time.Duration {
	b.update()
	if waited := time.Since(b.notified); b.awaited && waited < killFollows {
		return time.Millisecond + waited/2
	}
	return 0
}
