package cgrouptest_test

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestFakesAreIndependent(t *testing.T) {
	for i := range int64(8) {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			fake := cgrouptest.New(t, []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2}[i%2])
			parent, err := fake.Host().Claim(t.Context(), "same")
			must.NoError(t, err)
			g := testcg.Child(t, parent, "task", cgroupslib.Limits{PidsMax: cgroupslib.Max(i)})
			must.Eq(t, fmt.Sprint(i), fake.Read(g, "pids.max"))
			must.SliceContains(t, fake.Writes(), cgrouptest.Write{Cgroup: "/same/task", File: "pids.max", Value: fmt.Sprint(i)})
			_, err = os.Stat(g.Dir("pids"))
			must.Error(t, err)

			fake.SetUsage(g, cgrouptest.Usage{User: time.Second, System: time.Second, Anon: 300, File: 200, Swap: 100})
			fake.SetUsage(g, cgrouptest.Usage{User: 2 * time.Second, System: time.Second, Anon: 30, File: 20, Swap: 10})
			s, err := parent.Stats()
			must.NoError(t, err)
			must.Eq(t, "3s 2s 1s", fmt.Sprint(s.CPU.Total, s.CPU.User, s.CPU.System))
			must.Eq(t, "50 500 30 20 10 30", fmt.Sprint(s.Memory.Current, s.Memory.Peak, s.Memory.Anon, s.Memory.File, s.Memory.Swap, s.Memory.WorkingSet))
		})
	}
}

// verdict is a testing.TB that notes why it was stopped.
type verdict struct {
	testing.TB
	text string
}

func (v *verdict) Fatalf(format string, args ...any) {
	v.text = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func (v *verdict) Skipf(format string, args ...any) { v.Fatalf("skip: "+format, args...) }

func stopped(t *testing.T, f func(testing.TB)) string {
	v, done := &verdict{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		f(v)
	}()
	<-done
	return v.text
}

func TestMisuseFailsTheTest(t *testing.T) {
	other := testcg.ParentOn(t, cgrouptest.New(t, cgroupslib.V1).Host())
	for want, misuse := range map[string]func(testing.TB){
		"mode is":               func(t testing.TB) { cgrouptest.New(t, cgroupslib.Hybrid) },
		`no controller "ram"`:   func(t testing.TB) { cgrouptest.New(t, cgroupslib.V1, cgrouptest.Without("ram")) },
		"is not a list":         func(t testing.TB) { cgrouptest.New(t, cgroupslib.V1, cgrouptest.WithCPUs("3-1", "0")) },
		"not on this fake host": func(t testing.TB) { cgrouptest.New(t, cgroupslib.V1).OOMKill(other) },
		"nil or zero":           func(t testing.TB) { cgrouptest.New(t, cgroupslib.V1).AddProcess(nil) },
		"read nothing":          func(t testing.TB) { cgrouptest.New(t, cgroupslib.V1).Read(other, "nothing") },
	} {
		must.StrContains(t, stopped(t, misuse), want)
	}
}

func TestReal(t *testing.T) {
	var g *cgroupslib.Group
	t.Cleanup(func() { // after Real's own
		if g != nil {
			_, err := g.Procs()
			must.ErrorIs(t, err, cgroupslib.ErrGone)
		}
	})
	why := stopped(t, func(t testing.TB) { g = cgrouptest.Real(t, cgroupslib.Limits{PidsMax: cgroupslib.Max(7)}) })
	if g == nil {
		must.False(t, testenv.InGuest())
		must.StrHasPrefix(t, "skip: cgrouptest: no real cgroup: ", why)
		return
	}
	text, err := os.ReadFile(g.Dir("pids") + "/pids.max")
	must.NoError(t, err)
	must.Eq(t, "7\n", string(text))
}
