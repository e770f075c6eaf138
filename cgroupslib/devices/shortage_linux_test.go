package devices

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestShortageInAllow(t *testing.T) {
	restricted(t)
	testcg.EachReal(t, func(t *testing.T, k *testcg.Kernel) {
		for _, name := range []string{"first", "later"} {
			t.Run(name, func(t *testing.T) {
				shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
					g := testcg.Child(t, k.Parent, testenv.Name(), cgroupslib.Limits{})
					if name == "later" {
						must.NoError(t, Allow(t.Context(), g, []Rule{null, zero}))
					}
					task := startTask(t, g)
					// It is frozen only if it is in the freezer's cgroup too.
					pids, err := g.Procs()
					must.NoError(t, err)
					must.NoError(t, os.WriteFile(g.Dir("freezer")+"/cgroup.procs", fmt.Append(nil, pids[0]), 0))
					must.True(t, task.can(t, "/dev/zero", Read))

					allow := func(ctx context.Context) error { return Allow(ctx, g, []Rule{null}) }
					if err := under(allow); err != nil {
						must.True(t, errors.Is(err, syscall.EMFILE) || errors.Is(err, context.DeadlineExceeded), must.Sprint(err))
						must.False(t, errors.Is(err, cgroupslib.ErrUnavailable), must.Sprint(err))
						frozen, err := g.Frozen()
						must.NoError(t, err)
						must.False(t, frozen)
						must.True(t, task.can(t, "/dev/null", Read))
						must.NoError(t, allow(testenv.Context(t)))
					}
					must.True(t, task.can(t, "/dev/null", Read))
					must.False(t, task.can(t, "/dev/zero", Read))

					// The list can still be replaced, which takes finding its filter.
					must.NoError(t, Allow(testenv.Context(t), g, []Rule{null, zero}))
					must.True(t, task.can(t, "/dev/zero", Read))
				})
			})
		}
	})
}

func TestShortageOfLockedMemoryIsNamed(t *testing.T) {
	restricted(t)
	g := testcg.Child(t, testcg.ParentOn(t, testcg.Unified(t)), "task", cgroupslib.Limits{})
	var old unix.Rlimit
	must.NoError(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &old))
	must.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Max: old.Max}))
	err := Allow(testenv.Context(t), g, Defaults())
	must.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &old))
	if err != nil { // before Linux 5.11
		must.ErrorIs(t, err, cgroupslib.ErrUnavailable)
		must.ErrorContains(t, err, "RLIMIT_MEMLOCK")
		must.NoError(t, Allow(testenv.Context(t), g, Defaults()))
	}
	must.Eq(t, 1, filters(t, g))
}

func TestShortageAtTheFirstLoadIsNotRemembered(t *testing.T) {
	shortage.Isolated(t, func(t *testing.T) {
		lift := shortage.LimitDescriptors(t, 0)
		_, failure := load(list{})
		lift()
		restricted(t)
		must.ErrorIs(t, failure, syscall.EMFILE)
		g := testcg.Child(t, testcg.ParentOn(t, testcg.Unified(t)), "task", cgroupslib.Limits{})
		for range 2 {
			must.NoError(t, Allow(testenv.Context(t), g, Defaults()))
			must.Eq(t, 1, filters(t, g))
		}
	})
}
