package nomad_test

import (
	"context"
	"io/fs"
	"path"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/nomad"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

type v1 = map[string]string

func TestOverridesAsPeopleTypeThem(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		task := nomad.Task{AllocID: "a1", Name: "web", Parent: layOut(t, k)}
		nomads, err := nomad.Open(k.Host, task)
		must.NoError(t, err)
		custom := k.Create("custom", cgroupslib.Limits{})
		at := custom.String()

		for _, none := range []nomad.Overrides{{}, {V2: " "}, {V1: v1{}}, {V1: v1{"cpu": "", "nonsense": "\n"}}} {
			g, shared, err := nomad.OpenWith(k.Host, task, none)
			must.NoError(t, err)
			must.False(t, shared)
			must.Eq(t, nomads.Location(), g.Location())
		}

		for _, p := range []string{at, at[1:], at + "/", "." + at, " " + at + "\n", custom.Dir("cpu"), custom.Dir("cpu") + "//"} {
			typed := []nomad.Overrides{{V2: p}, {V2: p, V1: v1{"cpu": ""}}}
			if !k.V2 {
				typed = []nomad.Overrides{{V1: v1{"cpu": p}}, {V1: v1{" CPU ": p, "cpu": at, "memory": ""}}}
			}
			for _, o := range typed {
				g, shared, err := nomad.OpenWith(k.Host, task, o)
				must.NoError(t, err, must.Sprint(o))
				must.True(t, shared)
				must.Eq(t, custom.Dir("cpu"), g.Dir("cpu"))
				must.Eq(t, !k.V2, nomads.Dir("memory") == g.Dir("memory"))
			}
		}

		wrongVersion := map[bool]nomad.Overrides{true: {V1: v1{"cpu": at}}, false: {V2: at}}[k.V2]
		for _, bad := range []nomad.Overrides{
			wrongVersion, {V2: at, V1: v1{"cpu": at}}, {V1: v1{"": at}}, {V1: v1{"cpu,rdma": at}}, {V1: v1{"name=none": at}},
			{V1: v1{"cpu": "../x"}}, {V1: v1{"cpu": at, "cpu,cpuacct": "/"}},
		} {
			_, _, err := nomad.OpenWith(k.Host, task, bad)
			must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint(bad))
		}
		_, _, err = nomad.OpenWith(k.Host, task, map[bool]nomad.Overrides{true: {V2: at + "x"}, false: {V1: v1{"cpu": at + "x"}}}[k.V2])
		must.ErrorIs(t, err, fs.ErrNotExist)
		if k.V2 {
			return
		}

		// These work whether or not the two are mounted together, and Nomad made a cgroup.
		for _, task := range []nomad.Task{task, {}, {AllocID: "a9", Name: "web", Parent: task.Parent}} {
			for _, key := range []string{"cpu,cpuacct", "cpuacct,cpu", "cpu, cpuacct"} {
				g, _, err := nomad.OpenWith(k.Host, task, nomad.Overrides{V1: v1{key: at}})
				must.NoError(t, err)
				must.Eq(t, [2]string{"custom", "custom"}, [2]string{path.Base(g.Dir("cpu")), path.Base(g.Dir("cpuacct"))})
			}
		}

		// A neighbour in the shared cpuset is not a member, though nothing else is the task's.
		k.Idle(nomads)
		g, _, err := nomad.OpenWith(k.Host, nomad.Task{AllocID: "a9", Name: "web", Parent: task.Parent}, nomad.Overrides{V1: v1{"cpu": "/"}})
		must.NoError(t, err)
		must.ErrorIs(t, g.Kill(testenv.Context(t)), cgroupslib.ErrProtected)
	}, "cpu", "memory", "cpuset")
}

func TestExtend(t *testing.T) {
	testcg.Each(t, func(t *testing.T, k *testcg.Kernel) {
		ctx, limits := testenv.Context(t), cgroupslib.Limits{PidsMax: cgroupslib.Max(5)}
		nomads, err := nomad.Open(k.Host, nomad.Task{AllocID: "a1", Name: "web", Parent: layOut(t, k)})
		must.NoError(t, err)
		parent := testcg.ParentOn(t, k.Host)
		children := func() []string {
			names, err := parent.Children()
			must.NoError(t, err)
			return names
		}
		_, err = nomads.Extend(ctx, nil, "a1.web")
		if k.V2 {
			must.NoError(t, err)
			must.NoError(t, nomads.Set(ctx, limits))
			must.NoError(t, nomads.Retract(ctx))
			return
		}
		must.ErrorIs(t, err, fs.ErrInvalid)
		_, err = nomads.Extend(ctx, nomads, "a1.web")
		must.ErrorIs(t, err, cgroupslib.ErrBorrowed)
		err = nomads.Set(ctx, limits)
		must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
		must.ErrorContains(t, err, "Group.Extend")

		var g *cgroupslib.Group
		for range 2 { // as when the task restarts
			g, err = nomads.Extend(ctx, parent, "a1.web")
			must.NoError(t, err)
			must.NoError(t, g.Set(ctx, limits))
		}
		must.Eq(t, nomads.Dir("memory"), g.Dir("memory"))
		must.ErrorIs(t, g.Remove(ctx), cgroupslib.ErrBorrowed)
		k.Idle(g)
		for _, other := range []*cgroupslib.Group{nil, nomads, parent} {
			must.NoError(t, other.Retract(ctx))
		}
		must.Eq(t, []string{"a1.web"}, children())
		for range 2 {
			must.NoError(t, g.Retract(ctx))
			must.SliceEmpty(t, children())
		}
		left, err := nomads.Procs()
		must.NoError(t, err)
		must.SliceEmpty(t, left)

		// A driver that has crashed finds them by their parent.
		_, err = nomads.Extend(ctx, parent, "a1.web")
		must.NoError(t, err)
		report, err := parent.Reconcile(ctx, func(context.Context) ([]string, error) { return nil, nil }, cgroupslib.WithGrace(0))
		must.NoError(t, err)
		must.Eq(t, []string{"a1.web"}, report.Removed)
		must.SliceEmpty(t, children())
	}, "cpu", "memory", "cpuset", "pids")
}
