package netnscni_test

import (
	"context"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil/internal/nettest"
)

// Each call has a live attachment beside it, which must keep its lease.
var callsUnderShortage = map[string]func(r *rig, path string, under shortage.Under){
	"Add": func(r *rig, path string, under shortage.Under) {
		c := list(r.leaser())
		if err := under(func(ctx context.Context) error { return failure(r.Add(ctx, path, c)) }); err != nil {
			// A plugin that cannot fork for ADD cannot for DEL either.
			if strings.Contains(err.Error(), "fork") && strings.Contains(err.Error(), "left to Delete or Reconcile") {
				must.NoError(r.t, failure(r.Reconcile(r.ctx)))
			}
			must.Len(r.t, 1, r.leases())
			must.Len(r.t, 1, r.glob("cni/*"))
			r.add(path, c)
		}
		must.Len(r.t, 2, r.leases())
		must.NoError(r.t, r.Check(r.ctx, path))
	},
	"Delete": func(r *rig, path string, under shortage.Under) {
		r.add(path, list(r.leaser()))
		if under(func(ctx context.Context) error { return r.Delete(ctx, path) }) != nil {
			must.NoError(r.t, r.Delete(r.ctx, path))
		}
		must.Len(r.t, 1, r.leases())
	},
	"Reconcile": func(r *rig, path string, under shortage.Under) {
		r.add(path, list(r.leaser()))
		r.unmount(path)
		if under(func(ctx context.Context) error { return failure(r.Reconcile(ctx)) }) != nil {
			must.NoError(r.t, failure(r.Reconcile(r.ctx)))
		}
		must.Len(r.t, 1, r.leases())
	},
}

func TestShortages(t *testing.T) {
	nettest.NeedKernel(t)
	if testenv.InGuest() {
		t.Skip("the sweeps are the same on every kernel, and start too many programs for an emulated one")
	}
	for name, call := range callsUnderShortage {
		t.Run(name, func(t *testing.T) {
			onDisk := func(t *testing.T, dir string, under shortage.Under) {
				r := newRigIn(t, dir)
				live := r.create("live")
				r.add(live, list(r.leaser()))
				call(r, r.create("a"), under)
				must.NoError(t, r.Check(r.ctx, live))
			}
			round := func(t *testing.T, under shortage.Under) { onDisk(t, t.TempDir(), under) }
			nettest.SweepDescriptors(t, 12, round)
			shortage.FullDisk(t, onDisk)
			shortage.ReadOnlyDisk(t, onDisk)
			shortage.Pids(t, round)
		})
	}
}
