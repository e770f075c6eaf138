package cpuset

import (
	"context"
	"errors"
	"io/fs"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/reconcile"
)

// Reconcile releases the tasks, sharing or reserving, that are not wanted. It
// never releases one that was made during the pass or within the grace period, by
// any process; one that holds processes, unless told to kill them; or any at all
// if wanted fails or returns what is no name, such as a path. It leaves the parent's
// other children alone. One failure does not stop the rest, and the error has them all.
//
// It also follows CPU hotplug. A CPU that comes online goes to the task that had
// reserved it, or else to the shared pool. While all of a task's CPUs are offline
// the kernel runs it on the others, reserved or not. If that is so of the shared
// pool, the error matches [ErrLastShared]. On v1, where the kernel forgets offline
// CPUs, an owned parent gets back those that it had when the partition was made.
// A reservation in [Status].Invalid is made exclusive again if it can be.
func (p *Partition) Reconcile(ctx context.Context, wanted func(context.Context) ([]string, error), opts ...cgroupslib.ReconcileOption) (report cgroupslib.Report, err error) {
	c := apply(cgfs.Policy{Grace: reconcile.DefaultGrace}, opts)
	err = p.do("reconcile tasks", func() error {
		done, err := cgfs.Pass{
			Policy: c,
			List:   func() ([]cgfs.Candidate, error) { return p.candidates(ctx) },
			Remove: func(ctx context.Context, t cgfs.Candidate) error { return p.removeUnwanted(ctx, t, c.Kill) },
			Finish: func(names []string) (_ []string, err error) {
				if err = ctx.Err(); err == nil && !c.DryRun {
					err = p.locked(ctx, (*state).followHotplug)
				}
				missing, lookErr := p.missing(names)
				return missing, errs.Join(err, lookErr)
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
			list = append(list, cgfs.Candidate{Name: t.name, Group: t.group, Err: t.err})
		}
		return err
	})
	return list, err
}

func (p *Partition) removeUnwanted(ctx context.Context, t cgfs.Candidate, kill bool) error {
	dir := t.Name + p.layout.suffix
	if kill {
		return p.killAndRemove(ctx, dir, t.Group)
	}
	return p.lockAndRemove(ctx, dir, t.Group)
}

// missing returns those of the names that no task has.
func (p *Partition) missing(names []string) (missing []string, err error) {
	var failures []error
	for _, name := range names {
		if _, err := p.Group(name); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrInvalid) {
			missing = append(missing, name)
		} else if err != nil {
			failures = append(failures, err)
		}
	}
	return missing, errs.Join(failures...)
}
