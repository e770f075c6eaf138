package cpuset_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

var (
	noLimits  cgroupslib.Limits
	fakeModes = []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2}
)

// A rig is a parent with at least two CPUs, on a real or a fake host.
type rig struct {
	testing.TB
	ctx    context.Context
	host   *cgroupslib.Host
	fake   *cgrouptest.Fake // nil on a real host
	parent *cgroupslib.Group
	p      *cpuset.Partition // nil until open

	all, last, others cpuset.Set // the parent's CPUs, its highest, and the rest
}

func newRig(t testing.TB, host *cgroupslib.Host, parent *cgroupslib.Group) *rig {
	r := &rig{TB: t, ctx: testenv.Context(t), host: host, parent: parent}
	r.all = r.cpus(parent)
	if r.all.Len() < 2 {
		t.Skip("needs two CPUs")
	}
	r.last = of(t, slices.Max(slices.Collect(r.all.All())))
	r.others = r.all.Difference(r.last)
	return r
}

func realRig(t testing.TB) *rig {
	host := testcg.Host(t)
	return newRig(t, host, testcg.ParentOn(t, host, "cpuset", "pids"))
}

func fakeRig(t testing.TB, mode cgroupslib.Mode) *rig {
	fake := cgrouptest.New(t, mode)
	parent, err := fake.Host().Claim(t.Context(), "parent")
	must.NoError(t, err)
	r := newRig(t, fake.Host(), parent)
	r.fake = fake
	return r
}

func onFakes(t *testing.T, f func(*rig)) {
	for _, mode := range fakeModes {
		t.Run(fmt.Sprint("fake-", mode), func(t *testing.T) { f(fakeRig(t, mode)) })
	}
}

func onAllHosts(t *testing.T, f func(*rig)) {
	onFakes(t, f)
	t.Run("real", func(t *testing.T) { f(realRig(t)) })
}

func (r *rig) v2() bool { return r.host.Mode() == cgroupslib.V2 }

func (r *rig) open(opts ...cpuset.Option) *rig {
	r.Helper()
	var err error
	r.p, err = cpuset.OpenPartition(r.ctx, r.parent, opts...)
	must.NoError(r, err)
	return r
}

func (r *rig) share(name string) *cgroupslib.Group {
	r.Helper()
	g, err := r.p.Share(r.ctx, name, noLimits)
	must.NoError(r, err)
	return g
}

func (r *rig) reserve(name string, cpus cpuset.Set) *cgroupslib.Group {
	r.Helper()
	g, err := r.p.Reserve(r.ctx, name, cpus, noLimits)
	must.NoError(r, err)
	return g
}

func (r *rig) release(name string) {
	r.Helper()
	must.NoError(r, r.p.Release(r.ctx, name))
}

func (r *rig) create(in *cgroupslib.Group, name string) *cgroupslib.Group {
	r.Helper()
	g, err := in.Create(r.ctx, name, noLimits)
	must.NoError(r, err)
	return g
}

func (r *rig) status() cpuset.Status {
	r.Helper()
	status, err := r.p.Status(r.ctx)
	must.NoError(r, err)
	return status
}

// division prints the status of a partition that has no exclusive reservation.
func (r *rig) division() string {
	r.Helper()
	s := r.status()
	same(r, cpuset.Set{}, s.Exclusive)
	must.MapEmpty(r, s.Invalid)
	return fmt.Sprintf("{%s %s %v %v}", s.Shared, s.System, s.Reserved, s.Sharing)
}

func (r *rig) cpus(g *cgroupslib.Group) cpuset.Set {
	r.Helper()
	cpus, err := cpuset.Effective(g)
	must.NoError(r, err)
	return cpus
}

// inCpuset goes behind the package's back.
func (r *rig) inCpuset(g *cgroupslib.Group, f func(*cgfs.Handle) error) {
	r.Helper()
	n, err := (*cgfs.Group)(g).Node(cgfs.Cpuset)
	must.NoError(r, err)
	must.NoError(r, n.Do(f))
}

func (r *rig) setCPUs(g *cgroupslib.Group, cpus cpuset.Set) {
	r.Helper()
	r.inCpuset(g, func(h *cgfs.Handle) error { return h.Write("cpuset.cpus", cpus.String()) })
}

// tree lists every cgroup beneath the parent, with its CPUs where it has any.
func (r *rig) tree() (lines []string) {
	r.Helper()
	for _, n := range (*cgfs.Group)(r.parent).Nodes() {
		must.NoError(r, n.Do(func(top *cgfs.Handle) error {
			return top.Walk(func(h *cgfs.Handle) error {
				cpus, _ := h.Read("cpuset.cpus")
				exclusive, _ := h.Read("cpuset.cpus.exclusive")
				lines = append(lines, h.Dir()+" "+cpus+" "+exclusive)
				return nil
			})
		}))
	}
	slices.Sort(lines)
	return lines
}

func TestShareReserveRelease(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		empty := r.open().tree()
		limits := cgroupslib.Limits{PidsMax: cgroupslib.Max(50)}
		sharing, err := r.p.Share(r.ctx, "web", limits)
		must.NoError(r, err)
		same(r, r.all, r.cpus(sharing))
		reserving, err := r.p.Reserve(r.ctx, "db", r.last, limits)
		must.NoError(r, err)
		same(r, r.last, r.cpus(reserving))
		same(r, r.others, r.cpus(sharing))

		r.open()
		must.Eq(r, fmt.Sprintf("{%s  map[db:%s] [web]}", r.others, r.last), r.division())
		for name, g := range map[string]*cgroupslib.Group{"web": sharing, "db": reserving} {
			found, err := r.p.Group(name)
			must.NoError(r, err)
			must.Eq(r, (*cgfs.Group)(g).Ref(), (*cgfs.Group)(found).Ref())
			got, err := found.Limits()
			must.NoError(r, err)
			must.True(r, got.PidsMax == limits.PidsMax)
		}

		r.release("db")
		same(r, r.all, r.cpus(sharing))
		r.release("web")
		r.release("web")
		_, err = r.p.Group("web")
		must.ErrorIs(r, err, fs.ErrNotExist)
		_, err = cpuset.Effective(sharing)
		must.ErrorIs(r, err, cgroupslib.ErrGone)
		must.Eq(r, empty, r.tree())

		must.NoError(r, r.parent.Remove(r.ctx))
		r.release("db")
		_, err = r.p.Share(r.ctx, "web", noLimits)
		must.ErrorIs(r, err, cgroupslib.ErrGone)
	})
}

func TestRefusalsChangeNothing(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		r.open().share("web")
		r.reserve("db", r.last)
		before := r.tree()
		for _, c := range []struct {
			name string
			cpus cpuset.Set
			want error
		}{
			{"x", r.last, cpuset.ErrReserved},
			{"x", r.all, cpuset.ErrReserved},
			{"x", r.others, cpuset.ErrLastShared},
			{"x", set("9000"), cpuset.ErrNotAllowed},
			{"x", cpuset.Set{}, fs.ErrInvalid},
			{"db", r.last, fs.ErrExist},
			{"web", r.last, fs.ErrExist},
			{"", r.last, fs.ErrInvalid},
			{"../x", r.last, fs.ErrInvalid},
			{"corral-share", r.last, fs.ErrInvalid},
		} {
			g, err := r.p.Reserve(r.ctx, c.name, c.cpus, noLimits)
			must.ErrorIs(r, err, c.want)
			must.Nil(r, g)
			if c.name != "x" {
				_, err = r.p.Share(r.ctx, c.name, noLimits)
				must.ErrorIs(r, err, c.want)
			}
		}
		_, err := r.p.Reserve(r.ctx, "x", r.all, noLimits)
		held, ok := errors.AsType[*cpuset.ReservedError](err)
		must.True(r, ok && *held == cpuset.ReservedError{Holder: "db", CPUs: r.last})
		must.ErrorContains(r, err, `"db"`)

		_, _, err = r.p.ReserveFunc(r.ctx, "x", nil, noLimits)
		must.ErrorIs(r, err, fs.ErrInvalid)
		_, err = r.p.Share(r.ctx, "x", cgroupslib.Limits{PidsMax: cgroupslib.Max(-5)})
		must.ErrorIs(r, err, fs.ErrInvalid)
		must.ErrorIs(r, r.p.Release(r.ctx, ".."), fs.ErrInvalid)
		ended, cancel := context.WithCancel(r.ctx)
		cancel()
		_, err = r.p.Share(ended, "x", noLimits)
		must.ErrorIs(r, err, context.Canceled)
		must.Eq(r, before, r.tree())
	})
}

func TestCPUOutsideTheParentIsRefused(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		r.setCPUs(r.parent, r.others)
		same(r, r.others, r.cpus(r.open().share("web")))
		_, err := r.p.Reserve(r.ctx, "db", r.last, noLimits)
		must.ErrorIs(r, err, cpuset.ErrNotAllowed)
		r.reconcile(nil)
		same(r, r.others, r.cpus(r.parent))
	})
}

func TestSystemCPUs(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		bare := r.tree()
		_, err := cpuset.OpenPartition(r.ctx, r.parent, cpuset.WithSystem(r.all))
		must.ErrorIs(r, err, cpuset.ErrLastShared)
		must.Eq(r, bare, r.tree())

		web := r.open(cpuset.WithSystem(r.last)).share("web")
		same(r, r.last, r.open().status().System)
		same(r, r.others, r.cpus(web))
		_, err = r.p.Reserve(r.ctx, "db", r.last, noLimits)
		must.ErrorIs(r, err, cpuset.ErrNotAllowed)

		r.open(cpuset.WithSystem(cpuset.Set{}))
		same(r, r.all, r.cpus(web))
		r.reserve("db", r.last)
		for cpus, want := range map[cpuset.Set]error{r.last: cpuset.ErrReserved, r.others: cpuset.ErrLastShared} {
			_, err = cpuset.OpenPartition(r.ctx, r.parent, cpuset.WithSystem(cpus))
			must.ErrorIs(r, err, want)
		}
		same(r, cpuset.Set{}, r.status().System)
	})
}

func TestLayouts(t *testing.T) {
	check := func(opt, other cpuset.Option, v1, v2 []string) func(*rig) {
		return func(r *rig) {
			web, db := r.open(opt).share("a.web"), r.reserve("a.db", r.last)
			want := v1
			if r.v2() {
				want = v2
				r.inCpuset(web, func(h *cgfs.Handle) error {
					own, err := h.Read("cpuset.cpus")
					must.Eq(r, "", own)
					return err
				})
			}
			must.Eq(r, r.parent.Dir("cpuset")+want[0], web.Dir("cpuset"))
			must.Eq(r, r.parent.Dir("cpuset")+want[1], db.Dir("cpuset"))
			must.Eq(r, r.parent.Dir("pids")+want[2], db.Dir("pids"))
			must.Eq(r, fmt.Sprintf("{%s  map[a.db:%s] [a.web]}", r.others, r.last), r.division())
			_, err := cpuset.OpenPartition(r.ctx, r.parent, other)
			must.ErrorIs(r, err, fs.ErrInvalid)
			must.Eq(r, []string{"a.db"}, r.reconcile([]string{"a.web"}, cgroupslib.WithGrace(0)).Removed)
		}
	}
	t.Run("default", func(t *testing.T) {
		onAllHosts(t, check(nil, cpuset.WithNomadLayout(),
			[]string{"/corral-share", "/corral-reserve/a.db", "/a.db"},
			[]string{"/corral-share/a.web", "/corral-reserve/a.db", "/corral-reserve/a.db"}))
	})
	t.Run("nomad", func(t *testing.T) {
		onAllHosts(t, check(cpuset.WithNomadLayout(), nil,
			[]string{"/share", "/reserve/a.db", "/a.db"},
			[]string{"/share.slice/a.web.scope", "/reserve.slice/a.db.scope", "/reserve.slice/a.db.scope"}))
	})
}

func TestBorrowedParent(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		borrowed, err := r.host.OpenAt(r.parent.Location())
		must.NoError(r, err)
		// Someone else's pool, and on v1 someone else's task.
		theirs := r.create(r.parent, map[bool]string{false: "reserve", true: "reserve.slice"}[r.v2()])
		r.create(theirs, "task")
		if !r.v2() {
			r.create((*cgroupslib.Group)((*cgfs.Group)(r.parent).Without(cgfs.Cpuset)), "stranger")
		}
		_, err = cpuset.OpenPartition(r.ctx, borrowed, cpuset.WithNomadLayout())
		must.ErrorIs(r, err, cgroupslib.ErrBorrowed)

		r.parent = borrowed
		before := r.open().tree()
		r.share("web")
		r.reserve("db", r.last)
		r.release("stranger")
		must.Eq(r, []string{"db", "web"}, r.reconcile(nil, cgroupslib.WithGrace(0)).Removed)
		must.Eq(r, before, r.tree())
	})
}

func TestCPUsOfARemovedGroupReturn(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		web := r.open().share("web")
		must.NoError(r, r.reserve("db", r.last).Remove(r.ctx))
		r.release("db")
		same(r, r.all, r.cpus(web))
		must.NoError(r, r.share("other").Remove(r.ctx))
		same(r, r.all, r.cpus(web))
	})
}

func pickFirst(free cpuset.Set) (cpuset.Set, error) {
	for cpu := range free.All() {
		return cpuset.Of(cpu)
	}
	return cpuset.Set{}, cpuset.ErrTooFew
}

func TestGoroutinesNeverDoubleBook(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		got, errs := make([]cpuset.Set, r.all.Len()+4), make([]error, r.all.Len()+4)
		var wg sync.WaitGroup
		for i := range got {
			wg.Go(func() {
				var p *cpuset.Partition
				if p, errs[i] = cpuset.OpenPartition(r.ctx, r.parent); errs[i] == nil {
					_, got[i], errs[i] = p.ReserveFunc(r.ctx, fmt.Sprint("t", i), pickFirst, noLimits)
				}
			})
		}
		wg.Wait()
		var taken cpuset.Set
		for i, cpus := range got {
			must.NoError(r, ignoring(errs[i], cpuset.ErrLastShared))
			must.False(r, taken.Overlaps(cpus))
			taken = taken.Union(cpus)
		}
		same(r, r.others, taken)
	})
}

func ignoring(err, kind error) error {
	if errors.Is(err, kind) {
		return nil
	}
	return err
}

func TestOneNameGoesToOneTask(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		r.open()
		for range 10 {
			shared := make(chan error)
			go func() {
				_, err := r.p.Share(r.ctx, "task", noLimits)
				shared <- err
			}()
			_, reserveErr := r.p.Reserve(r.ctx, "task", r.last, noLimits)
			shareErr := <-shared
			must.True(r, (shareErr == nil) != (reserveErr == nil))
			must.ErrorIs(r, errors.Join(shareErr, reserveErr), fs.ErrExist)
			r.release("task")
		}
	})
}

func TestUnavailable(t *testing.T) {
	check := func(g *cgroupslib.Group) {
		t.Helper()
		_, err := cpuset.OpenPartition(t.Context(), g)
		must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
		_, err = cpuset.Mirror(t.Context(), g, g)
		must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
	}
	check(nil)
	check(&cgroupslib.Group{})
	for _, mode := range fakeModes {
		self, err := cgrouptest.New(t, mode, cgrouptest.Unprivileged()).Host().Self()
		must.NoError(t, err)
		check(self)
		parent, err := cgrouptest.New(t, mode, cgrouptest.Without("cpuset")).Host().Claim(t.Context(), "parent")
		must.NoError(t, err)
		check(parent)
	}
	for _, p := range []*cpuset.Partition{nil, {}} {
		_, shareErr := p.Share(t.Context(), "x", noLimits)
		_, reserveErr := p.Reserve(t.Context(), "x", set("0"), noLimits)
		_, groupErr := p.Group("x")
		_, statusErr := p.Status(t.Context())
		_, reconcileErr := p.Reconcile(t.Context(), nil)
		for _, err := range []error{shareErr, reserveErr, groupErr, statusErr, reconcileErr, p.Release(t.Context(), "x")} {
			must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
		}
	}
}
