package cpuset_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/procs"
)

func wanting(names ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return names, nil }
}

func (r *rig) reconcile(wanted []string, opts ...cgroupslib.ReconcileOption) cgroupslib.Report {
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
		hold, err := (*cgfs.Group)(r.share("starting")).Hold(r.ctx, 0)
		must.NoError(r, err)
		defer hold.Release()
		before, wanted := r.tree(), []string{"kept", "lost", "kept"}

		must.Eq(r, "{[] [busy db idle kept starting] [] [lost] map[]}", fmt.Sprint(r.reconcile(wanted)))
		const outcome = "{[db idle] [kept starting] [busy] [lost] map[]}"
		must.Eq(r, outcome, fmt.Sprint(r.reconcile(wanted, cgroupslib.WithGrace(0), cgroupslib.DryRun())))
		_, err = r.p.Reconcile(r.ctx, func(context.Context) ([]string, error) { return nil, fs.ErrClosed }, cgroupslib.WithGrace(0))
		must.ErrorIs(r, err, fs.ErrClosed)
		_, err = r.p.Reconcile(r.ctx, nil)
		must.ErrorIs(r, err, fs.ErrInvalid)
		must.Eq(r, before, r.tree())

		must.Eq(r, outcome, fmt.Sprint(r.reconcile(wanted, cgroupslib.WithGrace(0))))
		same(r, r.all, r.cpus(kept))
		must.Eq(r, []string{"busy"}, r.reconcile(wanted, cgroupslib.WithGrace(0), cgroupslib.KillInUse()).Removed)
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
		}, cgroupslib.WithGrace(0), cgroupslib.KillInUse())
		must.NoError(r, err)
		must.SliceEmpty(r, report.Removed)
		must.Eq(r, fmt.Sprintf("{%s  map[again:%s] [new]}", r.others, r.last), r.division())
	})
}

func TestReconcileOfTheParentSparesThePartition(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		r.run(r.open().share("web"))
		r.reserve("db", r.last)
		before := r.tree()
		r.create(r.parent, "plain")
		_, err := r.parent.Reconcile(r.ctx, wanting(), cgroupslib.WithGrace(0), cgroupslib.KillInUse())
		must.NoError(r, err)
		must.Eq(r, before, r.tree())
	})
}

// On v1 sharing tasks lie among the parent's other children.
func TestOtherChildrenOfTheParentAreNoTasks(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		if r.open(); r.v2() {
			r.run(r.create(r.parent, "plain"))
		} else {
			r.run(r.create((*cgroupslib.Group)((*cgfs.Group)(r.parent).Without(cgfs.Cpuset)), "plain"))
		}
		before := r.tree()
		must.SliceEmpty(r, r.reconcile(nil, cgroupslib.WithGrace(0), cgroupslib.KillInUse()).Removed)
		r.release("plain")
		must.Eq(r, before, r.tree())
	})
}

func TestSlowReleaseSparesASuccessor(t *testing.T) {
	for _, mode := range fakeModes {
		synctest.Test(t, func(t *testing.T) {
			r := fakeRig(t, mode).open()
			old := r.reserve("db", r.last)
			r.run(old)
			n, err := (*cgfs.Group)(old).Node(cgfs.Cpuset)
			must.NoError(t, err)
			pool, err := n.Parent()
			must.NoError(t, err)
			hold, err := cgfs.NewGroup(nil, pool).Hold(r.ctx, 0)
			must.NoError(t, err)

			// It kills the task, and is asleep between tries for the lock when
			// another process releases the task and starts it again.
			slow, released := r.p, make(chan error)
			go func() { released <- slow.Release(r.ctx, "db") }()
			time.Sleep(time.Second)
			synctest.Wait()
			hold.Release()
			r.open().release("db")
			successor := r.reserve("db", r.last)
			pid := r.run(successor)

			must.NoError(t, <-released)
			pids, err := successor.Procs()
			must.NoError(t, err)
			must.Eq(t, []int{pid}, pids)
		})
	}
}
