package cpuset_test

import (
	"context"
	"io/fs"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/testing/testenv"
)

func (r *rig) mirror(ctx context.Context, from, to *cgroupslib.Group) <-chan error {
	r.Helper()
	borrowed, err := r.host.OpenAt(to.Location())
	must.NoError(r, err)
	done, err := cpuset.Mirror(ctx, from, borrowed)
	must.NoError(r, err)
	return done
}

func (r *rig) awaitCPUs(g *cgroupslib.Group, want cpuset.Set) {
	r.Helper()
	testenv.Eventually(r, "CPUs "+want.String(), func() bool { return r.cpus(g) == want })
}

func TestMirror(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		web, container := r.open().share("web"), r.create(r.parent, "container")
		r.reserve("db", r.last)
		ctx, cancel := context.WithCancel(r.ctx)
		done := r.mirror(ctx, web, container)
		same(r, r.others, r.cpus(container))
		r.release("db")
		r.awaitCPUs(container, r.all)
		r.setCPUs(container, r.last)
		r.awaitCPUs(container, r.all)
		cancel()
		must.ErrorIs(r, <-done, context.Canceled)
		must.NoError(r, <-done)

		done = r.mirror(r.ctx, web, container)
		r.release("web")
		must.NoError(r, <-done)
		db := r.reserve("db", r.last)
		done = r.mirror(r.ctx, db, container)
		same(r, r.last, r.cpus(container))
		must.NoError(r, container.Remove(r.ctx))
		must.NoError(r, <-done)
		_, err := cpuset.Mirror(r.ctx, db, container)
		must.ErrorIs(r, err, cgroupslib.ErrGone)
	})
}

func TestMirrorRefusals(t *testing.T) {
	onAllHosts(t, func(r *rig) {
		db, web := r.open().reserve("db", r.last), r.share("web")
		narrow := r.create(r.parent, "narrow")
		r.setCPUs(narrow, r.others)
		inner := r.create(narrow, "inner")
		before := r.tree()
		refusals := map[*cgroupslib.Group]error{inner: cpuset.ErrNotAllowed, db: fs.ErrInvalid, r.parent: fs.ErrInvalid}
		if !r.v2() {
			refusals[web] = fs.ErrInvalid
		}
		for to, want := range refusals {
			_, err := cpuset.Mirror(r.ctx, db, to)
			must.ErrorIs(r, err, want)
		}
		must.Eq(r, before, r.tree())
	})
}

// The clock is fake here, so what happens before it moves was not polled for.
func TestMirrorWakesAtOnceAndWritesOnlyOnADifference(t *testing.T) {
	for _, mode := range fakeModes {
		synctest.Test(t, func(t *testing.T) {
			r := fakeRig(t, mode).open()
			web, container := r.share("web"), r.create(r.parent, "container")
			done := r.mirror(r.ctx, web, container)
			r.reserve("db", r.last)
			synctest.Wait()
			same(t, r.others, r.cpus(container))

			writes := len(r.fake.Writes())
			time.Sleep(10 * time.Second)
			must.Len(t, writes, r.fake.Writes())

			r.fake.Fail(cgrouptest.OpRead, "cpuset.cpus", syscall.EIO)
			must.ErrorIs(t, <-done, syscall.EIO)
		})
	}
}
