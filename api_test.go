package corral_test

import (
	"context"
	"io/fs"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/backoff"
	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/cgroupslib/oci"
	"github.com/corral/corral/cgroupslib/pressure"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/oomscore"
	"github.com/corral/corral/procs"
)

func failure[T any](_ T, err error) error { return err }

func wanting(names ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return names, nil }
}

// fakeNode returns a parent with one plain child and a partition with one task.
func fakeNode(t *testing.T) (host *cgroupslib.Host, parent, child *cgroupslib.Group, p *cpuset.Partition) {
	host = cgrouptest.New(t, cgroupslib.V2).Host()
	parent, err := host.Claim(t.Context(), "parent")
	must.NoError(t, err)
	child, err = parent.Create(t.Context(), "child", cgroupslib.Limits{})
	must.NoError(t, err)
	p, err = cpuset.OpenPartition(t.Context(), parent)
	must.NoError(t, err)
	must.NoError(t, failure(p.Share(t.Context(), "task", cgroupslib.Limits{})))
	return host, parent, child, p
}

func TestNilContextIsBadInput(t *testing.T) {
	host, parent, g, p := fakeNode(t)
	var ctx context.Context
	var none cgroupslib.Limits
	errs := []error{
		backoff.Policy{}.Retry(ctx, func(context.Context) error { return nil }),
		failure(host.Claim(ctx, "other")), failure(g.Create(ctx, "other", none)), failure(parent.Reconcile(ctx, wanting())),
		g.Set(ctx, none), g.Freeze(ctx), g.Thaw(ctx), g.Kill(ctx), g.Remove(ctx),
		failure(cpuset.OpenPartition(ctx, parent)), failure(cpuset.Mirror(ctx, parent, g)),
		failure(p.Share(ctx, "other", none)), failure(p.Reserve(ctx, "other", cpuset.MustParse("1"), none)),
		p.Release(ctx, "task"), failure(p.Status(ctx)), failure(p.Reconcile(ctx, wanting())),
		failure(pressure.Watch(ctx, g, pressure.Trigger{Resource: pressure.CPU, Stall: time.Second, Window: 2 * time.Second})),
		failure(oci.Resources{}.Create(ctx, parent, "other")),
		failure(oomscore.Watch(ctx, g)), failure(oomscore.WatchHigh(ctx, g, 1<<20)),
	}
	for _, err := range g.Stream(ctx, time.Second) {
		errs = append(errs, err)
	}
	if runtime.GOOS == "linux" {
		spec := procs.Spec{Argv: []string{"sleep", "600"}}
		task, err := procs.Start(t.Context(), spec)
		must.NoError(t, err)
		main := task.Handle().Process()
		errs = append(errs, failure(procs.Start(ctx, spec)), failure(procs.Probe(ctx)), failure(procs.Attach(ctx, task.Handle())),
			failure(procs.Adopt(ctx, main, nil)), procs.KillTree(ctx, main),
			failure(procs.Recover(ctx, t.TempDir())), failure(procs.List(ctx, t.TempDir())), procs.Destroy(ctx, t.TempDir()),
			failure(task.Wait(ctx)), failure(task.Stop(ctx, nil, 0)), failure(task.Exec(ctx, procs.Command{Argv: spec.Argv})))
		must.NoError(t, failure(task.Stop(t.Context(), nil, 0)))
	}
	for i, err := range errs {
		must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint("call ", i))
	}
}

func TestReconcileRefusesWhatIsNoName(t *testing.T) {
	_, parent, child, p := fakeNode(t)
	for _, bad := range []string{"parent/child", "task\n", ""} {
		must.ErrorIs(t, failure(parent.Reconcile(t.Context(), wanting(bad), cgroupslib.WithGrace(0))), fs.ErrInvalid)
		must.ErrorIs(t, failure(p.Reconcile(t.Context(), wanting(bad), cgroupslib.WithGrace(0))), fs.ErrInvalid)
	}
	must.NoError(t, failure(child.Procs()))
	must.NoError(t, failure(p.Group("task")))
}

// These are defined over internal types, whose exported fields would become API.
func TestGroupAndHostAreOpaque(t *testing.T) {
	for _, typ := range []reflect.Type{reflect.TypeFor[cgroupslib.Group](), reflect.TypeFor[cgroupslib.Host]()} {
		for field := range typ.Fields() {
			must.False(t, field.IsExported(), must.Sprint(typ, ".", field.Name))
		}
	}
}

func TestNilDecoders(t *testing.T) {
	must.ErrorIs(t, (*cpuset.Grade)(nil).UnmarshalText(nil), fs.ErrInvalid)
	must.ErrorIs(t, (*cgroupslib.Limit)(nil).UnmarshalText(nil), fs.ErrInvalid)
	must.ErrorIs(t, (*cgroupslib.CPUWeight)(nil).UnmarshalText(nil), fs.ErrInvalid)
	must.ErrorIs(t, (*cgroupslib.Metric[uint64])(nil).UnmarshalJSON(nil), fs.ErrInvalid)
}
