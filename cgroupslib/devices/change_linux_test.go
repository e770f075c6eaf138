package devices

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

// unlisted returns a group that has had no list, in which one can be set.
func unlisted(t *testing.T) *cgroupslib.Group {
	restricted(t)
	g := testcg.Child(t, testcg.Parent(t, "devices", "freezer"), "task", cgroupslib.Limits{})
	if g.Location().V2 == "" && testcg.Read(t, g, cgfs.Devices, "devices.list") != unrestricted {
		t.Skip("every cgroup here inherits a list")
	}
	return g
}

func TestFirstListOpensNoGap(t *testing.T) {
	ctx, g := testenv.Context(t), unlisted(t)
	// The shell ends with 0 if it has /dev/null at the moment that it loses /dev/zero.
	ready := filepath.Join(t.TempDir(), "ready")
	shell := testcg.Shell(t, g, `exec 2>&-; : >"$1"; while true </dev/zero; do :; done; true </dev/null`, ready)
	testenv.Eventually(t, "the shell to loop", func() bool { return unix.Access(ready, unix.F_OK) == nil })
	rules := []Rule{null} // which is written last
	for i := range 200 {
		rules = append(rules, Rule{Block, maxMajor, i, Read})
	}
	must.NoError(t, Allow(ctx, g, rules))
	must.NoError(t, shell.Wait())
}

func TestFrozenGroupStaysFrozen(t *testing.T) {
	ctx, g := testenv.Context(t), unlisted(t)
	testcg.Shell(t, g, "exec sleep 1000")
	must.NoError(t, g.Freeze(ctx))
	must.NoError(t, Allow(ctx, g, Defaults()))
	frozen, err := g.Frozen()
	must.NoError(t, err)
	must.True(t, frozen)
}

func TestFirstListAfterAChild(t *testing.T) {
	ctx, g := testenv.Context(t), unlisted(t)
	child := testcg.Child(t, g, "child", cgroupslib.Limits{})
	if g.Location().V2 == "" {
		must.ErrorContains(t, Allow(ctx, g, Defaults()), "before the group has children")
	}
	must.NoError(t, child.Remove(ctx))
	must.NoError(t, Allow(ctx, g, Defaults()))
}

func TestRefusedFirstListChangesNothing(t *testing.T) {
	ctx, parent := testenv.Context(t), unlisted(t)
	if parent.Location().V2 != "" {
		t.Skip("needs cgroup v1")
	}
	testcg.Raw(t, parent, cgfs.Devices, func(h *cgfs.Handle) error { return h.Write(denyFile, zero.String()) })
	g := testcg.Child(t, parent, "child", cgroupslib.Limits{})
	err := Allow(ctx, g, []Rule{null, zero})
	must.ErrorIs(t, err, fs.ErrPermission)
	must.Eq(t, unrestricted, testcg.Read(t, g, cgfs.Devices, "devices.list"))
}

func TestDescendantsKeepWhatEveryListHas(t *testing.T) {
	if unlisted(t).Location().V2 != "" {
		t.Skip("needs cgroup v1")
	}
	ctx, parent := testenv.Context(t), testcg.ParentOn(t, testcg.Host(t, cgroupslib.WithControllers("devices")))
	rapid.Check(t, func(r *rapid.T) {
		create := func(in *cgroupslib.Group) *cgroupslib.Group {
			g, err := in.Create(ctx, "g", cgroupslib.Limits{})
			must.NoError(r, err)
			return g
		}
		lists := [][]Rule{someRules(r, "first"), someRules(r, "second"), someRules(r, "third")}
		g := create(parent)
		defer func() { must.NoError(r, g.Remove(ctx)) }()
		err := Allow(ctx, g, lists[0])
		if errors.Is(err, fs.ErrPermission) && !testenv.InGuest() {
			return // in a container, which itself lacks some devices
		}
		must.NoError(r, err)
		inner := create(create(g))
		must.NoError(r, Allow(ctx, g, lists[1]))
		must.NoError(r, Allow(ctx, g, lists[2]))
		got, err := parseList(testcg.Read(t, inner, cgfs.Devices, "devices.list"))
		must.NoError(r, err)
		for _, d := range []span{{Char, 1, 3}, {Char, 1, 7}, {Char, 2, 3}, {Block, 1, 3}} {
			for access := Read; access <= everything; access++ {
				denied := slices.ContainsFunc(lists, func(rules []Rule) bool { return !permits(rules, d, access) })
				must.Eq(r, !denied, got.permits(d, access), must.Sprint(d.with(access)))
			}
		}
	})
}

// Any task can take its own cgroup's lock.
func TestHeldLockDoesNotKeepADevice(t *testing.T) {
	ctx, g := testenv.Context(t), restricted(t)
	for _, n := range (*cgfs.Group)(g).Nodes() {
		h, err := n.Open()
		must.NoError(t, err)
		defer h.Close()
		must.NoError(t, h.Lock(ctx))
	}
	p := startTask(t, g)
	must.NoError(t, Allow(ctx, g, []Rule{null}))
	must.False(t, p.can(t, "/dev/zero", Read))
}
