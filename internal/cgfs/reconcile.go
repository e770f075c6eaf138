package cgfs

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/reconcile"
)

// Policy is what the options of cgroupslib set. Released API refers to it by this name.
type Policy reconcile.Policy

// killTimeout is how long a reconcile waits for one group's processes to die.
const killTimeout = 5 * time.Second

// A Candidate is a group that a reconcile may remove, or why it could not be opened.
type Candidate struct {
	Name  string
	Group *Group
	Err   error
}

// A Pass is a reconcile of cgroups: a group's children, or a partition's tasks.
type Pass struct {
	Policy
	// SpareStructural leaves groups that have AttrStructural alone, and unreported.
	SpareStructural bool
	// List returns the candidates.
	List func() ([]Candidate, error)
	// Remove removes one. Unless Kill is set, it fails with EBUSY on a group in use.
	Remove func(context.Context, Candidate) error
	// Finish runs last, and returns those of the sorted names that have no group.
	Finish func(wanted []string) (missing []string, err error)
}

// Run makes the pass.
func (p Pass) Run(ctx context.Context, wanted reconcile.Wanted) (reconcile.Report, error) {
	settled := false
	report, err := reconcile.Pass[[]Candidate]{
		Policy: reconcile.Policy(p.Policy),
		List:   p.List,
		// This is laxer than CheckName, since others may have made the child.
		CheckName: func(name string) error {
			if name == "" || strings.ContainsAny(name, "/\x00\n") {
				return errs.Invalidf("it is not the name of a child")
			}
			return nil
		},
		Settle: func(before []Candidate, wanted []string) (map[string]reconcile.Result, error) {
			settled = true
			return p.settle(ctx, before, wanted)
		},
	}.Run(ctx, wanted)
	if settled && report.Failed == nil {
		report.Failed = map[string]error{} // released programs may add to it, or compare it
	}
	return report, err
}

func (p Pass) settle(ctx context.Context, before []Candidate, wanted []string) (map[string]reconcile.Result, error) {
	results := make(map[string]reconcile.Result, len(before))
	for _, name := range wanted {
		results[name] = reconcile.Result{Verdict: reconcile.Kept}
	}
	// One group is handled at a time, which bounds the descriptors. A group gives up its
	// turn while its processes die, so that one that is stuck delays no other.
	var turn sync.Mutex
	var disposing sync.WaitGroup
	for _, c := range before {
		turn.Lock()
		if _, keep := slices.BinarySearch(wanted, c.Name); keep || c.Err != nil {
			if c.Err != nil && !errors.Is(c.Err, ErrGone) {
				results[c.Name] = reconcile.Result{Err: c.Err}
			}
			turn.Unlock()
			continue
		}
		disposing.Go(func() {
			defer turn.Unlock()
			if result := p.dispose(ctx, c, &turn); !errors.Is(result.Err, ErrGone) {
				results[c.Name] = result
			}
		})
	}
	disposing.Wait()
	missing, err := p.Finish(wanted)
	for _, name := range missing {
		results[name] = reconcile.Result{Verdict: reconcile.Missing}
	}
	return results, err
}

func (p Pass) dispose(ctx context.Context, c Candidate, turn *sync.Mutex) reconcile.Result {
	u := &unwanted{Candidate: c, pass: p, turn: turn}
	var structural bool
	err := c.Group.stepOnPrimary(func(h *Handle) error {
		if p.SpareStructural {
			mark, err := h.Attr(AttrStructural)
			if structural = mark != ""; structural || err != nil {
				return err
			}
		}
		free, err := h.Raw.TryLock()
		u.locked, u.young = err == nil && !free, p.young(h)
		return nil
	})
	if structural || err != nil {
		return reconcile.Result{Err: err}
	}
	var lingering bool
	if !u.young {
		u.populated, lingering, u.unreadable = c.Group.census()
	}
	if lingering { // the wait must not hold up the others
		turn.Unlock()
		u.populated, u.unreadable = c.Group.Occupied(ctx)
		turn.Lock()
	}
	result := reconcile.Policy(p.Policy).Dispose(ctx, u)
	if p.DryRun && result.Verdict == reconcile.Removed && result.Err == nil {
		result.Err = c.Group.Guard() // an empty group can be protected too
	}
	return result
}

// unwanted is a cgroup as a [reconcile.Object].
type unwanted struct {
	Candidate
	pass Pass
	turn *sync.Mutex // held on entry to each method

	young, populated bool
	locked           bool  // it is being made, or started into
	unreadable       error // why populated is not known
}

// Young does not count the lock of a group with processes, since they could hold it themselves.
func (u *unwanted) Young() bool {
	return u.young || u.locked && !u.populated && u.unreadable == nil
}

func (u *unwanted) Occupied() (bool, error) {
	if u.unreadable != nil && u.pass.Kill && !u.locked && !errors.Is(u.unreadable, ErrGone) {
		return true, nil // a kill gets past what cannot be read
	}
	return u.populated, u.unreadable
}

func (u *unwanted) Killable() error { return u.Group.Guard() }

func (u *unwanted) Kill(ctx context.Context) error {
	u.turn.Unlock()
	defer u.turn.Lock()
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	return u.Group.Kill(ctx)
}

func (u *unwanted) Remove(ctx context.Context) error {
	if u.pass.Kill { // a process may have joined since
		ctx, cancel := context.WithTimeout(ctx, killTimeout)
		defer cancel()
		return u.pass.Remove(ctx, u.Candidate)
	}
	err := u.pass.Remove(ctx, u.Candidate)
	if errors.Is(err, syscall.EBUSY) {
		return reconcile.ErrInUse
	}
	return err
}

// young reports whether a cgroup may have been made within the grace period. Its ctime is
// no earlier than that, but moves on whenever it gets a child, so it is recorded once.
func (p Policy) young(h *Handle) bool {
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
