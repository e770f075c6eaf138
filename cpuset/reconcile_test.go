package cpuset_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"testing"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/procs"
	"github.com/shoenig/test/must"
)

func wanting(names ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return names, nil }
}

func (r *rig) reconcile(wanted []string, opts ...cpuset.ReconcileOption) cgroupslib.Report {
	r.Helper()
	report, err := r.p.Reconcile(r.ctx, wanting(wanted...), opts...)
	must.NoError(r, err)
	return report
}

// run puts a process in g, which is a real one on a real host.
func (r *rig) run(g *cgroupslib.Group) int {
	r.Helper()
	if r.fake != nil {
		return r.fake.AddProcess(g)
	}
	task, err := procs.Start(r.ctx, procs.Spec{Argv: []string{"sleep", "3600"}, Cgroup: g})
	must.NoError(r, err)
	r.Cleanup(func() {
		_ = task.Signal(os.Kill)
		_, err := task.Wait(r.ctx)
		must.NoError(r, errors.Join(err, task.Close()))
	})
	return task.PID()
}

func TestReconcile(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		kept := r.open().share("kept")
		keptPID := r.run(kept)
		r.run(r.share("busy"))
		r.share("idle")
		r.reserve("db", r.last)
		bystander := r.create(r.parent, "bystander")
		unlock, err := (*cgfs.Group)(r.share("starting")).Lock(r.ctx)
		must.NoError(r, err)
		defer unlock()
		before, wanted := r.tree(), []string{"kept", "lost", "kept"}

		must.Eq(r, "{[] [busy db idle kept starting] [] [lost] map[]}", fmt.Sprint(r.reconcile(wanted)))
		const outcome = "{[db idle] [kept starting] [busy] [lost] map[]}"
		must.Eq(r, outcome, fmt.Sprint(r.reconcile(wanted, cpuset.WithGrace(0), cpuset.DryRun())))
		_, err = r.p.Reconcile(r.ctx, func(context.Context) ([]string, error) { return nil, fs.ErrClosed }, cpuset.WithGrace(0))
		must.ErrorIs(r, err, fs.ErrClosed)
		_, err = r.p.Reconcile(r.ctx, nil)
		must.ErrorIs(r, err, fs.ErrInvalid)
		must.Eq(r, before, r.tree())

		must.Eq(r, outcome, fmt.Sprint(r.reconcile(wanted, cpuset.WithGrace(0))))
		same(r, r.all, r.cpus(kept))
		must.Eq(r, []string{"busy"}, r.reconcile(wanted, cpuset.WithGrace(0), cpuset.KillInUse()).Removed)
		must.Eq(r, []string{"kept", "starting"}, r.status().Sharing)

		r.release("bystander")
		same(r, r.all, r.cpus(bystander))
		pids, err := kept.Procs()
		must.NoError(r, err)
		must.Eq(r, []int{keptPID}, pids)
	})
}

func TestReconcileSparesTasksMadeDuringThePass(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		r.open().reserve("again", r.last)
		report, err := r.p.Reconcile(r.ctx, func(context.Context) ([]string, error) {
			r.release("again")
			r.reserve("again", r.last)
			r.share("new")
			return nil, nil
		}, cpuset.WithGrace(0), cpuset.KillInUse())
		must.NoError(r, err)
		must.SliceEmpty(r, report.Removed)
		must.Eq(r, fmt.Sprintf("{%s  map[again:%s] [new]}", r.others, r.last), fmt.Sprint(r.status()))
	})
}

func TestReconcileOfTheParentSparesThePools(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		before := r.open().tree()
		_, err := r.parent.Reconcile(r.ctx, wanting(), cgroupslib.WithGrace(0))
		must.NoError(r, err)
		must.Eq(r, before, r.tree())
	})
}
