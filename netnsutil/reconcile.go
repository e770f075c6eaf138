package netnsutil

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/corral/corral/backoff"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

// A Report says what one pass of [Store.Reconcile] did. Each list is sorted, and
// no name is in two places. Others' namespaces are left out.
type Report struct {
	// Removed names were not wanted and are gone, or would be but for [DryRun].
	Removed []string
	// Kept names are wanted, too young, or being worked on by another call.
	Kept []string
	// InUse names are not wanted, but have processes inside.
	InUse []string
	// Missing names are wanted, but hold no namespace of this owner's, or a
	// half-deleted one, which [Store.Ensure] replaces.
	Missing []string
	// Failed names stay for the next pass.
	Failed map[string]error
}

// Reconcile deletes this owner's namespaces that wanted does not name, as
// [Store.Delete] would, and clears away what an interrupted Create or Delete
// left. One failure does not stop the rest; the error holds them all.
//
// It never removes a namespace of another owner or tool, even under a name that
// was this owner's; one created or ensured, by any process, during the pass or
// within the grace period (see [WithGrace]); or one with processes inside, unless
// [KillInUse] is given. If wanted, which is called once, fails or returns a bad
// name, nothing is removed.
func (s *Store) Reconcile(ctx context.Context, wanted func(context.Context) ([]string, error), opts ...ReconcileOption) (Report, error) {
	report, err := s.reconcile(ctx, wanted, opts)
	return report, opError("reconcile for", s.name(), err)
}

// ReconcileEvery runs [Store.Reconcile] now and then interval after each pass,
// until ctx ends, and returns ctx's error. After a pass that fails, the next
// comes sooner: within a second at first, backing off to interval. notify, if
// not nil, gets the result of each pass. Bad arguments and a lack of privilege
// end the loop before it starts.
func (s *Store) ReconcileEvery(ctx context.Context, interval time.Duration, wanted func(context.Context) ([]string, error), notify func(Report, error), opts ...ReconcileOption) error {
	if interval <= 0 {
		return opError("reconcile for", s.name(), invalid("interval must be positive"))
	}
	p, err := s.newPass(ctx, wanted, opts)
	if err != nil {
		return opError("reconcile for", s.name(), err)
	}
	p.sys.Close()
	retry := backoff.Policy{Base: min(time.Second, interval), Limit: interval, Jitter: 0.2}
	for failures := uint64(0); ; {
		report, err := s.Reconcile(ctx, wanted, opts...)
		if notify != nil {
			notify(report, err)
		}
		pause := interval
		if err == nil {
			failures = 0
		} else {
			pause = retry.Delay(failures)
			failures++
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

type pass struct {
	policy
	store *Store
	sys   nsys.Session
}

type outcome int

const (
	unrelated outcome = iota
	removed
	kept
	inUse
	missing
)

// A sighting is a name as it was before wanted was called. Only what has not
// changed since can be removed: wanted cannot be expected to know of the rest.
type sighting struct {
	record record
	kind   nsys.Kind
	id     nsys.ID
	age    time.Duration
	err    error
}

func (s *Store) newPass(ctx context.Context, wanted func(context.Context) ([]string, error), opts []ReconcileOption) (*pass, error) {
	if wanted == nil {
		return nil, invalid("nil wanted function")
	}
	policy, err := newPolicy(opts)
	if err != nil {
		return nil, err
	}
	sys, err := s.begin(ctx)
	if err != nil {
		return nil, withHint(err)
	}
	return &pass{policy: policy, store: s, sys: sys}, nil
}

func (s *Store) reconcile(ctx context.Context, wanted func(context.Context) ([]string, error), opts []ReconcileOption) (Report, error) {
	p, err := s.newPass(ctx, wanted, opts)
	if err != nil {
		return Report{}, err
	}
	defer p.sys.Close()
	before, err := p.survey(ctx)
	if err != nil {
		return Report{}, err
	}
	want, err := wanted(ctx)
	if err != nil {
		return Report{}, fmt.Errorf("wanted: %w", err)
	}
	isWanted := make(map[string]bool, len(want))
	for _, name := range want {
		// A caller that lists paths for names would otherwise lose everything.
		if err := checkName(name); err != nil {
			return Report{}, fmt.Errorf("wanted %.300q: %w", name, err)
		}
		isWanted[name] = true
	}
	names, err := p.sys.Names()
	if err != nil {
		return Report{}, err
	}
	names = sortedSet(slices.Concat(names, want))
	outcomes, errs := make([]outcome, len(names)), slices.Repeat([]error{errAbandoned}, len(names))
	p.each(len(names), func(i int) {
		name := names[i]
		outcomes[i], errs[i] = p.handle(ctx, name, isWanted[name], before[name])
	})
	return summarize(names, outcomes, errs)
}

// errAbandoned is the result for a name whose worker never came back with one.
var errAbandoned = errors.New("a callback ended its goroutine")

func summarize(names []string, outcomes []outcome, errs []error) (Report, error) {
	var r Report
	var all *multierror.Error
	lists := map[outcome]*[]string{removed: &r.Removed, kept: &r.Kept, inUse: &r.InUse, missing: &r.Missing}
	for i, name := range names {
		if errs[i] != nil {
			if r.Failed == nil {
				r.Failed = map[string]error{}
			}
			r.Failed[name] = errs[i]
			all = multierror.Append(all, fmt.Errorf("%s: %w", name, errs[i]))
		} else if list := lists[outcomes[i]]; list != nil {
			*list = append(*list, name)
		}
	}
	return r, all.ErrorOrNil()
}

// each calls f(0) to f(n-1), several at a time.
func (p *pass) each(n int, f func(int)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(n, p.workers) {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
				f(int(i))
			}
		})
	}
	wg.Wait()
}

func (p *pass) survey(ctx context.Context) (map[string]*sighting, error) {
	names, err := p.sys.Names()
	if err != nil {
		return nil, err
	}
	names = sortedSet(names)
	found := make([]*sighting, len(names))
	p.each(len(names), func(i int) {
		if ctx.Err() == nil {
			found[i] = p.sight(names[i])
		}
	})
	before := make(map[string]*sighting, len(names))
	for i, name := range names {
		before[name] = found[i]
	}
	return before, ctx.Err()
}

// sight returns nil for a name that is busy or plainly another's.
func (p *pass) sight(name string) *sighting {
	t, err := p.open(name, false)
	if t == nil {
		if err == nil || errors.Is(err, nsys.ErrBusy) {
			return nil
		}
		return &sighting{err: err}
	}
	defer t.close()
	if p.store.mayAdopt(name) {
		err = t.identify()
	} else {
		t.recorded = true // for its age; the record is checked before anything is removed
	}
	return &sighting{record: t.record, kind: t.entry.Kind, id: t.id, age: t.age(), err: err}
}
