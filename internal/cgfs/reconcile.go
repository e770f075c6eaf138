package cgfs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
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

// ReconcileTimeout is how long a reconcile waits for one group's processes to die.
const ReconcileTimeout = 5 * time.Second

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
	outcomes, interrupted := p.settleAll(ctx, candidates, keep)
	for i, o := range outcomes {
		name := candidates[i].Name
		switch {
		case errors.Is(o.err, ErrGone):
		case o.err != nil:
			report.Failed[name] = o.err
			failures = append(failures, fmt.Errorf("%s: %w", name, o.err))
		case o.verdict == removed:
			report.Removed = append(report.Removed, name)
		case o.verdict == kept:
			report.Kept = append(report.Kept, name)
		case o.verdict == inUse:
			report.InUse = append(report.InUse, name)
		}
	}
	if interrupted != nil {
		return report, errs.Join(append(failures, interrupted)...)
	}
	report.Missing, err = p.Finish(keep)
	return report, errs.Join(append(failures, err)...)
}

// A verdict says which list of a Report a candidate belongs in.
type verdict int

const (
	unreported verdict = iota
	kept
	inUse
	removed
)

type outcome struct {
	verdict
	err error
}

// settleAll returns an outcome for each candidate. Those that have processes are killed in
// the background and removed as they become empty, so that one that is stuck delays no other.
func (p Pass) settleAll(ctx context.Context, candidates []Candidate, keep []string) (outcomes []outcome, interrupted error) {
	outcomes = make([]outcome, len(candidates))
	killed, killing := make(chan int, len(candidates)), 0
	for i, c := range candidates {
		o := &outcomes[i]
		if interrupted = ctx.Err(); interrupted != nil {
			break
		} else if _, wanted := slices.BinarySearch(keep, c.Name); wanted || c.Err != nil {
			*o = outcome{kept, c.Err}
			continue
		}
		o.verdict, o.err = p.judge(c.Group)
		switch {
		case o.err != nil, o.verdict != removed && (o.verdict != inUse || !p.Kill):
		case p.DryRun:
			*o = outcome{removed, c.Group.Guard()}
		case o.verdict == removed:
			*o = p.remove(c)
		default:
			killing++
			go func() {
				ctx, cancel := context.WithTimeout(ctx, ReconcileTimeout)
				defer cancel()
				o.err = c.Group.Kill(ctx)
				killed <- i
			}()
		}
	}
	for range killing {
		if i := <-killed; outcomes[i].err == nil {
			outcomes[i] = p.remove(candidates[i])
		}
	}
	return outcomes, interrupted
}

func (p Pass) remove(c Candidate) outcome {
	if err := p.Remove(c); p.Kill || !errors.Is(err, syscall.EBUSY) {
		return outcome{removed, err}
	}
	return outcome{verdict: inUse}
}

// judge returns what becomes of an unwanted group unless its processes are killed.
func (p Pass) judge(g *Group) (verdict, error) {
	var structural, young, locked bool
	err := g.stepOnPrimary(func(h *Handle) error {
		if p.SpareStructural {
			mark, err := h.Attr(AttrStructural)
			if structural = mark != ""; structural || err != nil {
				return err
			}
		}
		free, err := h.Raw.TryLock()
		locked = err == nil && !free // being made, or started into
		young = p.young(h)
		return nil
	})
	if structural || err != nil {
		return unreported, err
	} else if young {
		return kept, nil
	}
	populated, err := g.Populated()
	switch {
	case err != nil && (!p.Kill || locked || errors.Is(err, ErrGone)):
		return unreported, err
	case populated, err != nil: // a kill gets past what cannot be read
		return inUse, nil
	case locked: // only now, since a running task could hold the lock itself
		return kept, nil
	}
	return removed, nil
}

// young reports whether a cgroup may have been made within the grace period. Its ctime is
// no earlier than that, but moves on whenever it gets a child, so it is recorded once.
func (p Pass) young(h *Handle) bool {
	changed := h.Raw.Info().Changed
	if p.Grace == 0 || time.Since(changed) >= p.Grace {
		return false
	}
	mark, err := h.Attr(AttrCreated)
	if nanos, err := strconv.ParseInt(mark, 10, 64); err == nil {
		return time.Since(time.Unix(0, nanos)) < p.Grace
	}
	if err == nil && !p.DryRun {
		h.MarkCreated(changed)
	}
	return true
}

// MarkCreated records a time by which the cgroup had been made. A failure can be ignored:
// the cgroup is then only taken for younger than it is.
func (h *Handle) MarkCreated(t time.Time) {
	_ = h.Raw.SetAttr(AttrCreated, strconv.FormatInt(t.UnixNano(), 10))
}
