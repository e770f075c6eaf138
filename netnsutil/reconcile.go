package netnsutil

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/backoff"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/reconcile"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

// A Report says what one reconcile did, by the names of this owner's namespaces. Each list
// is sorted, no name is in two places, and a field with nothing to report is nil. It converts
// to cgroupslib.Report, whose fields mean the same.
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
	// Failed names could not be read or removed, or the context ended first. They stay for
	// the next pass. Errors do not survive JSON.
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
		return opError("reconcile for", s.name(), errs.Invalidf("interval must be positive"))
	}
	p, err := s.newPass(ctx, wanted, opts)
	if err != nil {
		return opError("reconcile for", s.name(), err)
	}
	p.session.Close()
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
	store   *Store
	session nsys.Session
}

// shared is the part of the policy that every kind of reconcile has.
func (p policy) shared() reconcile.Policy {
	return reconcile.Policy{DryRun: p.dryRun, Kill: p.kill, Grace: p.grace}
}

// A snapshot is a name as it was before wanted was called. Only what has not
// changed since can be removed: wanted cannot be expected to know of the rest.
type snapshot struct {
	record record
	kind   nsys.Kind
	id     nsys.ID
	age    time.Duration
	err    error
}

func (s *Store) newPass(ctx context.Context, wanted func(context.Context) ([]string, error), opts []ReconcileOption) (*pass, error) {
	policy, err := newPolicy(opts)
	if err == nil {
		err = policy.shared().Check(ctx, wanted)
	}
	if err != nil {
		return nil, err
	}
	session, err := s.begin(ctx)
	if err != nil {
		return nil, withHint(err)
	}
	return &pass{policy: policy, store: s, session: session}, nil
}

func (s *Store) reconcile(ctx context.Context, wanted func(context.Context) ([]string, error), opts []ReconcileOption) (Report, error) {
	p, err := s.newPass(ctx, wanted, opts)
	if err != nil {
		return Report{}, err
	}
	defer p.session.Close()
	report, err := reconcile.Pass[map[string]*snapshot]{
		Policy:    p.shared(),
		List:      func() (map[string]*snapshot, error) { return p.snapshotAll(ctx) },
		CheckName: checkName,
		Settle: func(before map[string]*snapshot, wanted []string) (map[string]reconcile.Result, error) {
			return p.settle(ctx, before, wanted)
		},
	}.Run(ctx, wanted)
	return Report(report), err
}

// errAbandoned is the result for a name whose worker never came back with one.
var errAbandoned = errors.New("a callback ended its goroutine")

// settle handles the names that exist or are wanted, many at a time.
func (p *pass) settle(ctx context.Context, before map[string]*snapshot, wanted []string) (map[string]reconcile.Result, error) {
	names, err := p.session.Names()
	if err != nil {
		return nil, err
	}
	names = sortedSet(slices.Concat(names, wanted))
	results := slices.Repeat([]reconcile.Result{{Err: errAbandoned}}, len(names))
	nsys.Each(len(names), p.workers, func(i int) error {
		_, isWanted := slices.BinarySearch(wanted, names[i])
		// A removal that ran out of descriptors may have changed the record. The second
		// try then leaves the name to the next pass, and the first one's error stands.
		removing := results[i].Verdict == reconcile.Removed
		if verdict, err := p.handle(ctx, names[i], isWanted, before[names[i]]); !removing || verdict != reconcile.Kept {
			results[i] = reconcile.Result{Verdict: verdict, Err: err}
		}
		return results[i].Err
	})
	byName := make(map[string]reconcile.Result, len(names))
	for i, name := range names {
		byName[name] = results[i]
	}
	return byName, nil
}

func (p *pass) snapshotAll(ctx context.Context) (map[string]*snapshot, error) {
	names, err := p.session.Names()
	if err != nil {
		return nil, err
	}
	names = sortedSet(names)
	found := make([]*snapshot, len(names))
	nsys.Each(len(names), p.workers, func(i int) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if found[i] = p.snapshotOne(names[i]); found[i] != nil {
			return found[i].err
		}
		return nil
	})
	before := make(map[string]*snapshot, len(names))
	for i, name := range names {
		before[name] = found[i]
	}
	return before, ctx.Err()
}

// snapshotOne returns nil for a name that is busy or plainly another's.
func (p *pass) snapshotOne(name string) *snapshot {
	n, err := p.open(name, false)
	if n == nil {
		if err == nil || errors.Is(err, nsys.ErrBusy) {
			return nil
		}
		return &snapshot{err: err}
	}
	defer n.close()
	if p.store.mayAdopt(name) {
		err = n.identify()
	} else {
		n.recorded = true // for its age; the record is checked before anything is removed
	}
	return &snapshot{record: n.record, kind: n.entry.Kind, id: n.id, age: n.age(), err: err}
}
