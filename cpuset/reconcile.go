package cpuset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
)

// A ReconcileOption changes how [Partition.Reconcile] works.
type ReconcileOption func(*reconcileConfig)

type reconcileConfig struct {
	dryRun, kill bool
	grace        time.Duration
}

// DryRun makes Reconcile report what it would do, and change nothing.
func DryRun() ReconcileOption { return func(c *reconcileConfig) { c.dryRun = true } }

// KillInUse makes Reconcile kill the processes of unwanted tasks and release those too.
func KillInUse() ReconcileOption { return func(c *reconcileConfig) { c.kill = true } }

// WithGrace sets the age below which a task is kept, since its maker may not have
// recorded it as wanted yet. The default is a minute.
func WithGrace(d time.Duration) ReconcileOption { return func(c *reconcileConfig) { c.grace = d } }

// Reconcile releases the tasks, sharing or reserving, that are not wanted. It
// never releases one that was made during the pass or within the grace period, by
// any process; one that holds processes, unless told to kill them; or any at all
// if wanted fails. It leaves the parent's other children alone. One failure does
// not stop the rest, and the error has them all.
//
// It also follows CPU hotplug. A CPU that comes online goes to the task that had
// reserved it, or else to the shared pool. While all of a task's CPUs are offline
// the kernel runs it on the others, reserved or not. If that is so of the shared
// pool, the error matches [ErrLastShared]. On v1, where the kernel forgets offline
// CPUs, an owned parent gets back those that it had when the partition was made.
func (p *Partition) Reconcile(ctx context.Context, wanted func(context.Context) ([]string, error), opts ...ReconcileOption) (report cgroupslib.Report, err error) {
	err = p.do("reconcile tasks", func() error {
		report, err = p.reconcile(ctx, wanted, apply(reconcileConfig{grace: time.Minute}, opts))
		return err
	})
	return report, err
}

func (p *Partition) reconcile(ctx context.Context, wanted func(context.Context) ([]string, error), c reconcileConfig) (report cgroupslib.Report, err error) {
	if wanted == nil || c.grace < 0 {
		return report, cgfs.Invalidf("want a function for the wanted names, and a grace period of at least 0")
	}
	// The groups are pinned before asking, so that the answer is newer than any
	// that is removed on the strength of it. Under the lock none is being made.
	var tasks []task
	err = p.locked(ctx, func(*state) (err error) {
		tasks, err = p.tasks()
		return err
	})
	if err != nil {
		return report, err
	}
	keep, err := wanted(ctx)
	if err != nil {
		return report, fmt.Errorf("get the wanted names: %w", err)
	}
	keep = slices.Compact(slices.Sorted(slices.Values(keep)))

	report.Failed = map[string]error{}
	var errs []error
	for _, t := range tasks {
		if err := ctx.Err(); err != nil {
			return report, cgfs.Join(append(errs, err)...)
		}
		list, err := &report.Kept, error(nil)
		if _, isWanted := slices.BinarySearch(keep, t.name); !isWanted {
			list, err = p.settle(ctx, t, c, &report)
		}
		if err == nil {
			*list = append(*list, t.name)
		} else if !errors.Is(err, cgfs.ErrGone) {
			report.Failed[t.name] = err
			errs = append(errs, fmt.Errorf("%s: %w", t.name, err))
		}
	}
	if !c.dryRun {
		errs = append(errs, p.locked(ctx, (*state).followHotplug))
	}
	for _, name := range keep {
		if _, err := p.Group(name); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrInvalid) {
			report.Missing = append(report.Missing, name)
		}
	}
	return report, cgfs.Join(errs...)
}

// settle deals with an unwanted task, and returns the list that it belongs in.
func (p *Partition) settle(ctx context.Context, t task, c reconcileConfig, report *cgroupslib.Report) (*[]string, error) {
	g := t.group
	var young, starting bool
	primary, err := g.Primary()
	if err == nil {
		err = primary.Do(func(h *cgfs.Handle) error {
			young = c.grace > 0 && time.Since(h.Raw.Info().Changed) < c.grace
			free, err := h.Raw.TryLock()
			starting = err == nil && !free
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	populated, err := g.Populated()
	switch {
	case err != nil:
		return nil, err
	case young, starting && !populated: // a running task could hold the lock itself
		return &report.Kept, nil
	case populated && !c.kill:
		return &report.InUse, nil
	case c.dryRun:
		return &report.Removed, g.Guard()
	}
	how := (*cgfs.Group).RemoveIfEmpty
	if c.kill {
		if err := g.Kill(ctx); err != nil {
			return nil, err
		}
		how = func(part *cgfs.Group) error { return part.Remove(ctx) }
	}
	err = p.locked(ctx, func(s *state) error { return s.drop(t.dir, g, how) })
	if !c.kill && errors.Is(err, syscall.EBUSY) {
		return &report.InUse, nil
	}
	return &report.Removed, err
}
