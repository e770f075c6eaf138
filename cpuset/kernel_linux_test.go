package cpuset_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/testenv"
)

var churnLimits = cgroupslib.Limits{PidsMax: cgroupslib.Max(50)}

// openParent finds the parent whose reference is a program's first argument.
func openParent() *cgroupslib.Group {
	var ref cgfs.Ref
	check(json.Unmarshal([]byte(os.Args[1]), &ref))
	g, err := cgfs.Resolve(ref)
	check(err)
	return (*cgroupslib.Group)(g)
}

func init() {
	// churn reserves and releases until it is killed. While it holds a CPU it
	// holds a file named after that too, which it could not if another did.
	testenv.Program("churn", func() {
		ctx, name, dir := context.Background(), os.Args[2], os.Args[3]
		p, err := cpuset.OpenPartition(ctx, openParent())
		check(err)
		for round := 1; ; {
			_, cpus, err := p.ReserveFunc(ctx, name, pickFirst, churnLimits)
			if errors.Is(err, cpuset.ErrLastShared) {
				time.Sleep(time.Millisecond)
				continue
			}
			check(err)
			token := filepath.Join(dir, cpus.String())
			check(os.Mkdir(token, 0o700))
			fmt.Println(round)
			round++
			check(os.Remove(token))
			check(p.Release(ctx, name))
			if len(os.Args) > 4 && os.Args[4] == fmt.Sprint(round-1) {
				return
			}
		}
	})

	testenv.Program("plain-user", func() {
		check(errors.Join(syscall.Setgroups(nil), syscall.Setgid(65534), syscall.Setuid(65534)))
		parent := openParent()
		_, openErr := cpuset.OpenPartition(context.Background(), parent)
		to, err := parent.Child("container")
		check(err)
		_, mirrorErr := cpuset.Mirror(context.Background(), parent, to)
		fmt.Println(errors.Is(openErr, cgroupslib.ErrNotDelegated), errors.Is(mirrorErr, cgroupslib.ErrNotDelegated))
	})
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func (r *rig) ref() string {
	data, err := json.Marshal((*cgfs.Group)(r.parent).Ref())
	must.NoError(r, err)
	return string(data)
}

func TestRunningTasksMove(t *testing.T) {
	r := realRig(t).open()
	// The caller's own affinity does not narrow its tasks.
	mine, err := cpuset.Affinity(0)
	must.NoError(t, err)
	one, err := pickFirst(mine)
	must.NoError(t, err)
	must.NoError(t, cpuset.SetAffinity(0, one))
	defer func() {
		must.NoError(t, cpuset.ResetAffinity(0))
		if now, _ := cpuset.Affinity(0); now != mine {
			must.NoError(t, cpuset.SetAffinity(0, mine))
		}
	}()

	web := r.share("web")
	webPID := r.run(web)
	runsOn(t, webPID, r.all)
	db := r.reserve("db", r.last)
	runsOn(t, webPID, r.others)
	runsOn(t, r.run(db), r.last)
	latePID := r.run(r.share("late"))
	runsOn(t, latePID, r.others)
	must.ErrorIs(t, cpuset.SetAffinity(latePID, r.all), cpuset.ErrNotAllowed)
	r.release("db")
	runsOn(t, webPID, r.all)
	runsOn(t, latePID, r.all)
	r.release("late")
	pids, err := web.Procs()
	must.NoError(t, err)
	must.Eq(t, []int{webPID}, pids)
}

func TestProcessesNeverDoubleBook(t *testing.T) {
	r, dir := realRig(t), t.TempDir()
	rounds := testenv.Rounds(10, 500)
	var waits []func()
	for i := range 3 {
		_, out := child(t, "churn", r.ref(), fmt.Sprint("t", i), dir, fmt.Sprint(rounds))
		waits = append(waits, func() {
			lines := 0
			for out.Scan() {
				lines++
			}
			must.Eq(t, rounds, lines)
		})
	}
	for _, wait := range waits {
		wait()
	}
	must.Eq(t, fmt.Sprintf("{%s  map[] []}", r.all), r.open().division())
}

func TestOpenRepairsAfterSIGKILL(t *testing.T) {
	r := realRig(t).open()
	web := r.share("web")
	clean := r.tree()
	random := rand.New(rand.NewPCG(1, 2))
	rounds := testenv.Rounds(25, 1000)
	if testenv.InGuest() {
		rounds = testenv.Rounds(3, 100)
	}
	for range rounds {
		cmd, out := child(t, "churn", r.ref(), "db", t.TempDir())
		must.True(t, out.Scan())
		start := time.Now()
		must.True(t, out.Scan())
		time.Sleep(time.Duration(random.Float64() * float64(time.Since(start)))) // anywhere in a round
		must.NoError(t, cmd.Process.Kill())
		must.ErrorContains(t, cmd.Wait(), "killed")

		status := r.open().status()
		held := status.Reserved["db"]
		must.Eq(t, []string{"web"}, status.Sharing)
		same(t, r.all.Difference(held), r.cpus(web))
		if !held.IsEmpty() {
			db, err := r.p.Group("db")
			must.NoError(t, err)
			same(t, held, r.cpus(db))
			r.release("db")
		}
		must.Eq(t, clean, r.tree())
	}
}

func TestHeldLockDelaysButDoesNotStopAKill(t *testing.T) {
	r := realRig(t).open()
	db := r.reserve("db", r.last)
	r.run(db)
	lock, err := os.Open(filepath.Dir(db.Dir("cpuset")))
	must.NoError(t, err)
	defer lock.Close()
	must.NoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	released := make(chan error)
	go func() { released <- r.p.Release(ctx, "db") }()
	testenv.Eventually(t, "the task's death", func() bool {
		pids, err := db.Procs()
		return err == nil && len(pids) == 0
	})
	cancel()
	must.ErrorIs(t, <-released, context.Canceled)
}

func TestPlainUser(t *testing.T) {
	testenv.Root(t)
	r := realRig(t)
	r.create(r.parent, "container")
	before := r.tree()
	_, out := child(t, "plain-user", r.ref())
	must.True(t, out.Scan())
	must.Eq(t, "true true", out.Text())
	must.Eq(t, before, r.tree())
}

// plug takes a CPU offline or online, and waits for the root cpuset to know.
func (r *rig) plug(cpu int, online bool) {
	r.Helper()
	file := fmt.Sprintf("/sys/devices/system/cpu/cpu%d/online", cpu)
	value := "1"
	if !online {
		value = "0"
		r.Cleanup(func() { r.plug(cpu, true) })
	}
	must.NoError(r, os.WriteFile(file, []byte(value), 0))
	root, err := r.host.Open("/")
	must.NoError(r, err)
	testenv.Eventually(r, "hotplug", func() bool { return r.cpus(root).Contains(cpu) == online })
}

func TestHotplug(t *testing.T) {
	testenv.Guest(t)
	r := realRig(t).open()
	wanted := []string{"web", "db", "solo"}
	web, db, solo := r.share("web"), r.reserve("db", set("4-5")), r.reserve("solo", set("6"))
	webPID, dbPID, soloPID := r.run(web), r.run(db), r.run(solo)

	for _, cpu := range []int{5, 6, 7} {
		r.plug(cpu, false)
	}
	r.awaitCPUs(r.parent, set("0-4"))
	_, err := r.p.Reserve(r.ctx, "x", set("7"), noLimits)
	must.ErrorIs(t, err, cpuset.ErrNotAllowed)
	r.open().reconcile(wanted)
	runsOn(t, webPID, set("0-3"))
	runsOn(t, dbPID, set("4"))
	must.Eq(t, "{0-3  map[db:4-5 solo:6] [web]}", r.division())
	topo, err := cpuset.HostTopology()
	must.NoError(t, err)
	must.Eq(t, "[0-1 2-3 4]", fmt.Sprint(topo.Cores()))

	for _, cpu := range []int{5, 6, 7} {
		r.plug(cpu, true)
	}
	if r.v2() {
		r.awaitCPUs(solo, set("6"))
	}
	r.reconcile(wanted)
	runsOn(t, webPID, set("0-3,7"))
	runsOn(t, dbPID, set("4-5"))
	runsOn(t, soloPID, set("6"))

	// The pool loses its only CPU.
	r.reserve("rest", set("0-3"))
	r.plug(7, false)
	r.awaitCPUs(r.parent, set("0-6"))
	_, err = r.p.Reconcile(r.ctx, wanting(wanted...))
	must.ErrorIs(t, err, cpuset.ErrLastShared)
	_, err = r.open().p.Share(r.ctx, "x", noLimits)
	must.ErrorIs(t, err, cpuset.ErrLastShared)
	r.release("rest")
	r.open()
	runsOn(t, webPID, set("0-3"))
}

func BenchmarkReserveRelease(b *testing.B) {
	for _, tasks := range []int{0, 400} {
		b.Run(fmt.Sprint(tasks, "-sharing"), func(b *testing.B) {
			r := realRig(b).open()
			for i := range tasks {
				r.run(r.share(fmt.Sprint("web", i)))
			}
			for b.Loop() {
				r.reserve("db", r.last)
				r.release("db")
			}
		})
	}
}
