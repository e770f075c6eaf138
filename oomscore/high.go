package oomscore

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Warning says that a group's memory has passed its high mark, or that the watch
// for that has failed.
type Warning struct {
	// Usage is the bytes in use when it was noticed. The kernel may have reclaimed
	// some by then.
	Usage uint64
	Time  time.Time
	// Err is set, alone, in the last warning of a watch that failed.
	Err error
}

// WatchHigh warns when the group's memory, file cache included, passes mark bytes
// or is above it already. Put the mark below MemoryMax, and there is time to stop a
// task cleanly. A slow reader gets only the latest warning. The channel is closed as
// that of [Watch] is.
//
// On v2 only MemoryHigh can give such a warning. So WatchHigh lowers that to mark, which
// takes the right to set limits, and restores it when the watch ends; if it is lower
// already, the warning comes there. The kernel slows the group down above it, and warns
// again and again while it does. On v1 the mark is a usage threshold: it slows nothing
// down, and warns once each time it is passed.
//
// A group can have one such watch. A second in this process gives fs.ErrExist.
func WatchHigh(ctx context.Context, g *cgroupslib.Group, mark int64) (<-chan Warning, error) {
	w := &highWatch{watch: newWatch((*cgfs.Group)(g), "watch memory of")}
	page := int64(os.Getpagesize())
	if mark < page {
		return nil, w.group.Wrap(w.op, errs.Invalidf("the mark is %d: want at least a page, %d bytes", mark, page))
	}
	w.mark = uint64(mark / page * page)
	if err := w.start(ctx, w.subscribe); err != nil {
		return nil, err
	}
	return deliver(ctx, w.watch, w.scan, w.take, func(err error) Warning { return Warning{Err: err} }), nil
}

// highWatched holds a groupKey for each group that has a WatchHigh in this process.
var highWatched sync.Map

type groupKey struct {
	fs cgfs.FS
	id cgfs.ID
}

// highWatch is the state of one WatchHigh.
type highWatch struct {
	*watch
	mark      uint64
	usageFile string
	// crossings returns the kernel's count of the times that usage has crossed the mark.
	crossings func(*cgfs.Handle) (uint64, error)
	seen      uint64
	above     bool
	pending   Warning
}

func (w *highWatch) subscribe(h *cgfs.Handle) error {
	key := groupKey{h.Hierarchy.FS, h.ID}
	if _, taken := highWatched.LoadOrStore(key, nil); taken {
		return fmt.Errorf("it is being watched: %w", fs.ErrExist)
	}
	w.onStop(func() { highWatched.Delete(key) })
	if !h.V2() {
		w.usageFile = "memory.usage_in_bytes"
		events, err := h.Raw.OnEvent(w.usageFile, strconv.FormatUint(w.mark, 10), w.wake.Wake)
		if err != nil {
			return h.Explain("set a threshold on", w.usageFile, err)
		}
		w.onStop(events.Close)
		w.crossings = func(*cgfs.Handle) (uint64, error) { return events.Count(), nil }
		return w.onChange("")
	}

	w.usageFile = "memory.current"
	file := "memory.events.local" // a descendant's own mark is not ours
	if !h.Has(file) {
		file = "memory.events"
	}
	w.crossings = func(h *cgfs.Handle) (uint64, error) { return h.Key(file, "high") }
	err := w.onChange(file)
	if err == nil {
		w.seen, err = w.crossings(h)
	}
	if err == nil {
		// Setting the mark reclaims, and could hide that the group was above it.
		_, err = w.scan()
	}
	if err == nil {
		err = restoreHigh(h) // in case an earlier watcher died with its mark in place
	}
	if err != nil {
		return err
	}
	old, err := h.Read("memory.high")
	if n, isNumber := cgfs.ParseUint([]byte(old)); err != nil || isNumber && n <= w.mark {
		return err
	}
	// A failure to restore has nobody to go to, and usually means that the cgroup is gone.
	w.onStop(func() { _ = cgfs.Undo(func() error { return w.node.Do(restoreHigh) }) })
	mark := strconv.FormatUint(w.mark, 10)
	if err := h.SetAttr(cgfs.AttrHigh, mark+" "+old); err != nil {
		return err
	}
	return h.Write("memory.high", mark)
}

// restoreHigh undoes a watch's mark, unless the limit has been changed since.
func restoreHigh(h *cgfs.Handle) error {
	saved, err := h.Attr(cgfs.AttrHigh)
	if saved == "" {
		return err
	}
	mark, old, _ := strings.Cut(saved, " ")
	now, err := h.Read("memory.high")
	if err == nil && now == mark {
		err = h.Write("memory.high", old)
	}
	if err != nil {
		return err
	}
	return h.SetAttr(cgfs.AttrHigh, "")
}

func (w *highWatch) scan() (time.Duration, error) {
	return 0, w.node.Do(func(h *cgfs.Handle) error {
		crossings, err := w.crossings(h)
		if err != nil {
			return err
		}
		text, err := h.Read(w.usageFile)
		if err != nil {
			return err
		}
		usage, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return err
		}
		above, added := usage >= w.mark, crossings-w.seen
		passed := added > 0 || above && !w.above
		if !h.V2() {
			// v1 also notifies on the way down. So one notification is a fall if we
			// were above, and two are a rise and a fall that we were too slow for.
			passed = above && !w.above || added > 1
		}
		if passed {
			w.pending = Warning{Usage: usage, Time: time.Now()}
		}
		w.seen, w.above = crossings, above
		return nil
	})
}

func (w *highWatch) take(next *Warning) bool {
	if !w.pending.Time.IsZero() {
		*next, w.pending = w.pending, Warning{}
	}
	return !next.Time.IsZero()
}
