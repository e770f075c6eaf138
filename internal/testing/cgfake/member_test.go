package cgfake_test

import (
	"io/fs"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/cgfake"
)

// joined is a member alone in a group that is limited to 64 MiB.
type joined struct {
	*cgfake.Member
	fake    *cgrouptest.Fake
	group   *cgroupslib.Group
	signals []syscall.Signal
}

func (j *joined) create(t *testing.T) *cgroupslib.Group {
	parent, err := j.fake.Host().Claim(t.Context(), "driver")
	must.NoError(t, err)
	g, err := parent.Create(t.Context(), "task", cgroupslib.Limits{MemoryMax: cgroupslib.Max(64 << 20)})
	must.NoError(t, err)
	return g
}

func eachMember(t *testing.T, test func(*testing.T, *joined)) {
	for _, mode := range []cgroupslib.Mode{cgroupslib.V1, cgroupslib.V2} {
		t.Run(string(mode), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				j := &joined{fake: cgrouptest.New(t, mode)}
				j.group = j.create(t)
				g := (*cgfs.Group)(j.group)
				var err error
				j.Member, err = cgfake.Of(g).Join(g, 1<<24, func(sig syscall.Signal) {
					j.AddCPUTime(0, 0) // the fake must not be locked
					j.signals = append(j.signals, sig)
				})
				must.NoError(t, err)
				test(t, j)
			})
		})
	}
}

func TestMemberIsToldOfSignals(t *testing.T) {
	eachMember(t, func(t *testing.T, j *joined) {
		g := (*cgfs.Group)(j.group)
		for _, pid := range []int{j.PID(), 1, -1} {
			_, err := cgfake.Of(g).Join(g, pid, nil)
			must.ErrorIs(t, err, fs.ErrInvalid)
		}
		must.NoError(t, g.Signal(syscall.SIGTERM))
		must.NoError(t, j.group.Freeze(t.Context()))
		must.NoError(t, j.group.Remove(t.Context()))
		must.Eq(t, []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}, j.signals)
	})
	must.Nil(t, cgfake.Of(nil))
}

func TestMemberUsesAndIsOOMKilled(t *testing.T) {
	eachMember(t, func(t *testing.T, j *joined) {
		j.AddCPUTime(time.Second, 0)
		j.AddCPUTime(time.Second, time.Second)
		must.False(t, j.SetMemory(32<<20))
		must.True(t, j.SetMemory(65<<20))
		other := j.fake.AddProcess(j.group)
		j.OOMKill()
		j.OOMKill()
		must.Eq(t, []syscall.Signal{syscall.SIGKILL}, j.signals)
		pids, err := j.group.Procs()
		must.NoError(t, err)
		must.Eq(t, []int{other}, pids)
		stats, err := j.group.Stats()
		must.NoError(t, err)
		must.Eq(t, 3*time.Second, stats.CPU.Total.Value)
		must.Eq(t, [3]uint64{0, 65 << 20, 1}, [3]uint64{stats.Memory.Current.Value, stats.Memory.Peak.Value, stats.Memory.OOMKills.Value})
	})
}

func TestReboot(t *testing.T) {
	eachMember(t, func(t *testing.T, j *joined) {
		ref := (*cgfs.Group)(j.group).Ref()
		_, err := cgfs.Resolve(ref)
		must.NoError(t, err)
		must.NoError(t, j.group.Freeze(t.Context()))
		j.fake.Reboot()
		must.Eq(t, []syscall.Signal{syscall.SIGKILL}, j.signals)

		successor := j.create(t)
		_, err = j.group.Stats()
		must.ErrorIs(t, err, cgroupslib.ErrGone)
		_, err = cgfs.Resolve(ref)
		must.ErrorIs(t, err, cgroupslib.ErrGone)
		_, err = cgfs.Resolve((*cgfs.Group)(successor).Ref())
		must.NoError(t, err)
	})
}
