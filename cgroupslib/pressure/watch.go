package pressure

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// Event says that a trigger has fired, or that its watch has failed.
type Event struct {
	// Count is how often it fired since the event before, or since Watch was called.
	Count uint64
	// Total is the stall of the trigger's kind since the group was made, and Time is
	// when that was read. Both are from the last time that it fired.
	Total time.Duration
	Time  time.Time
	// Err is set, alone, in the last event of a watch that failed.
	Err error
}

const op = "watch pressure in"

// Watch reports from now on when the tasks in the group's subtree wait as long as
// the trigger says, at most once in each window. What the reader is not ready for is
// added up into one event, so a slow reader loses no count and holds up nobody. A
// group can have many watches.
//
// The channel is closed when ctx ends, or when the group is removed and all has been
// read. By then the watch has released what it held. A failure comes first, as an
// event with Err set.
//
// The error matches fs.ErrInvalid for a trigger that no kernel would take, and
// [cgroupslib.ErrUnavailable] if the group is not on v2, or this kernel does not
// measure that pressure or refuses the window or the caller.
func Watch(ctx context.Context, g *cgroupslib.Group, t Trigger) (<-chan Event, error) {
	w := &watch{group: (*cgfs.Group)(g), trigger: t, wake: sys.NewWaker()}
	if err := w.arm(ctx); err != nil {
		return nil, w.group.Wrap(op, err)
	}
	out := make(chan Event)
	go w.deliver(ctx, out)
	return out, nil
}

type watch struct {
	group   *cgfs.Group
	node    cgfs.Node
	trigger Trigger
	before  time.Duration // the total when the watch began
	wake    sys.Waker
	stop    func()

	mu      sync.Mutex
	pending Event
	ended   error
}

func (w *watch) arm(ctx context.Context) (err error) {
	t := w.trigger
	if err := errs.Join(t.validate(), errs.CheckContext(ctx)); err != nil {
		return err
	}
	if w.node, err = w.group.Primary(); err != nil {
		return errs.Mark(err, cgfs.ErrUnavailable)
	} else if !w.node.V2() {
		return cgfs.Unavailablef("cgroup v1 does not measure pressure")
	}
	return w.node.Do(func(h *cgfs.Handle) error {
		data, err := h.ReadInto(t.file(), nil)
		if err != nil {
			return t.explain(err)
		}
		if w.before, err = t.total(data); err != nil {
			return err
		}
		w.stop, err = h.Raw.OnPressure(t.file(), t.text(), w.notify)
		return t.explain(h.Explain("set a trigger on", t.file(), err))
	})
}

// notify is called each time the trigger fires, and when it is cancelled.
func (w *watch) notify(data []byte, err error) {
	var total time.Duration
	if err == nil {
		total, err = w.trigger.total(data)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case err != nil:
		w.ended = err
	case total-w.before < w.trigger.Stall.Truncate(time.Microsecond):
		return // the kernel counts stalls from before the watch in its first window
	default:
		w.pending = Event{Count: w.pending.Count + 1, Total: total, Time: time.Now()}
	}
	w.wake.Wake()
}

// take merges what is pending into the event that is waiting for the reader, and
// returns the error with which the trigger ended, if it has.
func (w *watch) take(next *Event) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending.Count > 0 {
		w.pending.Count += next.Count
		*next, w.pending = w.pending, Event{}
	}
	return w.ended
}

func (w *watch) deliver(ctx context.Context, out chan<- Event) {
	defer close(out)
	last, ended := w.follow(ctx, out)
	w.stop()
	if ended == nil {
		return
	}
	send := func(e Event) {
		select {
		case out <- e:
		case <-ctx.Done():
		}
	}
	if last.Count > 0 {
		send(last)
	}
	// The kernel does not say whether it was the group's removal that ended the trigger.
	err := sys.AwaitDescriptors(ctx, func() error {
		return w.node.Do(func(h *cgfs.Handle) error { return h.Explain("watch", w.trigger.file(), ended) })
	})
	if !errors.Is(err, cgfs.ErrGone) && ctx.Err() == nil {
		send(Event{Err: w.group.Wrap(op, fmt.Errorf("the trigger was cancelled: %w", err))})
	}
}

// follow sends events until ctx ends, or until the trigger does. Then it returns the
// event that the reader has yet to get, and the trigger's error.
func (w *watch) follow(ctx context.Context, out chan<- Event) (next Event, ended error) {
	for {
		if ended = w.take(&next); ended != nil {
			return next, ended
		}
		var ready chan<- Event
		if next.Count > 0 {
			ready = out
		}
		select {
		case ready <- next:
			next = Event{}
		case <-w.wake:
		case <-ctx.Done():
			return Event{}, nil
		}
	}
}
