package cpuset_test

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testenv"
)

// mostDescriptors is what the package comment says that a call needs.
const mostDescriptors = 8

// sweep runs a round with 0, 1, 2... descriptors free, and likewise under a pids limit.
func sweep(t *testing.T, newRig func(*testing.T) *rig, round func(*rig, shortage.Under)) {
	each := func(t *testing.T, under shortage.Under) { round(newRig(t), under) }
	must.LessEq(t, mostDescriptors, shortage.Descriptors(t, each))
	if !testenv.InGuest() { // no call starts a process, whatever the kernel
		shortage.Pids(t, each)
	}
}

func plainRig(t *testing.T) *rig { return realRig(t) }

// short checks that a failure names the shortage as its cause.
func short(t must.T, err error) bool {
	t.Helper()
	if err != nil {
		must.ErrorIs(t, err, syscall.EMFILE)
	}
	return err != nil
}

func TestShortageOpen(t *testing.T) {
	sweep(t, plainRig, func(r *rig, under shortage.Under) {
		short(r, under(func(ctx context.Context) error {
			_, err := cpuset.OpenPartition(ctx, r.parent, cpuset.WithSystem(r.last))
			return err
		}))
		same(r, r.others, r.cpus(r.open(cpuset.WithSystem(r.last)).share("web")))
		if !r.v2() { // what it noted of the parent decides what comes back after hotplug
			must.Eq(r, "all", r.poolAttr("cpuset.parent"))
		}
	})
}

func TestShortageShare(t *testing.T) {
	sweep(t, plainRig, func(r *rig, under shortage.Under) {
		before := r.open().tree()
		share := func(ctx context.Context) error {
			_, err := r.p.Share(ctx, "web", churnLimits)
			return err
		}
		if short(r, under(share)) {
			must.Eq(r, before, r.tree())
			must.NoError(r, share(r.ctx))
		}
		must.Eq(r, []string{"web"}, r.status().Sharing)
	})
}

func reserveAndRelease(opts ...cpuset.Option) func(*rig, shortage.Under) {
	return func(r *rig, under shortage.Under) {
		web := r.open(opts...).share("web")
		before := r.tree()
		reserve := func(ctx context.Context) error {
			_, err := r.p.Reserve(ctx, "db", r.last, churnLimits)
			return err
		}
		if short(r, under(reserve)) {
			must.Eq(r, before, r.tree())
			must.NoError(r, reserve(r.ctx))
		}
		same(r, r.others, r.cpus(web))

		db, err := r.p.Group("db")
		must.NoError(r, err)
		r.run(db)
		if under(func(ctx context.Context) error { return r.p.Release(ctx, "db") }) != nil {
			if pids, _ := db.Procs(); len(pids) > 0 {
				same(r, r.others, r.cpus(web))
			}
			r.release("db")
		}
		must.Eq(r, before, r.tree())
	}
}

func TestShortageReserveAndRelease(t *testing.T) { sweep(t, plainRig, reserveAndRelease()) }

func TestShortageExclusive(t *testing.T) {
	testenv.Guest(t)
	sweep(t, exclusiveRig, reserveAndRelease(cpuset.WithExclusive()))
}

func TestReleaseWaitsForDescriptors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fakeRig(t, cgroupslib.V1).open()
		web := r.share("web")
		r.run(r.reserve("db", r.last))
		time.AfterFunc(time.Second, r.fake.Fail(cgrouptest.OpRead, "", syscall.EMFILE))
		r.release("db")
		same(r, r.all, r.cpus(web))
	})
}

func TestShortageReconcile(t *testing.T) {
	sweep(t, plainRig, func(r *rig, under shortage.Under) {
		web := r.open().share("web")
		r.run(web)
		before := r.tree()
		r.run(r.reserve("db", r.last))
		r.share("stray")
		reconcile := func(ctx context.Context) error {
			report, err := r.p.Reconcile(ctx, wanting("web", "lost"), cgroupslib.WithGrace(0), cgroupslib.KillInUse())
			must.SliceNotContains(r, report.Missing, "web")
			if err == nil {
				must.Eq(r, []string{"lost"}, report.Missing)
			}
			return err
		}
		if under(reconcile) != nil {
			must.NoError(r, reconcile(r.ctx))
		}
		must.Eq(r, before, r.tree())
		pids, err := web.Procs()
		must.NoError(r, err)
		must.Len(r, 1, pids)
	})
}

func TestShortageIsNoAnswer(t *testing.T) {
	topology, err := cpuset.HostTopology()
	must.NoError(t, err)
	sweep(t, plainRig, func(r *rig, under shortage.Under) {
		r.open().reserve("db", r.last)
		r.share("web")
		short(r, under(func(ctx context.Context) error {
			status, err := r.p.Status(ctx)
			if err == nil {
				must.Eq(r, []string{"web"}, status.Sharing)
				same(r, r.last, status.Reserved["db"])
			}
			return err
		}))
		short(r, under(func(context.Context) error {
			_, err := r.p.Group("web")
			return err
		}))
		short(r, under(func(context.Context) error {
			again, err := cpuset.HostTopology()
			if err == nil {
				must.Eq(r, topology, again)
			}
			return err
		}))
	})
}

func TestShortageSetAffinity(t *testing.T) {
	sweep(t, plainRig, func(r *rig, under shortage.Under) {
		t := r.TB.(*testing.T)
		cmd, out := child(t, "idle")
		must.True(t, out.Scan())
		pid, want := cmd.Process.Pid, r.last
		must.NoError(t, cpuset.SetAffinity(pid, r.others))
		if short(t, under(func(context.Context) error { return cpuset.SetAffinity(pid, r.last) })) {
			want = r.others
		}
		runsOn(t, pid, want)
	})
}

func TestShortageMirror(t *testing.T) {
	sweep(t, plainRig, func(r *rig, under shortage.Under) {
		db, container := r.open().reserve("db", r.last), r.create(r.parent, "container")
		var done <-chan error
		mirror := func(context.Context) (err error) {
			done, err = cpuset.Mirror(r.ctx, db, container)
			return err
		}
		if short(r, under(mirror)) {
			must.NoError(r, mirror(r.ctx))
		}
		same(r, r.last, r.cpus(container))
		r.release("db")
		must.NoError(r, <-done)
	})
}

func TestMirrorOutlastsAShortage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fakeRig(t, cgroupslib.V2).open()
		web, container := r.share("web"), r.create(r.parent, "container")
		done := r.mirror(r.ctx, web, container)
		restore := r.fake.Fail(cgrouptest.OpRead, "", syscall.EMFILE)
		time.Sleep(10 * time.Second) // of the fake clock
		restore()
		r.reserve("db", r.last)
		synctest.Wait()
		same(r, r.others, r.cpus(container))
		r.release("web")
		must.NoError(r, <-done)
	})
}

func (r *rig) poolAttr(name string) (value string) {
	r.Helper()
	r.inCpuset(r.parent, func(top *cgfs.Handle) error {
		pool, err := top.Child("corral-reserve")
		if err != nil {
			return err
		}
		defer pool.Close()
		value, err = pool.Attr(name)
		return err
	})
	return value
}
