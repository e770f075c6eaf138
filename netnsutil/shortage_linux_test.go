package netnsutil_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/internal/nettest"
)

// A scene has a wanted namespace, an unwanted one that is in use, and a rival's.
// No shortage may cost them their names or links.
type scene struct {
	t     *testing.T
	ctx   context.Context
	store *netnsutil.Store
	dir   string
	links map[string]string
}

var bystanders = list("busy", "rivals", "wanted")

// newScene keeps both the names and the records in top, if that is not empty.
func newScene(t *testing.T, top string) *scene {
	k := newKernel(t)
	if top != "" {
		k.dir = top + "/netns"
	}
	s := &scene{t: t, ctx: testenv.Context(t), store: k.Store("driver"), dir: k.dir, links: map[string]string{}}
	s.add("wanted", "busy")
	s.links["rivals"] = plug(t, create(t, k.Store("rival"), "rivals"))
	task := resident(t, k.path("busy"))
	t.Cleanup(func() {
		must.True(t, alive(task))
		for _, name := range bystanders {
			must.True(t, hasLink(s.links[name]))
		}
		must.NoError(t, k.Store("rival").Delete(s.ctx, "rivals"))
		reconcile(t, s.store, nil)
		k.mustBeEmpty()
		noThreadAstray(t)
	})
	return s
}

func (s *scene) add(names ...string) {
	for _, name := range names {
		s.links[name] = plug(s.t, hold(s.t, create(s.t, s.store, name)))
	}
}

// has checks the names, the records and the links beside those of the bystanders.
func (s *scene) has(names ...string) {
	s.t.Helper()
	names = slices.Sorted(slices.Values(append(names, bystanders...)))
	must.Eq(s.t, names, listDir(s.t, s.dir))
	must.Eq(s.t, names, listDir(s.t, s.dir+".owners"))
	for name, link := range s.links {
		must.Eq(s.t, slices.Contains(names, name), hasLink(link), must.Sprint(name))
	}
}

var callsUnderShortage = map[string]func(*scene, shortage.Under){
	"Create": func(s *scene, under shortage.Under) {
		create := func(ctx context.Context) error { _, err := s.store.Create(ctx, "new"); return err }
		if under(create) != nil {
			s.has()
			must.NoError(s.t, create(s.ctx))
		}
		s.has("new")
	},
	"Ensure": func(s *scene, under shortage.Under) {
		ensure := func(ctx context.Context) error {
			_, created, err := s.store.Ensure(ctx, "wanted")
			must.False(s.t, created)
			return err
		}
		if under(ensure) != nil {
			must.NoError(s.t, ensure(s.ctx))
		}
		s.has()
	},
	"Delete": func(s *scene, under shortage.Under) {
		s.add("old")
		remove := func(ctx context.Context) error { return s.store.Delete(ctx, "old") }
		if under(remove) != nil {
			must.NoError(s.t, remove(s.ctx))
		}
		s.has()
	},
	"Reconcile": func(s *scene, under shortage.Under) {
		s.add("old1", "old2", "old3")
		pass := func(ctx context.Context) error {
			r, err := s.store.Reconcile(ctx, want("wanted"), netnsutil.WithGrace(0))
			must.SliceEmpty(s.t, r.Missing)
			must.SliceNotContains(s.t, r.InUse, "old1")
			return err
		}
		if under(pass) != nil {
			must.NoError(s.t, pass(s.ctx))
		}
		s.has()
	},
	"List": func(s *scene, under shortage.Under) {
		var infos []netnsutil.Info
		err := under(func(ctx context.Context) (err error) { infos, err = s.store.List(ctx); return err })
		must.Eq(s.t, err == nil, len(infos) == len(bystanders))
		for _, info := range infos {
			must.NotEq(s.t, "", info.Owner)
		}
	},
}

func TestShortages(t *testing.T) {
	nettest.NeedKernel(t)
	if testenv.InGuest() {
		t.Skip("the sweeps are the same on every kernel")
	}
	for name, call := range callsUnderShortage {
		t.Run(name, func(t *testing.T) {
			round := func(t *testing.T, under shortage.Under) { call(newScene(t, ""), under) }
			onDisk := func(t *testing.T, dir string, under shortage.Under) { call(newScene(t, dir), under) }
			nettest.SweepDescriptors(t, 9, round)
			shortage.FullDisk(t, onDisk)
			shortage.ReadOnlyDisk(t, onDisk)
			shortage.Pids(t, round)
		})
	}
}

// Each of these calls enters a namespace. If that used a thread up, the runtime would
// soon need a new one, and crash.
func TestStoreNeedsNoNewThreads(t *testing.T) {
	nettest.RealRoot(t)
	shortage.Pids(t, func(t *testing.T, under shortage.Under) {
		s, ctx := newKernel(t).Store("driver"), testenv.Context(t)
		must.NoError(t, under(func(context.Context) (err error) {
			for i := 0; i < 20 && err == nil; i++ {
				_, create := s.Create(ctx, "a")
				_, list := s.List(ctx)
				err = errors.Join(create, list, s.Delete(ctx, "a"))
			}
			return err
		}))

		// So it would if a pass waited for all these links at once.
		for i := range 30 {
			plug(t, create(t, s, strconv.Itoa(i)))
		}
		must.NoError(t, under(func(context.Context) error {
			_, err := s.Reconcile(ctx, want(), netnsutil.WithGrace(0))
			return err
		}))
	})
}
