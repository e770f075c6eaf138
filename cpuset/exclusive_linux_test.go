package cpuset_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

func TestExclusiveMovesEveryOtherProcess(t *testing.T) {
	r := exclusiveRig(t).open(cpuset.WithExclusive())
	outsider, out := child(t, "idle")
	must.True(t, out.Scan())
	db := r.reserve("db", set("2-3"))
	r.reserve("cache", set("6"))
	runsOn(t, outsider.Process.Pid, set("0-1,4-5,7"))
	runsOn(t, 1, set("0-1,4-5,7"))
	must.ErrorIs(t, cpuset.SetAffinity(outsider.Process.Pid, set("2")), cpuset.ErrNotAllowed)
	cpus, err := cpusOfTask(r.ctx, procs.Spec{Cgroup: db})
	must.NoError(t, err)
	same(t, set("2-3"), cpus)

	runsOn(t, r.run(db), set("2-3"))
	r.release("db")
	runsOn(t, outsider.Process.Pid, set("0-5,7"))
	must.NoError(t, r.parent.Remove(r.ctx))
	r.awaitCPUs(r.root(), r.all)
	runsOn(t, outsider.Process.Pid, r.all)
}

func TestExclusiveAfterHotplug(t *testing.T) {
	r := exclusiveRig(t).open(cpuset.WithIsolated())
	wanted := []string{"db", "solo"}
	dbPID, soloPID := r.run(r.reserve("db", set("2-3"))), r.run(r.reserve("solo", set("6")))
	online := func(value string) {
		for _, cpu := range []int{3, 6} {
			must.NoError(t, os.WriteFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/online", cpu), []byte(value), 0))
		}
	}
	t.Cleanup(func() { online("1") })

	online("0")
	r.open().reconcile(wanted)
	status := r.status()
	must.MapLen(t, 1, status.Invalid)
	must.StrContains(t, status.Invalid["solo"], "isolated invalid (No cpu available due to hotplug)")
	same(t, set("2"), status.Exclusive)

	online("1")
	r.reconcile(wanted)
	must.MapEmpty(t, r.status().Invalid)
	r.machineHas("0-1,4-5,7")
	must.Eq(t, "2-3,6", r.read(r.root(), "cpuset.cpus.isolated"))
	runsOn(t, dbPID, set("2-3"))
	runsOn(t, soloPID, set("6"))
}

func init() {
	// not-admin reserves as root, but without CAP_SYS_ADMIN.
	testenv.Program("not-admin", func() {
		runtime.LockOSThread()
		header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		check(unix.Capget(&header, &sets[0]))
		sets[0].Effective &^= 1 << unix.CAP_SYS_ADMIN
		check(unix.Capset(&header, &sets[0]))
		p, err := cpuset.OpenPartition(context.Background(), openParent(), cpuset.WithExclusive())
		check(err)
		_, err = p.Reserve(context.Background(), "db", set("2"), noLimits)
		fmt.Println(errors.Is(err, cgroupslib.ErrUnavailable), err)
	})
}

func TestExclusiveThatTheKernelRefusesIsAnError(t *testing.T) {
	r := exclusiveRig(t).open()
	before := r.tree()
	_, out := child(t, "not-admin", r.ref())
	must.True(t, out.Scan())
	must.StrHasPrefix(t, "true", out.Text())
	must.StrContains(t, out.Text(), "root invalid (Enable partition not permitted)")
	must.Eq(t, before, r.tree())
}
