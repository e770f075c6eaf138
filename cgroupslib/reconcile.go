package cgroupslib

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/reconcile"
)

// A ReconcileOption changes how [Group.Reconcile] works, or that of a cpuset partition.
type ReconcileOption func(*reconcileConfig)

type reconcileConfig = cgfs.Policy

// DryRun makes Reconcile report what it would do, and change nothing.
func DryRun() ReconcileOption { return func(c *reconcileConfig) { c.DryRun = true } }

// KillInUse makes Reconcile kill the processes in unwanted children and remove those too.
// They are killed at the same time. A child whose processes have not ended after five
// seconds is reported as failed, and is left for the next pass.
func KillInUse() ReconcileOption { return func(c *reconcileConfig) { c.Kill = true } }

// WithGrace sets the age below which a child is kept, since its maker may not have
// recorded it as wanted yet. The default is a minute.
func WithGrace(d time.Duration) ReconcileOption { return func(c *reconcileConfig) { c.Grace = d } }

// A Report says what one reconcile did, by the children's names. Each list is sorted, or nil if
// it is empty, and no name is in two places. It converts to netnsutil.Report, whose fields mean
// the same.
type Report struct {
	// Removed were not wanted, and are gone (in a dry run, would be).
	Removed []string
	// Kept are wanted, too young, or being made or started into.
	Kept []string
	// InUse are not wanted, but hold processes.
	InUse []string
	// Missing are wanted, but not there.
	Missing []string
	// Failed could not be read or removed, or the context ended first. They stay for the
	// next pass. Errors do not survive JSON.
	Failed map[string]error
}

// Reconcile removes the children that are not wanted. It never removes one that was
// made during the pass or within the grace period, by any process; one that holds
// processes, unless told to kill them; or anything at all if wanted fails or returns
// what is no name, such as a path. One failure does not stop the rest, and the error
// has them all. A borrowed group gives [ErrBorrowed].
//
// The pools and tasks of a cpuset partition are left alone, and are in no list. Any
// other child must be wanted, one that holds supervisors too.
func (g *Group) Reconcile(ctx context.Context, wanted func(context.Context) ([]string, error), opts ...ReconcileOption) (Report, error) {
	c := apply(reconcileConfig{Grace: reconcile.DefaultGrace}, opts)
	report, err := cgfs.Pass{
		Policy:          c,
		SpareStructural: true,
		List:            g.candidates,
		Remove: func(ctx context.Context, child cgfs.Candidate) error {
			if c.Kill {
				return child.Group.Remove(ctx)
			}
			return child.Group.RemoveIfEmpty()
		},
		Finish: g.missing,
	}.Run(ctx, wanted)
	return Report(report), g.seam().Wrap("reconcile", err)
}

func (g *Group) candidates() (children []cgfs.Candidate, err error) {
	names, err := g.seam().Children()
	if err != nil {
		return nil, err
	} else if !g.Owned() {
		return nil, ErrBorrowed
	}
	for _, name := range names {
		if child, err := g.seam().Child(name); !errors.Is(err, fs.ErrNotExist) {
			children = append(children, cgfs.Candidate{Name: name, Group: child, Err: err})
		}
	}
	return children, nil
}

// missing returns those of the names that no child has.
func (g *Group) missing(names []string) (missing []string, err error) {
	children, err := g.seam().Children()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if _, there := slices.BinarySearch(children, name); !there {
			missing = append(missing, name)
		}
	}
	return missing, nil
}
