package cgroupslib

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
)

const defaultGrace = time.Minute

// A ReconcileOption changes how [Group.Reconcile] works.
type ReconcileOption func(*reconcileConfig)

type reconcileConfig struct {
	dryRun, kill bool
	grace        time.Duration
}

// DryRun makes Reconcile report what it would do, and change nothing.
func DryRun() ReconcileOption { return func(c *reconcileConfig) { c.dryRun = true } }

// KillInUse makes Reconcile kill the processes in unwanted children and remove those too.
func KillInUse() ReconcileOption { return func(c *reconcileConfig) { c.kill = true } }

// WithGrace sets the age below which a child is kept, since its maker may not have
// recorded it as wanted yet. The default is a minute.
func WithGrace(d time.Duration) ReconcileOption { return func(c *reconcileConfig) { c.grace = d } }

// Report is what a reconcile did, by the children's names. Each list is sorted.
type Report struct {
	// Removed were not wanted, and are gone (in a dry run, would be).
	Removed []string
	// Kept are wanted, too young, or being made or started into.
	Kept []string
	// InUse are not wanted, but hold processes.
	InUse []string
	// Missing are wanted, but not there.
	Missing []string
	// Failed could not be removed.
	Failed map[string]error
}

// Reconcile removes the children of an owned group that are not wanted. It never
// removes one that was made during the pass or within the grace period, by any
// process; one that holds processes, unless told to kill them; the pools of a
// cpuset partition; or anything at all if wanted fails. One failure does not stop
// the rest, and the error has them all.
func (g *Group) Reconcile(ctx context.Context, wanted func(context.Context) ([]string, error), opts ...ReconcileOption) (Report, error) {
	report, err := reconcile(ctx, g.seam(), wanted, apply(reconcileConfig{grace: defaultGrace}, opts))
	return report, g.seam().Wrap("reconcile", err)
}

func reconcile(ctx context.Context, g *cgfs.Group, wanted func(context.Context) ([]string, error), c reconcileConfig) (Report, error) {
	if wanted == nil || c.grace < 0 {
		return Report{}, cgfs.Invalidf("want a function for the wanted names, and a grace period of at least 0")
	}
	// The children are pinned before asking, so that the answer is newer than any
	// cgroup that is removed on the strength of it.
	names, err := g.Children()
	if err != nil {
		return Report{}, err
	} else if !g.Owned() {
		return Report{}, ErrBorrowed
	}
	children := map[string]*cgfs.Group{}
	report := Report{Failed: map[string]error{}}
	for _, name := range names {
		if children[name], err = g.Child(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			report.Failed[name] = err
		}
	}
	keep, err := wanted(ctx)
	if err != nil {
		return Report{}, fmt.Errorf("get the wanted names: %w", err)
	}
	keep = slices.Compact(slices.Sorted(slices.Values(keep)))

	var errs []error
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return report, cgfs.Join(append(errs, err)...)
		}
		list, err := &report.Kept, report.Failed[name]
		if _, isWanted := slices.BinarySearch(keep, name); children[name] == nil {
			list = nil
		} else if !isWanted {
			list, err = c.settle(ctx, children[name], &report)
		}
		if err != nil && !errors.Is(err, ErrGone) {
			report.Failed[name] = err
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		} else if list != nil {
			*list = append(*list, name)
		}
	}
	now, err := g.Children()
	for _, name := range keep {
		if _, there := slices.BinarySearch(now, name); !there && err == nil {
			report.Missing = append(report.Missing, name)
		}
	}
	return report, cgfs.Join(append(errs, err)...)
}

// settle deals with an unwanted child, and returns the list that it belongs in.
func (c reconcileConfig) settle(ctx context.Context, child *cgfs.Group, report *Report) (*[]string, error) {
	var young, busy, structural bool
	primary, err := child.Primary()
	if err == nil {
		err = primary.Do(func(h *cgfs.Handle) error {
			young = c.grace > 0 && time.Since(h.Raw.Info().Changed) < c.grace
			free, err := h.Raw.TryLock()
			busy = err == nil && !free
			mark, err := h.Attr(cgfs.AttrStructural)
			structural = mark != ""
			return err
		})
	}
	if err != nil || structural {
		return nil, err
	}
	populated, err := child.Populated()
	switch {
	case err != nil:
		return nil, err
	case young, busy && !populated: // a task could hold the lock itself
		return &report.Kept, nil
	case populated && !c.kill:
		return &report.InUse, nil
	case c.dryRun:
		return &report.Removed, child.Guard()
	case c.kill:
		return &report.Removed, child.Remove(ctx)
	}
	if err := child.RemoveIfEmpty(); !errors.Is(err, syscall.EBUSY) {
		return &report.Removed, err
	}
	return &report.InUse, nil
}
