package cgfs

import (
	"context"
	"time"

	"github.com/corral/corral/internal/sys"
)

// Calls that list, signal, freeze, kill or remove work in steps. A step never waits
// for a process, and between two steps a call holds no descriptor. Only a few steps run
// at once, which bounds the descriptors and threads of any number of callers.
const (
	maxSteps = 4
	// StepDescriptors is the most that a step needs: four to walk a tree of any depth,
	// and one for a process. It uses up to maxPinned-1 more if they are free.
	StepDescriptors = 5
)

var steps = make(chan struct{}, maxSteps)

// step runs f when its turn comes. F must not call step.
func step(f func() error) error {
	steps <- struct{}{}
	defer func() { <-steps }()
	return f()
}

// OnlyShortage drops any error but a lack of descriptors. It is for a read that may go
// unanswered, as long as a second try would not have done better.
func OnlyShortage(err error) error {
	if sys.OutOfDescriptors(err) {
		return err
	}
	return nil
}

// undoTimeout is how long a rollback waits for descriptors. It needs no more than the
// change did, so it waits only if another goroutine has taken them since.
const undoTimeout = 5 * time.Second

// Undo is AwaitDescriptors for a rollback, which goes on after the caller's context has ended.
func Undo(f func() error) error {
	if err := f(); !sys.OutOfDescriptors(err) {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), undoTimeout)
	defer cancel()
	return sys.AwaitDescriptors(ctx, f)
}

// awaitStep runs a step that may be repeated, waiting for descriptors until ctx ends.
func awaitStep(ctx context.Context, f func() error) error {
	return sys.AwaitDescriptors(ctx, func() error { return step(f) })
}
