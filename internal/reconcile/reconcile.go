// Package reconcile is the pass that removes the cgroups or namespaces that are not
// wanted. Its callers say how to list, inspect and remove their kind of object. The order
// of the steps, the meaning of the options and the report are the same for all.
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/corral/corral/internal/errs"
)

// Policy is what the user of a reconcile may choose.
type Policy struct {
	DryRun, Kill bool
	Grace        time.Duration
}

// DefaultGrace is the age below which an object is kept, unless the user chooses.
const DefaultGrace = time.Minute

// Wanted is the user's function that names what must stay.
type Wanted = func(context.Context) ([]string, error)

// Check refuses the arguments of a pass that cannot work.
func (p Policy) Check(ctx context.Context, wanted Wanted) error {
	if wanted == nil || p.Grace < 0 {
		return errs.Invalidf("want a function for the wanted names, and a grace period of at least 0")
	}
	return errs.CheckContext(ctx)
}

// A Verdict says which list of a [Report] a name belongs in.
type Verdict int

// The verdicts.
const (
	Unrelated Verdict = iota // in no list
	Removed
	Kept
	InUse
	Missing
)

// A Result is what became of one name. An error overrides the verdict.
type Result struct {
	Verdict Verdict
	Err     error
}

// Report is documented where cgroupslib and netnsutil export their copies of it.
type Report struct {
	Removed, Kept, InUse, Missing []string
	Failed                        map[string]error
}

// A Pass is one reconcile. S is a snapshot of the objects that exist.
type Pass[S any] struct {
	Policy
	// List takes the snapshot. Only what is in it, and is unchanged since, may be removed.
	List func() (S, error)
	// CheckName refuses what can be no object's name.
	CheckName func(name string) error
	// Settle deals with each name, and with the unwanted ones by [Policy.Dispose].
	// The wanted names are sorted. Its error is for what concerns no single name.
	Settle func(before S, wanted []string) (map[string]Result, error)
}

// Run makes the pass. One failure does not stop the rest, and the error has them all.
func (p Pass[S]) Run(ctx context.Context, wanted Wanted) (Report, error) {
	if err := p.Check(ctx, wanted); err != nil {
		return Report{}, err
	}
	// The snapshot comes first, so that the answer is newer than any object that is
	// removed on the strength of it.
	before, err := p.List()
	if err != nil {
		return Report{}, err
	}
	names, err := wanted(ctx)
	if err != nil {
		return Report{}, fmt.Errorf("get the wanted names: %w", err)
	}
	for _, name := range names {
		// A user who lists paths for names would otherwise lose everything.
		if err := p.CheckName(name); err != nil {
			return Report{}, fmt.Errorf("the wanted name %.300q: %w", name, err)
		}
	}
	results, err := p.Settle(before, slices.Compact(slices.Sorted(slices.Values(names))))
	return summarize(ctx, results, err)
}

// summarize joins each name's failure with err. It gives the end of ctx only once.
func summarize(ctx context.Context, results map[string]Result, err error) (Report, error) {
	var r Report
	var failures []error
	lists := [...]*[]string{Removed: &r.Removed, Kept: &r.Kept, InUse: &r.InUse, Missing: &r.Missing}
	for _, name := range slices.Sorted(maps.Keys(results)) {
		result := results[name]
		if result.Err == nil {
			if list := lists[result.Verdict]; list != nil {
				*list = append(*list, name)
			}
			continue
		}
		if r.Failed == nil {
			r.Failed = map[string]error{}
		}
		r.Failed[name] = result.Err
		if result.Err != ctx.Err() { //nolint:errorlint // an error that wraps it has more to say
			failures = append(failures, fmt.Errorf("%s: %w", name, result.Err))
		} else if !errors.Is(err, result.Err) {
			err = errs.Join(err, result.Err)
		}
	}
	return r, errs.Join(append(failures, err)...)
}

// ErrInUse is how an [Object] says that it has processes and must stay.
var ErrInUse = errors.New("in use")

// An Object is a cgroup or a namespace that is not wanted.
type Object interface {
	// Young reports whether it may have been made within the grace period, or is still being made.
	Young() bool
	// Occupied reports whether it holds processes.
	Occupied() (bool, error)
	// Killable returns the error with which Kill would refuse, and changes nothing.
	Killable() error
	// Kill ends its processes, within a time limit of its own.
	Kill(ctx context.Context) error
	// Remove removes it.
	Remove(ctx context.Context) error
}

// Dispose removes o if the policy allows that.
func (p Policy) Dispose(ctx context.Context, o Object) Result {
	if err := ctx.Err(); err != nil {
		return Result{Err: err}
	}
	if o.Young() {
		return Result{Verdict: Kept}
	}
	err := p.Vacate(ctx, o)
	if err == nil && !p.DryRun {
		err = o.Remove(ctx)
	}
	if errors.Is(err, ErrInUse) {
		return Result{Verdict: InUse}
	}
	return Result{Removed, err}
}

// Vacate returns nil once o holds no process, or in a dry run if it could be made so.
// The error matches [ErrInUse] if the policy lets the processes stay.
func (p Policy) Vacate(ctx context.Context, o Object) error {
	switch occupied, err := o.Occupied(); {
	case err != nil || !occupied:
		return err
	case !p.Kill:
		return ErrInUse
	case p.DryRun:
		return o.Killable()
	}
	return o.Kill(ctx)
}
