package cgfs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/corral/corral/internal/errs"
)

// Policy is what the caller of a reconcile may choose.
type Policy struct {
	DryRun, Kill bool
	Grace        time.Duration
}

// DefaultGrace is the age below which a group is kept, unless the caller chooses.
const DefaultGrace = time.Minute

// Report is documented where cgroupslib exports its twin.
type Report struct {
	Removed, Kept, InUse, Missing []string
	Failed                        map[string]error
}

// A Candidate is a group that a reconcile may remove, or why it could not be opened.
type Candidate struct {
	Name  string
	Group *Group
	Err   error
}

// A Pass removes the candidates that are not wanted.
type Pass struct {
	Policy
	// SpareStructural leaves groups that have AttrStructural alone, and unreported.
	SpareStructural bool
	// List returns the candidates, sorted by name.
	List func() ([]Candidate, error)
	// Remove removes one. Unless Kill is set, it fails with EBUSY on a group in use.
	Remove func(Candidate) error
	// Finish runs last, and returns those of the sorted names that have no group.
	Finish func(wanted []string) (missing []string, err error)
}

// Run makes the pass. One failure does not stop the rest, and the error has them all.
func (p Pass) Run(ctx context.Context, wanted func(context.Context) ([]string, error)) (Report, error) {
	if wanted == nil || p.Grace < 0 {
		return Report{}, errs.Invalidf("want a function for the wanted names, and a grace period of at least 0")
	}
	if err := errs.NeedContext(ctx); err != nil {
		return Report{}, err
	}
	// The groups are pinned before asking, so that the answer is newer than any
	// that is removed on the strength of it.
	candidates, err := p.List()
	if err != nil {
		return Report{}, err
	}
	keep, err := wanted(ctx)
	if err != nil {
		return Report{}, fmt.Errorf("get the wanted names: %w", err)
	}
	for _, name := range keep {
		// Others may have made a child whose name CheckName refuses.
		if name == "" || strings.ContainsAny(name, "/\x00\n") {
			return Report{}, errs.Invalidf("the wanted %.80q is not the name of a child", name)
		}
	}
	keep = slices.Compact(slices.Sorted(slices.Values(keep)))

	report := Report{Failed: map[string]error{}}
	var failures []error
	for _, c := range candidates {
		if err := ctx.Err(); err != nil {
			return report, errs.Join(append(failures, err)...)
		}
		list, err := &report.Kept, c.Err
		if _, isWanted := slices.BinarySearch(keep, c.Name); err == nil && !isWanted {
			list, err = p.settle(c, &report)
		}
		if err == nil && list != nil {
			*list = append(*list, c.Name)
		} else if ignoreGone(err) != nil {
			report.Failed[c.Name] = err
			failures = append(failures, fmt.Errorf("%s: %w", c.Name, err))
		}
	}
	report.Missing, err = p.Finish(keep)
	return report, errs.Join(append(failures, err)...)
}

// settle deals with an unwanted group, and returns the list that it belongs in, if any.
func (p Pass) settle(c Candidate, report *Report) (*[]string, error) {
	h, err := c.Group.openPrimary()
	if err != nil {
		return nil, err
	}
	young := p.Grace > 0 && time.Since(h.Raw.Info().Changed) < p.Grace
	free, err := h.Raw.TryLock()
	busy := err == nil && !free // being made, or started into
	if p.SpareStructural {
		if mark, err := h.Attr(AttrStructural); mark != "" || err != nil {
			h.Close()
			return nil, err
		}
	}
	h.Close()

	populated, err := c.Group.Populated()
	switch {
	case err != nil:
		return nil, err
	case young, busy && !populated: // a running task could hold the lock itself
		return &report.Kept, nil
	case populated && !p.Kill:
		return &report.InUse, nil
	case p.DryRun:
		return &report.Removed, c.Group.Guard()
	}
	if err := p.Remove(c); p.Kill || !errors.Is(err, syscall.EBUSY) {
		return &report.Removed, err
	}
	return &report.InUse, nil
}
