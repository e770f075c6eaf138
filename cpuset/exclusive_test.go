package cpuset_test

import (
	"errors"
	"io/fs"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

const exclusiveFile = "cpuset.cpus.exclusive"

func (r *rig) hasPartitions() (has bool) {
	r.inCpuset(r.parent, func(h *cgfs.Handle) error {
		has = h.Has(exclusiveFile)
		return nil
	})
	return has
}

// exclusiveRig has CPUs 0-7. Partitions change the whole machine, so it needs a guest.
func exclusiveRig(t *testing.T) *rig {
	testenv.Guest(t)
	r := realRig(t)
	if !r.hasPartitions() || r.all != set("0-7") {
		t.Skip("needs cpuset.cpus.exclusive and 8 CPUs")
	}
	return r
}

func withPartitions(t *testing.T, f func(*rig)) {
	if !testenv.InGuest() { // a fake is the same everywhere
		t.Run("fake", func(t *testing.T) { f(fakeRig(t, cgroupslib.V2)) })
	}
	t.Run("real", func(t *testing.T) { f(exclusiveRig(t)) })
}

func (r *rig) root() *cgroupslib.Group {
	r.Helper()
	root, err := r.host.Open("/")
	must.NoError(r, err)
	return root
}

// machineHas checks the CPUs of processes outside all partitions.
func (r *rig) machineHas(list string) {
	r.Helper()
	same(r, set(list), r.cpus(r.root()))
}

func (r *rig) write(g *cgroupslib.Group, file, value string) {
	r.Helper()
	r.inCpuset(g, func(h *cgfs.Handle) error { return h.Write(file, value) })
}

func (r *rig) read(g *cgroupslib.Group, file string) string {
	r.Helper()
	return testcg.Read(r, g, cgfs.Cpuset, file)
}

// beneathForeign returns a rig whose parent is two levels beneath r's.
func (r *rig) beneathForeign() (inner *rig, outer, middle *cgroupslib.Group) {
	r.Helper()
	middle = r.create(r.parent, "middle")
	parent, err := r.host.Claim(r.ctx, "driver", cgroupslib.Under(middle.String()))
	must.NoError(r, err)
	return newRig(r.TB, r.host, parent), r.parent, middle
}

func TestExclusiveReserveAndRelease(t *testing.T) {
	withPartitions(t, func(r *rig) {
		web := r.open(cpuset.WithExclusive()).share("web")
		clean := r.tree()
		db, cache := r.reserve("db", set("2-3")), r.reserve("cache", set("6"))
		r.machineHas("0-1,4-5,7")
		same(r, set("2-3"), r.cpus(db))
		same(r, set("6"), r.cpus(cache))
		same(r, set("0-1,4-5,7"), r.cpus(web))
		must.Eq(r, "root", r.read(db, "cpuset.cpus.partition"))
		_, err := r.p.Reserve(r.ctx, "x", set("3-4"), noLimits)
		must.ErrorIs(r, err, cpuset.ErrReserved)
		_, err = r.p.Reserve(r.ctx, "x", set("0-1,4-5,7"), noLimits)
		must.ErrorIs(r, err, cpuset.ErrLastShared)

		// Without the option it makes ordinary reservations, but knows the others.
		r.open().reserve("plain", set("7"))
		r.machineHas("0-1,4-5,7")
		status := r.status()
		same(r, set("2-3,6"), status.Exclusive)
		same(r, set("0-1,4-5"), status.Shared)
		must.MapLen(r, 3, status.Reserved)
		must.MapEmpty(r, status.Invalid)

		r.release("db")
		r.machineHas("0-5,7")
		same(r, set("0-5"), r.cpus(web))
		must.Eq(r, "6", r.read(r.parent, exclusiveFile))
		r.reconcile([]string{"web"}, cgroupslib.WithGrace(0))
		r.machineHas("0-7")
		must.Eq(r, clean, r.tree())
	})
}

func TestExclusiveCPUsReturnWithTheirCgroup(t *testing.T) {
	withPartitions(t, func(r *rig) {
		web := r.open(cpuset.WithExclusive()).share("web")
		must.NoError(r, r.reserve("db", set("2-3")).Remove(r.ctx))
		r.reserve("next", set("3-4"))
		r.machineHas("0-2,5-7")
		same(r, set("0-2,5-7"), r.cpus(web))
		must.Eq(r, "3-4", r.read(r.parent, exclusiveFile))
		must.NoError(r, r.parent.Remove(r.ctx))
		r.awaitCPUs(r.root(), r.all)
	})
}

func TestIsolated(t *testing.T) {
	withPartitions(t, func(r *rig) {
		db := r.open(cpuset.WithIsolated(), cpuset.WithExclusive(), cpuset.WithNomadLayout()).reserve("db", set("4-5"))
		r.open(cpuset.WithExclusive(), cpuset.WithNomadLayout()).reserve("balanced", set("6"))
		r.machineHas("0-3,7")
		must.Eq(r, "isolated", r.read(db, "cpuset.cpus.partition"))
		must.Eq(r, "4-5", r.read(r.root(), "cpuset.cpus.isolated"))
		r.release("db")
		must.Eq(r, "", r.read(r.root(), "cpuset.cpus.isolated"))
	})
}

func TestExclusiveLeavesAncestorsToTheOperator(t *testing.T) {
	withPartitions(t, func(top *rig) {
		r, outer, middle := top.beneathForeign()
		var before []string
		refused := func(cpus string, lacking ...*cgroupslib.Group) {
			r.Helper()
			before = top.tree()
			_, err := r.p.Reserve(r.ctx, "db", set(cpus), noLimits)
			must.ErrorIs(r, err, cgroupslib.ErrUnavailable)
			for _, g := range lacking {
				must.ErrorContains(r, err, g.Dir("cpuset")+"/"+exclusiveFile)
			}
			must.Eq(r, before, top.tree())
		}
		r.open(cpuset.WithExclusive())
		refused("4", outer, middle)
		r.write(outer, exclusiveFile, "4-7")
		refused("4", middle)
		r.write(middle, exclusiveFile, "4-6")
		refused("6-7", middle)

		_, cpus, err := r.p.ReserveFunc(r.ctx, "db", func(free cpuset.Set) (cpuset.Set, error) { return free, nil }, noLimits)
		must.NoError(r, err)
		same(r, set("4-6"), cpus)
		r.machineHas("0-3,7")
		r.release("db")
		must.Eq(r, before, top.tree())

		// A borrowed parent is an ancestor like the others.
		r.parent, err = r.host.OpenAt(r.parent.Location())
		must.NoError(r, err)
		r.open(cpuset.WithExclusive())
		refused("4", r.parent)
		r.write(r.parent, exclusiveFile, "4-5")
		r.reserve("db", set("4"))
		r.machineHas("0-3,5-7")
		r.release("db")
		must.Eq(r, "4-5", r.read(r.parent, exclusiveFile))

		r.write(outer, "cpuset.cpus.partition", "root")
		refused("4")
	})
}

func TestExclusiveBeneathTheRoot(t *testing.T) {
	r := fakeRig(t, cgroupslib.V2)
	r.parent = r.root()
	r.open(cpuset.WithExclusive()).reserve("db", set("4"))
	r.machineHas("0-3,5-7")
	r.release("db")
	r.machineHas("0-7")
}

func TestExclusiveConflictChangesNothing(t *testing.T) {
	withPartitions(t, func(r *rig) {
		r.open(cpuset.WithExclusive()).reserve("db", set("2"))
		r.write(r.create(r.parent, "neighbour"), exclusiveFile, "5")
		r.write(testcg.ParentOn(r, r.host), exclusiveFile, "6")
		before := r.tree()
		for _, cpus := range []string{"4-5", "6"} {
			_, err := r.p.Reserve(r.ctx, "x", set(cpus), noLimits)
			must.ErrorIs(r, err, cgroupslib.ErrUnavailable)
			must.ErrorContains(r, err, "a cgroup beside")
			must.Eq(r, before, r.tree())
			r.machineHas("0-1,3-7")
		}
	})
}

func TestExclusiveThatIsTakenAwayShowsAndIsRestored(t *testing.T) {
	withPartitions(t, func(top *rig) {
		r, outer, middle := top.beneathForeign()
		r.write(outer, exclusiveFile, "4-7")
		r.write(middle, exclusiveFile, "4-7")
		r.open(cpuset.WithExclusive()).reserve("db", set("4"))
		r.reserve("cache", set("5-6"))

		r.write(outer, exclusiveFile, "6-7")
		r.reconcile([]string{"db", "cache"})
		status := r.status()
		must.StrContains(r, status.Invalid["db"], "root invalid (")
		must.StrContains(r, status.Invalid["cache"], "CPUs 5 ")
		same(r, set("6"), status.Exclusive)
		same(r, set("0-3,7"), status.Shared)

		r.write(outer, exclusiveFile, "4-7")
		r.reconcile([]string{"db", "cache"})
		must.MapEmpty(r, r.status().Invalid)
		r.machineHas("0-3,7")

		// Someone empties the lists that the partition keeps.
		pool, err := r.parent.Child("corral-reserve")
		must.NoError(r, err)
		r.write(pool, exclusiveFile, "")
		r.write(r.parent, exclusiveFile, "")
		must.MapLen(r, 2, r.status().Invalid)
		must.MapEmpty(r, r.open().status().Invalid)
		r.machineHas("0-3,7")
	})
}

func TestExclusiveAfterACrashAtEveryStep(t *testing.T) {
	withPartitions(t, func(r *rig) {
		clean := r.open().tree()
		for steps, crashed := 0, true; crashed; steps++ {
			left := steps
			p, err := cpuset.OpenPartition(r.ctx, r.tapped(func(string) error {
				if left--; left < 0 {
					return syscall.EIO
				}
				return nil
			}), cpuset.WithExclusive())
			must.NoError(r, err)
			_, _ = p.Reserve(r.ctx, "db", set("2-3"), noLimits)
			_ = p.Release(r.ctx, "db")
			crashed = left < 0

			// The task has its CPUs to itself, or the machine has them back.
			status := r.open().status()
			same(r, status.Reserved["db"], status.Exclusive)
			r.machineHas(r.all.Difference(status.Exclusive).String())
			r.release("db")
			must.Eq(r, clean, r.tree(), must.Sprint("after a crash at step ", steps))
		}
	})
}

func TestExclusiveIsRefusedWithoutPartitions(t *testing.T) {
	refused := func(r *rig) {
		before := r.tree()
		for _, opt := range []cpuset.Option{cpuset.WithExclusive(), cpuset.WithIsolated()} {
			_, err := cpuset.OpenPartition(r.ctx, r.parent, opt)
			must.ErrorIs(r, err, cgroupslib.ErrUnavailable)
			must.False(r, errors.Is(err, fs.ErrNotExist))
		}
		must.Eq(r, before, r.tree())
	}
	t.Run("fake", func(t *testing.T) { refused(fakeRig(t, cgroupslib.V1)) })
	t.Run("real", func(t *testing.T) {
		r := realRig(t)
		if r.hasPartitions() {
			t.Skip("this kernel has them")
		}
		refused(r)
	})
}
