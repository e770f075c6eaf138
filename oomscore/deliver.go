package oomscore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// watch is what Watch and WatchHigh have in common: subscriptions to a group's
// memory cgroup, all of which wake one goroutine.
type watch struct {
	group *cgfs.Group
	op    string
	node  cgfs.Node
	wake  sys.Waker
	stops []func()
}

func newWatch(g *cgfs.Group, op string) *watch {
	return &watch{group: g, op: op, wake: sys.NewWaker()}
}

// start calls subscribe with the memory cgroup open. If that fails, it ends the
// subscriptions that were made.
func (w *watch) start(ctx context.Context, subscribe func(*cgfs.Handle) error) error {
	if err := errs.CheckContext(ctx); err != nil {
		return w.group.Wrap(w.op, err)
	}
	h, err := w.group.Open(cgfs.Memory)
	if err == nil {
		w.node = h.Node
		err = subscribe(h)
		if h.Close(); err != nil { // closed first, since stop may need a free descriptor
			w.stop()
		}
	}
	return w.group.Wrap(w.op, err)
}

func (w *watch) onStop(stop func()) { w.stops = append(w.stops, stop) }

// onChange wakes the watch when the cgroup is removed, or the file changes.
func (w *watch) onChange(file string) error {
	stop, err := w.node.OnChange(file, w.wake.Wake)
	if err == nil {
		w.onStop(stop)
	}
	return err
}

func (w *watch) stop() {
	for _, stop := range slices.Backward(w.stops) {
		stop()
	}
	w.stops = nil
}

// retryScan is the delay after a scan that failed for lack of descriptors.
const retryScan = 50 * time.Millisecond

// deliver runs a watch. It calls scan at each wake-up, whether the reader keeps up
// or not, and again after the time that scan returns, if any. take merges what scan
// found into the next event, and reports whether there is one.
func deliver[E any](ctx context.Context, w *watch, scan func() (time.Duration, error), take func(*E) bool, failure func(error) E) <-chan E {
	out := make(chan E)
	go func() {
		defer close(out)
		defer w.stop()
		var next, none E
		var err error
		var again <-chan time.Time
		for due := true; ; {
			if due {
				var after time.Duration
				if after, err = scan(); sys.OutOfDescriptors(err) {
					after = retryScan // the counters keep what has happened
				} else if err != nil {
					break
				}
				if again = nil; after > 0 {
					again = time.After(after)
				}
			}
			var ready chan<- E
			if take(&next) {
				ready = out
			}
			select {
			case ready <- next:
				next, due = none, false
			case <-w.wake:
				due = true
			case <-again:
				due = true
			case <-ctx.Done():
				return
			}
		}

		w.stop()
		var last []E
		if take(&next) {
			last = append(last, next)
		}
		if !errors.Is(err, cgfs.ErrGone) {
			last = append(last, failure(w.group.Wrap(w.op, err)))
		}
		for _, e := range last {
			select {
			case out <- e:
			case <-ctx.Done():
				return
			}
		}
	}()
	return out
}
