package oomscore

import (
	"context"
	"sync"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
)

// Kills returns the number of OOM kills in the group's whole subtree, whatever ran
// out. On v1 the count of a descendant goes with it when it is removed. The error
// matches cgroupslib.ErrUnavailable if the group has no memory controller.
func Kills(g *cgroupslib.Group) (uint64, error) {
	cg := (*cgfs.Group)(g)
	kills, err := cg.OOMKills()
	return kills, cg.Wrap("count OOM kills in", err)
}

// Cause says whose memory ran out.
type Cause string

// The causes.
const (
	// Unknown covers the whole machine, the limit of a descendant, and several
	// causes in one event.
	Unknown       Cause = "unknown"
	OwnLimit      Cause = "own_limit"
	AncestorLimit Cause = "ancestor_limit"
)

// Event is a rise of a group's OOM kill counter, or the failure of a watch.
type Event struct {
	// Kills is the number since the event before, or since Watch was called.
	Kills uint64
	// Total is what [Kills] returned when Watch was called, plus all kills since.
	Total uint64
	Cause Cause
	// Time is when the last of the kills was noticed.
	Time time.Time
	// Err is set, alone, in the last event of a watch that failed.
	Err error
}

// Watch reports the OOM kills in the group's subtree from now on, and never a
// removal or a neighbour's kill. Kills that the reader is not ready for are added
// up into one event, so a slow reader loses no count and holds up nobody.
//
// While no descriptor is free the watch waits, and reports the kills afterwards.
//
// The channel is closed when ctx ends, or when the group is removed and all has been
// read. By then the watch has released what it held. A failure comes first, as an
// event with Err set.
func Watch(ctx context.Context, g *cgroupslib.Group) (<-chan Event, error) {
	cg := (*cgfs.Group)(g)
	w := &killWatch{watch: newWatch(cg, "watch OOM kills in")}
	if err := w.start(ctx, w.subscribe); err != nil {
		return nil, err
	}
	return deliver(ctx, w.watch, w.scan, w.take, func(err error) Event { return Event{Err: err} }), nil
}

// killWatch is the state of one Watch.
type killWatch struct {
	*watch

	mu sync.Mutex // scan is also called by whoever removes the group
	// seen is the last value of each counter in the subtree. Each is compared by
	// itself, since their sum falls when a descendant is removed, which could hide a kill.
	seen    map[cgfs.ID]uint64
	total   uint64
	causes  causeFinder
	pending Event
}

func (w *killWatch) subscribe(h *cgfs.Handle) (err error) {
	file := ""
	if h.V2() {
		file = "memory.events"
	}
	if err := w.onChange(file); err != nil {
		return err
	}
	if !h.CountsSubtree() {
		// Nothing is sent for a kill in a descendant or, on v1, a system-wide one.
		w.onStop(h.Hierarchy.FS.OnOOMKill(w.wake.Wake))
	}
	if h.V2() {
		w.causes.hitCounter, err = newHitCounterV2(h)
	} else {
		v1 := &hitCounterV1{}
		w.causes.hitCounter = v1
		w.onStop(v1.close)
		err = v1.register(h, w.wake.Wake)
	}
	if err != nil {
		return err
	}
	if w.seen, w.total, err = w.count(h); err != nil {
		return err
	}
	w.onStop(h.BeforeRemoval(func() error {
		defer w.wake.Wake()
		_, err := w.scan()
		return err
	}))
	return nil
}

// count returns the subtree's counters, and how many kills they have beyond those seen.
func (w *killWatch) count(h *cgfs.Handle) (now map[cgfs.ID]uint64, added uint64, err error) {
	now = make(map[cgfs.ID]uint64, len(w.seen))
	err = h.EachOOMCounter(func(id cgfs.ID, kills uint64) {
		if kills > 0 {
			now[id] = kills
			added += kills - min(w.seen[id], kills)
		}
	})
	return now, added, err
}

// scan changes nothing if it fails, so the next one finds the same kills.
func (w *killWatch) scan() (again time.Duration, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	err = w.node.Do(func(h *cgfs.Handle) error {
		now, added, err := w.count(h)
		if err != nil {
			return err
		}
		cause, err := w.causes.find(h, added)
		if err != nil {
			return err
		}
		w.seen, w.total = now, w.total+added
		w.pending.add(Event{Kills: added, Total: w.total, Cause: cause, Time: time.Now()})
		again = w.causes.recheckAfter()
		return nil
	})
	return again, err
}

// take moves the pending kills into the event that is waiting for the reader.
func (w *killWatch) take(e *Event) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	e.add(w.pending)
	w.pending = Event{}
	return e.Kills > 0
}

// add merges a later event into e.
func (e *Event) add(later Event) {
	if later.Kills == 0 {
		return
	}
	if e.Kills > 0 && e.Cause != later.Cause {
		later.Cause = Unknown
	}
	later.Kills += e.Kills
	*e = later
}
