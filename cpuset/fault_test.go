package cpuset_test

import (
	"io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestFailedReserveLeavesNothing(t *testing.T) {
	onFakes(t, func(r *rig) {
		before := r.open().tree()
		faults := map[string]cgrouptest.Op{"db": cgrouptest.OpMkdir, "pids.max": cgrouptest.OpWrite, "cpuset.cpus": cgrouptest.OpWrite}
		if !r.v2() {
			faults["cpuset.mems"] = cgrouptest.OpWrite // after the pool has shrunk
		}
		for name, op := range faults {
			restore := r.fake.Fail(op, name, syscall.EIO)
			g, err := r.p.Reserve(r.ctx, "db", r.last, cgroupslib.Limits{PidsMax: cgroupslib.Max(9)})
			restore()
			must.ErrorIs(r, err, syscall.EIO)
			must.Nil(r, g)
			must.Eq(r, before, r.tree())
		}
	})
}

func TestFailedReleaseKeepsTheReservation(t *testing.T) {
	onFakes(t, func(r *rig) {
		web := r.open().share("web")
		r.reserve("db", r.last)
		restore := r.fake.Fail(cgrouptest.OpRmdir, "db", syscall.EIO)
		must.ErrorIs(r, r.p.Release(r.ctx, "db"), syscall.EIO)
		report, err := r.p.Reconcile(r.ctx, wanting("web"), cgroupslib.WithGrace(0))
		must.ErrorIs(r, err, syscall.EIO)
		must.MapContainsKey(r, report.Failed, "db")
		same(r, r.others, r.cpus(web))
		restore()
		r.release("db")
		same(r, r.all, r.cpus(web))
	})
}

func TestUnreadableReservationHoldsUpNoRemoval(t *testing.T) {
	r := fakeRig(t, cgroupslib.V1).open()
	web, broken := r.share("web"), r.reserve("broken", r.last)
	r.reserve("db", set("1"))
	r.share("stray")
	r.inCpuset(broken, func(h *cgfs.Handle) error { return h.SetAttr("cpuset.cpus", "?") })

	// Its CPUs are not known, so they are not taken to be free.
	_, err := r.open().p.Reserve(r.ctx, "x", r.last, noLimits)
	must.ErrorContains(r, err, "broken")
	_, err = r.p.Status(r.ctx)
	must.ErrorContains(r, err, "broken")
	_, err = r.p.Reconcile(r.ctx, wanting("web", "broken"), cgroupslib.WithGrace(0))
	must.ErrorContains(r, err, "broken")
	for _, name := range []string{"db", "stray"} {
		_, err = r.p.Group(name)
		must.ErrorIs(r, err, fs.ErrNotExist)
	}
	same(r, set("0,2-6"), r.cpus(web))

	r.release("broken")
	same(r, r.all, r.cpus(web))
}

func TestBusyTaskDoesNotHoldTheLock(t *testing.T) {
	onFakes(t, func(r *rig) {
		db := r.open().reserve("db", r.last)
		r.fake.AddProcess(db)
		restore := r.fake.Fail(cgrouptest.OpRmdir, "db", syscall.EBUSY)
		released := make(chan error)
		go func() { released <- r.p.Release(r.ctx, "db") }()
		testenv.Eventually(r, "the task's death", func() bool {
			pids, err := db.Procs()
			return err == nil && len(pids) == 0
		})
		web := r.share("web")
		same(r, r.others, r.cpus(web))
		restore()
		must.NoError(r, <-released)
		same(r, r.all, r.cpus(web))
	})
}

func TestHugeNamesGiveShortErrors(t *testing.T) {
	r, name := fakeRig(t, cgroupslib.V2).open(cpuset.WithNomadLayout()), strings.Repeat("x", 4<<20)
	_, shareErr := r.p.Share(r.ctx, name, noLimits)
	_, reserveErr := r.p.Reserve(r.ctx, name, r.last, noLimits)
	_, findErr := r.p.Group(name)
	_, reconcileErr := r.p.Reconcile(r.ctx, wanting(name+"/"))
	for _, err := range []error{shareErr, reserveErr, findErr, reconcileErr, r.p.Release(r.ctx, name)} {
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.Less(t, 600, len(err.Error()))
	}
}

func TestOpenRemovesAnUnfinishedReservation(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		web := r.open().share("web")
		before := r.tree()
		r.reserve("db", r.last)
		db, err := r.p.Group("db")
		must.NoError(r, err)
		r.inCpuset(db, func(h *cgfs.Handle) error {
			return errs.Join(h.SetAttr("cpuset.cpus", ""), h.Write("cpuset.cpus", ""))
		})
		_, err = r.p.Group("db")
		must.ErrorIs(r, err, fs.ErrNotExist)
		must.Eq(r, []string{"web"}, r.status().Sharing)
		same(r, r.others, r.cpus(web))
		must.Eq(r, before, r.open().tree())
	})
}

func TestPartitionAgreesWithAModel(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		r := fakeRig(t, rapid.SampledFrom(fakeModes).Draw(rt, "mode")).open()
		model := map[string]cpuset.Set{} // empty for a sharing task
		pool := r.all
		for range 12 {
			name := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(rt, "name")
			cpus := of(rt, rapid.SliceOfN(rapid.IntRange(0, 8), 0, 6).Draw(rt, "cpus")...)
			held, taken := model[name]
			var err error
			switch {
			case taken:
				must.NoError(rt, r.p.Release(r.ctx, name))
				delete(model, name)
				pool = pool.Union(held)
			case cpus.IsEmpty():
				_, err = r.p.Share(r.ctx, name, noLimits)
				must.NoError(rt, err)
			default:
				_, err = r.p.Reserve(r.ctx, name, cpus, noLimits)
				must.Eq(rt, cpus.IsSubsetOf(pool) && cpus != pool, err == nil)
			}
			if !taken && err == nil {
				model[name], pool = cpus, pool.Difference(cpus)
			}
			same(rt, pool, r.status().Shared)
			for _, name := range slices.Sorted(maps.Keys(model)) {
				g, err := r.p.Group(name)
				must.NoError(rt, err)
				want := model[name]
				if want.IsEmpty() {
					want = pool
				}
				same(rt, want, r.cpus(g))
			}
		}
	})
}
