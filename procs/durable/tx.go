package durable

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/corral/corral/backoff"
	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs"
)

// A Tx changes a [Store], during one call of [Store.Update] and from one goroutine. Each of
// its methods takes effect at once.
type Tx[R any] struct {
	state   state
	open    bool
	parent  *Parent  // nil until findParent has succeeded
	retire  bool     // the parent is to be removed at the end, if no task is left
	unsaved []string // the tasks that were prepared, and have no record yet

	supervisors *cgroupslib.Group // found once: a second look could replace that of an earlier Spec
}

var errClosedTx = errs.Invalidf("the Tx is used outside its Update")

// Update waits for the directory's lock, and calls f while it holds it. Other Updates wait
// meanwhile, so f should not sit out a task's grace period, and must not call Update.
//
// However f ends, Update then removes each task that was prepared but not saved, and the
// parent cgroup if no task is left. That goes on for up to a minute after ctx has ended.
func (s *Store[R]) Update(ctx context.Context, f func(*Tx[R]) error) (err error) {
	if f == nil {
		return errs.Invalidf("the function for Update is nil")
	}
	if err := errs.Join(s.check(), errs.CheckContext(ctx)); err != nil {
		return err
	}
	unlock, err := lock(ctx, s.state.Dir)
	if err != nil {
		return fmt.Errorf("lock %s: %w", s.state.Dir, err)
	}
	defer unlock()
	tx := &Tx[R]{state: s.state, open: true}
	defer func() { err = errs.Join(err, tx.close(ctx)) }()
	return f(tx)
}

func (tx *Tx[R]) close(ctx context.Context) (err error) {
	tx.open = false
	if !tx.retire {
		return nil
	}
	for _, name := range tx.unsaved {
		err = errs.Join(err, tx.clear(ctx, name))
	}
	wanted, _, listErr := tx.state.list()
	if listErr != nil || len(wanted) > 0 {
		return errs.Join(err, listErr)
	}
	return errs.Join(err, tx.state.removeParent(ctx))
}

func (tx *Tx[R]) check() error {
	if tx == nil || !tx.open {
		return errClosedTx
	}
	return nil
}

// Parent finds the parent cgroup, or makes it. That the caller can have none is no error.
func (tx *Tx[R]) Parent(ctx context.Context) (Parent, error) {
	if err := errs.Join(tx.check(), errs.NeedContext(ctx)); err != nil {
		return Parent{}, err
	}
	err := tx.findParent(ctx)
	if err == nil && tx.parent.Group == nil && tx.parent.Unavailable == nil {
		var p Parent
		if p, err = tx.state.claimParent(ctx); err == nil {
			tx.parent = &p
		}
	}
	if err != nil {
		return Parent{}, err
	}
	return *tx.parent, nil
}

// findParent sets tx.parent if it succeeds, to the zero Parent if there is none.
func (tx *Tx[R]) findParent(ctx context.Context) error {
	if tx.parent != nil {
		return nil
	}
	p, err := tx.state.findParent(ctx)
	// Even a parent that cannot be opened may be removed, as long as its place is known.
	if tx.retire = !errors.Is(err, ErrBadParent); err == nil {
		tx.parent = &p
	}
	return err
}

// Prepare makes a task's directory and cgroup, in place of any that a crash has left. It
// returns a Spec with StateDir, Cgroup and SupervisorCgroup set: fill in the rest, start the
// task, and then call [Tx.Save].
//
// The task shares CPUs with the others if pick is nil. Otherwise it has to itself those that
// pick chooses, as with cpuset.Partition.ReserveFunc. The error matches [fs.ErrExist] if the
// name is taken, and cgroupslib.ErrUnavailable if a limit or a reservation cannot be had.
// To do without those, look at [Tx.Parent] first.
func (tx *Tx[R]) Prepare(ctx context.Context, name string, limits cgroupslib.Limits, pick func(free cpuset.Set) (cpuset.Set, error)) (procs.Spec, error) {
	if err := errs.Join(tx.check(), checkName(name), limits.Validate()); err != nil {
		return procs.Spec{}, err
	}
	if tx.state.recorded(name) || slices.Contains(tx.unsaved, name) {
		return procs.Spec{}, fmt.Errorf("task %s: %w", name, fs.ErrExist)
	}
	p, err := tx.Parent(ctx)
	if err != nil {
		return procs.Spec{}, err
	}
	if err := tx.clear(ctx, name); err != nil {
		return procs.Spec{}, err
	}
	spec := procs.Spec{StateDir: tx.state.procsDir(name)}
	if spec.Cgroup, err = p.create(ctx, cgroupName(name), limits, pick); err == nil {
		if spec.SupervisorCgroup = tx.supervisors; tx.supervisors == nil {
			spec.SupervisorCgroup, err = p.supervisors(ctx)
		}
	}
	if err == nil {
		err = os.Mkdir(tx.state.taskDir(name), 0o700)
	}
	if err != nil {
		return procs.Spec{}, errs.Join(err, tx.clear(ctx, name))
	}
	tx.unsaved, tx.supervisors = append(tx.unsaved, name), spec.SupervisorCgroup
	return spec, nil
}

// Save writes a task's record, whole or not at all. The error matches [ErrNoTask] unless the
// task has one already, or was prepared in this Update.
func (tx *Tx[R]) Save(name string, record R) error {
	if err := errs.Join(tx.check(), checkName(name)); err != nil {
		return err
	}
	if !slices.Contains(tx.unsaved, name) && !tx.state.recorded(name) {
		return noTask(name)
	}
	if err := writeJSON(tx.state.recordFile(name), record); err != nil {
		return err
	}
	tx.settled(name)
	return nil
}

// settled leaves a task out of what Update removes at its end.
func (tx *Tx[R]) settled(name string) {
	tx.unsaved = slices.DeleteFunc(tx.unsaved, func(other string) bool { return other == name })
}

// Remove deletes a task's record, kills its processes and its supervisor, and removes its
// directory and cgroup. It returns nil if there is no such task. Once the record has gone, it
// goes on for up to a minute after ctx has ended, and [Tx.Sweep] retries whatever fails.
//
// If the supervisor's files are damaged, the task is killed through its cgroup. If it has
// none, its directory stays, and the error matches procs.ErrBadHandle.
func (tx *Tx[R]) Remove(ctx context.Context, name string) error {
	if err := errs.Join(tx.check(), checkName(name), errs.NeedContext(ctx)); err != nil {
		return err
	}
	if err := tx.findParent(ctx); err != nil {
		return err
	}
	if err := removeJSON(tx.state.recordFile(name)); err != nil {
		return err
	}
	tx.settled(name)
	return tx.clear(ctx, name)
}

// clear removes whatever there is of a task that has no record.
func (tx *Tx[R]) clear(ctx context.Context, name string) error {
	ctx, cancel := finishing(ctx)
	defer cancel()
	return errs.Join(tx.state.removeTask(ctx, *tx.parent, name), tx.parent.remove(ctx, cgroupName(name)))
}

// finishing returns the context for a removal, which the end of ctx must not leave half done.
func finishing(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
}

// removeTask kills a task and its supervisor, and removes its directory.
func (s state) removeTask(ctx context.Context, p Parent, name string) error {
	dir := s.taskDir(name)
	err := s.Procs.Destroy(ctx, s.procsDir(name))
	if errors.Is(err, procs.ErrBadHandle) {
		// Only its cgroup can still tell which processes are the task's.
		g, missing := p.child(cgroupName(name))
		if missing != nil {
			return fmt.Errorf("%w; end any process of the task yourself, and delete %s", err, dir)
		}
		err = g.Kill(ctx)
	}
	if err != nil {
		return err
	}
	// A supervisor that could not be waited for may be writing the exit.
	policy := backoff.Policy{Base: 10 * time.Millisecond, MaxAttempts: 4}
	return policy.Retry(ctx, func(context.Context) error { return os.RemoveAll(dir) })
}

// Sweep kills and removes what a crash has left: the tasks that have no record, and the
// parent's cgroups that belong to no task. It returns the sorted names of both. The lock keeps
// starts out meanwhile, so there is no grace period. One failure does not stop the rest.
func (tx *Tx[R]) Sweep(ctx context.Context) (tasks, cgroups []string, err error) {
	if err := errs.Join(tx.check(), errs.NeedContext(ctx)); err != nil {
		return nil, nil, err
	}
	wanted, leftovers, err := tx.state.list()
	if err != nil {
		return nil, nil, err
	}
	var p Parent
	if err = tx.findParent(ctx); err == nil {
		p = *tx.parent
	}
	for _, name := range leftovers {
		if slices.Contains(tx.unsaved, name) {
			wanted = append(wanted, name)
		} else if removeErr := tx.state.removeTask(ctx, p, name); removeErr != nil {
			err = errs.Join(err, removeErr)
		} else {
			tasks = append(tasks, name)
		}
	}
	cgroups, reconcileErr := p.reconcile(ctx, wanted)
	return tasks, cgroups, errs.Join(err, reconcileErr)
}
