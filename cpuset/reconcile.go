package cpuset

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
)

// A ReconcileOption changes how [Partition.Reconcile] works.
type ReconcileOption func(*reconcileConfig)

type reconcileConfig cgfs.Policy

// DryRun makes Reconcile report what it would do, and change nothing.
func DryRun() ReconcileOption { return func(c *reconcileConfig) { c.DryRun = true } }

// KillInUse makes Reconcile kill the processes of unwanted tasks and release those too.
func KillInUse() ReconcileOption { return func(c *reconcileConfig) { c.Kill = true } }

// WithGrace sets the age below which a task is kept, since its maker may not have
// recorded it as wanted yet. The default is a minute.
func WithGrace(d time.Duration) ReconcileOption { return func(c *reconcileConfig) { c.Grace = d } }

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
	c := apply(reconcileConfig{Grace: cgfs.DefaultGrace}, opts)
	err = p.do("reconcile tasks", func() error {
		done, err := cgfs.Pass{
			Policy: cgfs.Policy(c),
			List:   func() ([]cgfs.Candidate, error) { return p.candidates(ctx) },
			Remove: func(t cgfs.Candidate) error { return p.dropUnwanted(ctx, t, c.Kill) },
			Finish: func(names []string) (missing []string, err error) {
				if !c.DryRun {
					err = p.locked(ctx, (*state).followHotplug)
				}
				return p.missing(names), err
			},
		}.Run(ctx, wanted)
		report = cgroupslib.Report(done)
		return err
	})
	return report, err
}

// candidates lists the tasks under the lock, where none is being made.
func (p *Partition) candidates(ctx context.Context) (list []cgfs.Candidate, err error) {
	err = p.locked(ctx, func(*state) error {
		tasks, err := p.tasks()
		for _, t := range tasks {
			list = append(list, cgfs.Candidate{Name: t.name, Group: t.group})
		}
		return err
	})
	return list, err
}

func (p *Partition) dropUnwanted(ctx context.Context, t cgfs.Candidate, kill bool) error {
	how := (*cgfs.Group).RemoveIfEmpty
	if kill {
		if err := t.Group.Kill(ctx); err != nil {
			return err
		}
		how = func(part *cgfs.Group) error { return part.Remove(ctx) }
	}
	return p.locked(ctx, func(s *state) error { return s.drop(t.Name+p.layout.suffix, t.Group, how) })
}

// missing returns those of the names that no task has.
func (p *Partition) missing(names []string) (missing []string) {
	for _, name := range names {
		if _, err := p.Group(name); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrInvalid) {
			missing = append(missing, name)
		}
	}
	return missing
}
