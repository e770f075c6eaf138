package oomscore

import (
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// The kernel does not say whose limit an OOM kill was for. It does count each time that a
// cgroup hits its limit and cannot reclaim, so a kill is attributed to the hits just before it.

// hitLifetime is how long a hit can explain a kill. The kernel counts the hit first and then
// picks a victim, which may be in another cgroup, or finds that it needs none.
const hitLifetime = 3 * time.Second

// hits counts the times that a memory limit was hit, by whose limit it was.
type hits struct{ own, descendants, ancestors uint64 }

// A hitCounter counts hits for one cgroup version. Its only error is a lack of descriptors,
// which leaves it unchanged. Any other failure to read makes the cause Unknown.
type hitCounter interface {
	// newHits returns the hits since it was last called. Unless killed is set there is no
	// kill to explain, and it may leave those of ancestors for a later call.
	newHits(h *cgfs.Handle, killed bool) (hits, error)
}

// A causeFinder works out whose limit a kill was for.
type causeFinder struct {
	hitCounter
	// unmatched are the hits that no kill has followed yet. The latest was at lastHit.
	unmatched hits
	lastHit   time.Time
}

// find reads the new hits, and returns the cause of the given number of new kills.
func (f *causeFinder) find(h *cgfs.Handle, kills uint64) (Cause, error) {
	more, err := f.newHits(h, kills > 0)
	if err != nil {
		return Unknown, err
	}
	if time.Since(f.lastHit) > hitLifetime {
		f.unmatched = hits{}
	}
	if more != (hits{}) {
		f.unmatched = hits{f.unmatched.own + more.own, f.unmatched.descendants + more.descendants, f.unmatched.ancestors + more.ancestors}
		f.lastHit = time.Now()
	}
	if kills == 0 {
		return Unknown, nil
	}
	matched := f.unmatched
	f.unmatched = hits{}
	return matched.cause(kills), nil
}

// cause returns whose limit explains that many kills.
func (h hits) cause(kills uint64) Cause {
	switch {
	case h.descendants > 0:
		return Unknown
	case h.own > 0 && (h.ancestors == 0 || h.own >= kills):
		return OwnLimit // its victim is always in this group, while an ancestor's may be elsewhere
	case h.own == 0 && h.ancestors > 0:
		return AncestorLimit
	}
	return Unknown
}

// recheckAfter returns how soon to read the kill counter again because a recent hit may be
// followed by a kill, or 0 if there is no such hit.
func (f *causeFinder) recheckAfter() time.Duration {
	if waited := time.Since(f.lastHit); f.unmatched != (hits{}) && waited < hitLifetime {
		return time.Millisecond + waited/2
	}
	return 0
}

// hitCounterV2 compares the "oom" counters, which rise where a limit is hit.
type hitCounterV2 struct {
	own       countersV2
	ancestors []countersV2
}

type countersV2 struct{ own, subtree, kills uint64 }

func (c countersV2) descendants() uint64 { return c.subtree - min(c.own, c.subtree) }

func newHitCounterV2(h *cgfs.Handle) (*hitCounterV2, error) {
	own, _, err := readCounters(h)
	if err != nil {
		return nil, err
	}
	ancestors, err := readAncestors(h.Node)
	return &hitCounterV2{own: own, ancestors: ancestors}, err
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

func (c *hitCounterV2) newHits(h *cgfs.Handle, killed bool) (found hits, err error) {
	now, ok, err := readCounters(h)
	before, ancestors := c.ancestors, c.ancestors
	if err == nil && killed {
		ancestors, err = readAncestors(h.Node)
	}
	if err != nil {
		return hits{}, err
	}
	if ok {
		found.own = now.own - c.own.own
		found.descendants = now.descendants() - min(c.own.descendants(), now.descendants())
		c.own = now
	}
	c.ancestors = ancestors
	for i := range min(len(before), len(c.ancestors)) {
		// The hit may be an old one that killed in another cgroup, while this kill is for the
		// whole machine. So it counts only if the subtree has had a hit for every kill.
		if now, then := c.ancestors[i], before[i]; now.subtree-then.subtree >= now.kills-then.kills {
			found.ancestors += now.own - then.own
		}
	}
	return found, nil
}

// hitCounterV1 compares notifications. A cgroup gets one when its own limit or an
// ancestor's is hit, so those that its parent does not get too are for its own.
type hitCounterV1 struct {
	own, parent         cgfs.Events
	ownSeen, parentSeen uint64
}

// register returns an error only for lack of descriptors. Without notifications (a
// read-only mount, a real-time kernel) the shared timer still finds every kill.
func (c *hitCounterV1) register(h *cgfs.Handle, wake func()) error {
	const file = "memory.oom_control"
	own, err := h.Raw.OnEvent(file, "", wake)
	if err != nil {
		return cgfs.OnlyShortage(h.Explain("watch", file, err))
	}
	c.own, c.ownSeen = own, own.Count()
	parent, err := h.Parent()
	if err == nil {
		err = parent.Do(func(p *cgfs.Handle) error {
			events, err := p.Raw.OnEvent(file, "", nil)
			if err == nil {
				c.parent, c.parentSeen = events, events.Count()
			}
			return p.Explain("watch", file, err)
		})
	}
	return cgfs.OnlyShortage(err)
}

func (c *hitCounterV1) close() {
	for _, events := range []cgfs.Events{c.own, c.parent} {
		if events != nil {
			events.Close()
		}
	}
}

func (c *hitCounterV1) newHits(*cgfs.Handle, bool) (hits, error) {
	if c.own == nil {
		return hits{}, nil
	}
	all := c.own.Count() - c.ownSeen
	c.ownSeen += all
	if c.parent == nil {
		return hits{descendants: all}, nil // whose limit it was is unknown, and this gives the cause Unknown
	}
	// The kernel notifies the parent first, and we read it last, so its count is never
	// behind the cgroup's. It may be ahead by a notification that is still on its way.
	above := min(c.parent.Count()-c.parentSeen, all)
	c.parentSeen += above
	return hits{own: all - above, ancestors: above}, nil
}
