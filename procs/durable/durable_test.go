package durable_test

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/procs/durable"
	"github.com/corral/corral/procs/procstest"
)

type (
	record struct{ N int }
	tx     = durable.Tx[record]
)

var none cgroupslib.Limits

// A rig is a Store on a fake machine.
type rig struct {
	*durable.Store[record]
	t       *testing.T
	ctx     context.Context
	config  durable.Config
	cgroups *cgrouptest.Fake
}

func newRig(t *testing.T, mode cgroupslib.Mode, opts ...cgrouptest.Option) *rig {
	r := &rig{t: t, ctx: t.Context(), cgroups: cgrouptest.New(t, mode, opts...)}
	r.config = durable.Config{Dir: filepath.Join(t.TempDir(), "state"), Cgroups: r.cgroups.Host(), Procs: procstest.NewHost(t).Host}
	var err error
	r.Store, err = durable.Open[record](r.config)
	must.NoError(t, err)
	return r
}

// onEachHost runs a test on both versions of cgroups, with cpusets and without.
func onEachHost(t *testing.T, test func(*testing.T, *rig)) {
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		t.Run(string(mode), func(t *testing.T) { test(t, newRig(t, mode)) })
		t.Run(string(mode)+" without cpusets", func(t *testing.T) { test(t, newRig(t, mode, cgrouptest.Without("cpuset"))) })
	}
}

func (r *rig) file(name string) string { return filepath.Join(r.config.Dir, filepath.FromSlash(name)) }

func (r *rig) update(f func(*tx) error) {
	r.t.Helper()
	must.NoError(r.t, r.Update(r.ctx, f))
}

func (r *rig) tryAdd(name string, limits cgroupslib.Limits, pick func(cpuset.Set) (cpuset.Set, error)) (g *cgroupslib.Group, err error) {
	err = r.Update(r.ctx, func(tx *tx) error {
		spec, err := tx.Prepare(r.ctx, name, limits, pick)
		if g = spec.Cgroup; err != nil {
			return err
		}
		return tx.Save(name, record{})
	})
	return g, err
}

// add records a task, and puts a process in its cgroup.
func (r *rig) add(name string) *cgroupslib.Group {
	r.t.Helper()
	g, err := r.tryAdd(name, none, nil)
	must.NoError(r.t, err)
	r.cgroups.AddProcess(g)
	return g
}

func (r *rig) remove(name string) error {
	return r.Update(r.ctx, func(tx *tx) error { return tx.Remove(r.ctx, name) })
}

func (r *rig) sweep() (tasks, cgroups []string, err error) {
	err = r.Update(r.ctx, func(tx *tx) (err error) {
		tasks, cgroups, err = tx.Sweep(r.ctx)
		return err
	})
	return tasks, cgroups, err
}

func (r *rig) root() *cgroupslib.Group {
	root, err := r.cgroups.Host().Open("/")
	must.NoError(r.t, err)
	return root
}

func (r *rig) mustBeEmpty() {
	r.t.Helper()
	children, err := r.root().Children()
	must.NoError(r.t, err)
	must.SliceEmpty(r.t, children)
	must.FileNotExists(r.t, r.file("parent.json"))
	tasks, err := os.ReadDir(r.file("tasks"))
	must.NoError(r.t, err)
	must.SliceEmpty(r.t, tasks)
}

func failure[T any](_ T, err error) error { return err }

func occupied(g *cgroupslib.Group) bool {
	pids, _ := g.Procs() // a group that is gone has none
	return len(pids) > 0
}

func cpus(list string) func(cpuset.Set) (cpuset.Set, error) {
	return func(cpuset.Set) (cpuset.Set, error) { return cpuset.Parse(list) }
}

func TestParentComesAndGoesWithTheTasks(t *testing.T) {
	onEachHost(t, func(t *testing.T, r *rig) {
		a, b := r.add("a"), r.add("b")
		must.StrHasPrefix(t, "/"+r.ID()+"/", a.String())
		must.ErrorIs(t, failure(r.tryAdd("a", none, nil)), fs.ErrExist)
		must.True(t, occupied(a))

		must.NoError(t, r.remove("a"))
		must.ErrorIs(t, failure(a.Procs()), cgroupslib.ErrGone)
		must.ErrorIs(t, failure(r.Load("a")), durable.ErrNoTask)
		must.ErrorIs(t, failure(r.Recover(r.ctx, "a")), fs.ErrNotExist)
		must.True(t, occupied(b))
		for range 2 {
			must.NoError(t, r.remove("b"))
			r.mustBeEmpty()
		}
	})
}

func TestUnsavedTaskIsRemoved(t *testing.T) {
	onEachHost(t, func(t *testing.T, r *rig) {
		broken := errors.New("broken")
		ctx, cancel := context.WithCancel(r.ctx)
		start := func(end func() error) error {
			return r.Update(ctx, func(tx *tx) error {
				spec, err := tx.Prepare(ctx, "a", none, nil)
				must.NoError(t, err)
				r.cgroups.AddProcess(spec.Cgroup)
				must.ErrorIs(t, failure(tx.Prepare(ctx, "a", none, nil)), fs.ErrExist)
				_, _, err = tx.Sweep(ctx)
				must.NoError(t, err)
				must.True(t, occupied(spec.Cgroup))
				return end()
			})
		}
		must.NoError(t, start(func() error { return nil }))
		r.mustBeEmpty()
		must.Panic(t, func() { _ = start(func() error { panic(broken) }) })
		r.mustBeEmpty()
		must.ErrorIs(t, start(func() error { cancel(); return broken }), broken)
		r.mustBeEmpty()
	})
}

func TestFailedPrepareLeavesNothing(t *testing.T) {
	onEachHost(t, func(t *testing.T, r *rig) {
		for _, name := range []string{r.ID(), "task-a", "supervisors"} {
			restore := r.cgroups.Fail(cgrouptest.OpMkdir, name, syscall.EIO)
			must.ErrorIs(t, failure(r.tryAdd("a", none, nil)), syscall.EIO)
			restore()
			r.mustBeEmpty()
		}
	})
}

func TestSweepFinishesAFailedRemoval(t *testing.T) {
	onEachHost(t, func(t *testing.T, r *rig) {
		r.add("a")
		r.add("b")
		restore := r.cgroups.Fail(cgrouptest.OpRmdir, "task-a", syscall.EIO)
		must.ErrorIs(t, r.remove("a"), syscall.EIO)
		restore()
		_, cgroups, err := r.sweep()
		must.NoError(t, err)
		must.Eq(t, []string{"task-a"}, cgroups)

		restore = r.cgroups.Fail(cgrouptest.OpRmdir, r.ID(), syscall.EIO)
		must.ErrorIs(t, r.remove("b"), syscall.EIO)
		restore()
		_, _, err = r.sweep()
		must.NoError(t, err)
		r.mustBeEmpty()
	})
}

// A lost record is what a crash leaves, in a start or in a removal.
func TestAnyOrderOfCalls(t *testing.T) {
	var rigs []*rig
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		rigs = append(rigs, newRig(t, mode), newRig(t, mode, cgrouptest.Without("cpuset")))
	}
	rapid.Check(t, func(rt *rapid.T) {
		r := rigs[rapid.IntRange(0, len(rigs)-1).Draw(rt, "host")]
		wanted, lost := map[string]*cgroupslib.Group{}, map[string]*cgroupslib.Group{}
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 11), 4, 8).Draw(rt, "steps") {
			name := string(rune('a' + step%3))
			switch action := step / 3; {
			case action == 0 && wanted[name] == nil:
				wanted[name] = r.add(name)
				must.False(rt, occupied(lost[name]))
				delete(lost, name)
			case action == 1 && wanted[name] != nil:
				must.NoError(rt, os.Remove(r.file("tasks/"+name+"/record.json")))
				lost[name] = wanted[name]
				delete(wanted, name)
			case action == 2:
				must.NoError(rt, r.remove(name))
				must.False(rt, occupied(wanted[name]) || occupied(lost[name]))
				delete(wanted, name)
				delete(lost, name)
			case action == 3:
				tasks, _, err := r.sweep()
				must.NoError(rt, err)
				must.Eq(rt, slices.Sorted(maps.Keys(lost)), tasks)
				must.False(rt, slices.ContainsFunc(slices.Collect(maps.Values(lost)), occupied))
				clear(lost)
			}
			names, err := r.Names()
			must.NoError(rt, err)
			must.Eq(rt, slices.Sorted(maps.Keys(wanted)), names)
			for _, g := range wanted {
				must.True(rt, occupied(g))
			}
		}
		for name := range wanted {
			must.NoError(rt, r.remove(name))
		}
		_, _, err := r.sweep()
		must.NoError(rt, err)
		r.mustBeEmpty()
	})
}

func TestReservation(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	sharing := r.add("sharing")
	effective := func(g *cgroupslib.Group) string {
		set, err := cpuset.Effective(g)
		must.NoError(t, err)
		return set.String()
	}
	g, err := r.tryAdd("a", none, cpus("2-3"))
	must.NoError(t, err)
	must.Eq(t, "2-3 0-1,4-7", effective(g)+" "+effective(sharing))
	must.ErrorIs(t, failure(r.tryAdd("b", none, cpus("3"))), cpuset.ErrReserved)
	must.NoError(t, r.remove("a"))
	must.Eq(t, "0-7", effective(sharing))
}

func TestNothingIsDroppedSilently(t *testing.T) {
	for hasCgroups, option := range map[bool]cgrouptest.Option{true: cgrouptest.Without("cpuset", "pids"), false: cgrouptest.Unprivileged()} {
		r := newRig(t, cgroupslib.V2, option)
		r.update(func(tx *tx) error {
			parent, err := tx.Parent(r.ctx)
			must.Eq(t, hasCgroups, parent.Group != nil)
			must.Nil(t, parent.Partition)
			must.ErrorIs(t, parent.Unavailable, cgroupslib.ErrUnavailable)
			return err
		})
		must.ErrorIs(t, failure(r.tryAdd("a", cgroupslib.Limits{PidsMax: cgroupslib.Max(9)}, nil)), cgroupslib.ErrUnavailable)
		must.ErrorIs(t, failure(r.tryAdd("a", none, cpus("1"))), cgroupslib.ErrUnavailable)
		r.mustBeEmpty()
		g, err := r.tryAdd("a", none, nil)
		must.NoError(t, err)
		must.Eq(t, hasCgroups, g != nil)
	}
}

func TestParentIsWhereItWasRecordedInThisBoot(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	must.NoError(t, failure(r.root().Create(r.ctx, "unit", none)))
	self, err := r.config.Procs.Find(os.Getpid())
	must.NoError(t, err)
	for boot, parent := range map[string]string{self.BootID: "/unit/" + r.ID(), "earlier": "/" + r.ID()} {
		text := `{"boot_id":"` + boot + `","location":{"v2":"/unit/` + r.ID() + `"},"ready":true}`
		must.NoError(t, os.WriteFile(r.file("parent.json"), []byte(text), 0o600))
		must.StrHasPrefix(t, parent+"/", r.add("a").String())
		must.NoError(t, r.remove("a"))
	}
}

func TestDamagedRecords(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	g := r.add("a")
	must.NoError(t, os.WriteFile(r.file("tasks/a/record.json"), []byte("{"), 0o600))
	must.ErrorContains(t, failure(r.Load("a")), "record.json")
	must.NoError(t, os.WriteFile(r.file("parent.json"), []byte("{"), 0o600))
	must.ErrorIs(t, r.remove("a"), durable.ErrBadParent)
	must.ErrorIs(t, failure(r.tryAdd("b", none, nil)), durable.ErrBadParent)

	must.NoError(t, os.Remove(r.file("parent.json")))
	r.update(func(tx *tx) error { return failure(tx.Parent(r.ctx)) })
	_, _, err := r.sweep()
	must.NoError(t, err)
	must.True(t, occupied(g))
	must.NoError(t, r.remove("a"))
	r.mustBeEmpty()
}

func TestAFailureToFindTheParentAgainKillsNothing(t *testing.T) {
	onEachHost(t, func(t *testing.T, r *rig) {
		g := r.add("a")
		must.NoError(t, os.Remove(r.file("parent.json")))
		ended, cancel := context.WithCancel(r.ctx)
		cancel()
		must.ErrorIs(t, r.Update(r.ctx, func(tx *tx) error { return failure(tx.Parent(ended)) }), context.Canceled)
		must.True(t, occupied(g))

		r.update(func(tx *tx) error { return failure(tx.Parent(r.ctx)) })
		must.True(t, occupied(g))
		must.NoError(t, r.remove("a"))
		r.mustBeEmpty()
	})
}

func TestSeveralTasksArePreparedBeforeAnyStarts(t *testing.T) {
	onEachHost(t, func(t *testing.T, r *rig) {
		r.update(func(tx *tx) error {
			first, err := tx.Prepare(r.ctx, "a", none, nil)
			must.NoError(t, err)
			must.NoError(t, failure(tx.Prepare(r.ctx, "b", none, nil)))
			return failure(first.SupervisorCgroup.Procs())
		})
	})
}

func TestUpdatesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cgroupslib.V2)
		r.add("a")
		var wg sync.WaitGroup
		failures := make([]error, 8)
		for i := range failures {
			wg.Go(func() {
				failures[i] = r.Update(r.ctx, func(tx *tx) error {
					was, err := r.Load("a")
					time.Sleep(time.Second)
					return errors.Join(err, tx.Save("a", record{was.N + 1}))
				})
			})
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(r.ctx, time.Millisecond)
		defer cancel()
		must.ErrorIs(t, r.Update(ctx, func(*tx) error { return nil }), context.DeadlineExceeded)
		wg.Wait()
		got, err := r.Load("a")
		must.NoError(t, errors.Join(append(failures, err)...))
		must.Eq(t, len(failures), got.N)
	})
}

func TestOthersDirectoriesAreRefused(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	open := func(dir string) error {
		return failure(durable.Open[record](durable.Config{Dir: dir, Cgroups: r.config.Cgroups}))
	}
	must.NoError(t, open(r.config.Dir))
	must.ErrorIs(t, open(filepath.Dir(r.config.Dir)), fs.ErrExist)
	must.NoError(t, os.Rename(r.config.Dir, r.config.Dir+"2"))
	must.ErrorIs(t, open(r.config.Dir+"2"), fs.ErrExist)
}

func TestBadInput(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	var noContext context.Context
	var noStore *durable.Store[record]
	var stale *tx
	failures := []error{
		failure(durable.Open[record](durable.Config{Dir: r.config.Dir})), failure(durable.Open[record](durable.Config{Cgroups: r.config.Cgroups})),
		r.Update(r.ctx, nil), r.Update(noContext, func(*tx) error { return nil }), failure(noStore.Names()), failure(noStore.Load("a")),
		new(durable.Store[record]).Update(r.ctx, func(*tx) error { return nil }), stale.Save("a", record{}),
	}
	r.update(func(tx *tx) error {
		stale = tx
		for _, name := range []string{"", "..", "a/b", "-a", "ä", strings.Repeat("a", 65)} {
			failures = append(failures, failure(r.Dir(name)), failure(r.Load(name)), failure(r.Recover(r.ctx, name)),
				failure(tx.Prepare(r.ctx, name, none, nil)), tx.Save(name, record{}), tx.Remove(r.ctx, name))
		}
		failures = append(failures, failure(tx.Prepare(r.ctx, "a", cgroupslib.Limits{CPUQuota: -time.Hour}, nil)),
			failure(tx.Prepare(noContext, "a", none, nil)), tx.Remove(noContext, "a"))
		must.ErrorIs(t, tx.Save("a", record{}), durable.ErrNoTask)
		return nil
	})
	failures = append(failures, failure(stale.Parent(r.ctx)), stale.Remove(r.ctx, "a"))
	for i, err := range failures {
		must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint("call ", i))
	}
	must.SliceEmpty(t, r.cgroups.Writes())
	r.mustBeEmpty()
}
