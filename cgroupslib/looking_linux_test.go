package cgroupslib_test

import (
	"context"
	"errors"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testcg"
)

// looks returns the calls that only look, each giving an answer that does not change with time.
func looks(t *testing.T, k *testcg.Kernel) map[string]func() (any, error) {
	want := limits{
		CPUWeight: cgroupslib.Weight(7), CPUQuota: 10 * ms, MemoryMax: mebibytes(64), MemoryLow: mebibytes(1), SwapMax: mebibytes(0),
		PidsMax: cgroupslib.Max(9), IOWeight: 50, IOMax: noSuchDisk, Files: map[string]string{"cpu.idle": "0"},
	}
	kept, _, err := k.Parent.Enforceable(want)
	must.NoError(t, err)
	g := k.Create("task", kept)
	k.CreateIn(g, "inner", none)
	checked := func(kept limits, skipped []cgroupslib.Skipped, err error) (any, error) {
		return []any{kept, fields(t, skipped)}, err
	}
	return map[string]func() (any, error){
		"Limits":        func() (any, error) { return g.Limits() },
		"Enforceable":   func() (any, error) { return checked(k.Parent.Enforceable(want)) },
		"Settable":      func() (any, error) { return checked(g.Settable(want)) },
		"ClaimLocation": func() (any, error) { return k.Host.ClaimLocation("a", cgroupslib.Under(k.Parent.String())) },
		"Stats": func() (any, error) {
			s, err := g.Stats()
			return []bool{s.CPU.Total.Valid, s.CPU.Periods.Valid, s.Memory.Anon.Valid, s.Memory.OOMKills.Valid, s.Pids.Current.Valid, s.IO.Reads.Valid}, err
		},
		"Features": func() (any, error) {
			features := k.Host.Features()
			for _, f := range features {
				if f.Unknown {
					return nil, errors.New(f.Reason)
				}
			}
			return features, nil
		},
	}
}

// sameOrFailure checks that a call gave its usual answer, or an error that is no answer.
func sameOrFailure(t *testing.T, want, got any, err error) {
	t.Helper()
	if err == nil {
		must.Eq(t, want, got)
	}
	must.False(t, errors.Is(err, cgroupslib.ErrUnavailable) || errors.Is(err, cgroupslib.ErrGone), must.Sprint(err))
}

func TestLackOfDescriptorsIsNoAnswer(t *testing.T) {
	k := testcg.On(t, testcg.Host(t))
	for name, look := range looks(t, k) {
		t.Run(name, func(t *testing.T) {
			want, err := look()
			must.NoError(t, err)
			shortage.Descriptors(t, func(t *testing.T, under shortage.Under) {
				var got any
				err := under(func(context.Context) (err error) {
					got, err = look()
					return err
				})
				sameOrFailure(t, want, got, err)
				must.Eq(t, []string{"task"}, childrenOf(t, k.Parent))
			})
		})
	}
}

func TestFailedReadIsNoAnswer(t *testing.T) {
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		k := onFake(t, mode)
		for _, look := range looks(t, k) {
			want, err := look()
			must.NoError(t, err)
			for _, file := range []string{
				"", "cgroup.controllers", "cgroup.subtree_control", "cgroup.procs", "cpu.idle", "cpu.stat", "cpu.cfs_quota_us", "cpuset.cpus",
				"memory.low", "memory.stat", "memory.events", "memory.oom_control", "memory.swappiness", "io.max", "io.stat", "hugetlb.2MB.max",
			} {
				restore := k.Fake.Fail(cgrouptest.OpRead, file, syscall.ENOMEM)
				got, err := look()
				restore()
				sameOrFailure(t, want, got, err)
			}
			got, err := look()
			must.NoError(t, err)
			must.Eq(t, want, got)
		}
	}
}
