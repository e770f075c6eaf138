package procs_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

func init() {
	// It uses so many milliseconds of CPU time, and then holds so many MiB.
	testenv.Program("use", func() {
		ms, _ := strconv.Atoi(os.Args[1])
		mib, _ := strconv.Atoi(os.Args[2])
		for cpuTime() < time.Duration(ms)*time.Millisecond {
			continue
		}
		if mib > 0 {
			_, err := unix.Mmap(-1, 0, mib<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
			check(err)
		}
	})
	testenv.Program("stop", func() {
		var h procs.Handle
		check(json.Unmarshal([]byte(os.Args[1]), &h))
		task, err := procs.Attach(context.Background(), h)
		check(err)
		_, err = task.Stop(context.Background(), nil, forever)
		check(err)
	})
}

// withAndWithoutSupervisor runs f with a spec for each case.
func withAndWithoutSupervisor(t *testing.T, f func(*testing.T, procs.Spec)) {
	t.Run("child", func(t *testing.T) { f(t, procs.Spec{}) })
	t.Run("supervised", func(t *testing.T) { f(t, procs.Spec{StateDir: stateDir(t)}) })
}

// agreed waits for a task, and checks that Recover and List say the same as Wait.
func agreed(t *testing.T, task *procs.Task, stateDir string) procs.Exit {
	t.Helper()
	exit := wait(t, task)
	if stateDir != "" {
		recovered, err := procs.Recover(testenv.Context(t), stateDir)
		must.NoError(t, err)
		defer recovered.Close()
		must.Eq(t, exit, wait(t, recovered))
		states, err := procs.List(testenv.Context(t), filepath.Dir(stateDir))
		must.NoError(t, err)
		must.NoError(t, states[0].Err)
		must.Eq(t, &exit, states[0].Exit)
	}
	return exit
}

func why(exit procs.Exit) string { return fmt.Sprint(exit.Reason, " ", exit.Code) }

func TestReason(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		for script, want := range map[string]string{"exit 3": "exited 3", "exit 137": "exited 137", "kill -KILL $$": "signaled 137"} {
			spec.Argv = sh(script)
			task := start(t, spec)
			exit := agreed(t, task, spec.StateDir)
			must.Eq(t, want, why(exit))
			must.Eq(t, task.Started(), exit.Started)
			must.Eq(t, exit, stop(t, task, 0)) // which comes too late to be the reason
		}

		spec.Argv = sh("sleep 600 & trap 'exit 0' TERM; echo ready; wait")
		task, _ := startLogged(t, spec, 1)
		must.Eq(t, "stopped 0", why(stop(t, task, forever)))
		must.Eq(t, "stopped 0", why(agreed(t, task, spec.StateDir)))

		spec.Argv = sleeper()
		task = start(t, spec)
		must.Eq(t, procs.Stopped, stop(t, attach(t, task.Handle()), forever).Reason)
		must.Eq(t, "stopped 143", why(agreed(t, task, spec.StateDir)))

		task = start(t, spec)
		must.NoError(t, task.Signal(unix.SIGKILL))
		must.Eq(t, "signaled 137", why(agreed(t, task, spec.StateDir)))
		if spec.Cgroup == nil && spec.StateDir == "" {
			return
		}

		task = start(t, spec)
		handle, err := json.Marshal(task.Handle())
		must.NoError(t, err)
		inProcess(t, "stop", string(handle))
		must.Eq(t, "stopped 143", why(agreed(t, task, spec.StateDir)))

		task, spec.IfOccupied = start(t, spec), procs.Evict
		start(t, spec)
		if exit := wait(t, task); exit.Code >= 0 { // or else its record was replaced first
			must.Eq(t, "stopped 137", why(exit))
		}
	})
}

// A supervisor that has had no CPU meets the word of a Stop and its task's end at once.
func TestReasonStoppedReachesALateSupervisor(t *testing.T) {
	late := func(t *testing.T, spec procs.Spec) {
		spec.Argv, spec.StateDir = sleeper(), stateDir(t)
		for range rounds(5, 40, 4000) {
			task := start(t, spec)
			must.NoError(t, unix.Kill(stat(t, task.PID()).Parent, unix.SIGSTOP))
			must.Eq(t, "stopped 143", why(stop(t, task, forever)))
			must.NoError(t, task.Close())
		}
	}
	t.Run("beside the caller", func(t *testing.T) { late(t, procs.Spec{}) })
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) { late(t, procs.Spec{SupervisorCgroup: g}) })
}

func TestReasonOutOfMemory(t *testing.T) {
	withAndWithoutSupervisor(t, func(t *testing.T, spec procs.Spec) {
		spec.Cgroup = smallGroup(t)
		for script, killed := range map[string]bool{"exec " + hog: true, hog + "; exit $?": false} {
			spec.Argv = sh(script)
			exit := agreed(t, start(t, spec), spec.StateDir)
			must.Eq(t, "out_of_memory 137", why(exit))
			must.Eq(t, killed, exit.OOMKilled)
		}
		spec.Argv = sh(hog + "; exit 1")
		must.Eq(t, "exited 1", why(agreed(t, start(t, spec), spec.StateDir)))
	})
}

func TestOldOOMKillDoesNotCount(t *testing.T) {
	parent := testcg.Parent(t)
	groups := 0
	small := func() *cgroupslib.Group {
		groups++
		return testcg.Child(t, parent, fmt.Sprint(groups), cgroupslib.Limits{MemoryMax: cgroupslib.Max(8 << 20), SwapMax: cgroupslib.Max(0)})
	}
	var tasks []*procs.Task
	survivor := func(dir string) {
		task, _ := startLogged(t, procs.Spec{Argv: sh(hog + "; echo ready; exec sleep 600"), Cgroup: small(), StateDir: dir}, 1)
		tasks = append(tasks, task)
	}
	survivor("")
	survivor(stateDir(t))
	again, _ := startLogged(t, procs.Spec{Argv: sh(hog + "; " + onUSR1("exec "+hog)), Cgroup: small()}, 1)
	// Only so many tasks get a descriptor for events, and the next must do without.
	crowd := testcg.Child(t, parent, "crowd", cgroupslib.Limits{MemoryMax: cgroupslib.Max(1 << 30)})
	for range 32 {
		start(t, procs.Spec{Argv: sleeper(), Cgroup: crowd, IfOccupied: procs.Share})
	}
	survivor("")
	// A supervisor cannot see a fake cgroup, so there the caller keeps the time.
	fake := cgrouptest.New(t, cgroupslib.V2)
	unseen := testcg.On(t, fake.Host(), "memory").Create("task", cgroupslib.Limits{MemoryMax: cgroupslib.Max(8 << 20)})
	fake.AddProcess(unseen)
	tasks = append(tasks, start(t, procs.Spec{Argv: sleeper(), Cgroup: unseen, IfOccupied: procs.Share, StateDir: stateDir(t)}))
	fake.OOMKill(unseen)

	time.Sleep(time.Duration(rounds(4, 3, 3)) * time.Second) // the rule is about time
	for _, task := range tasks {
		must.NoError(t, task.Cgroup().Kill(testenv.Context(t)))
		exit := wait(t, task)
		must.Eq(t, "signaled 137 false 1", fmt.Sprint(why(exit), " ", exit.OOMKilled, exit.OOMKills))
	}
	must.NoError(t, again.Signal(unix.SIGUSR1))
	must.True(t, wait(t, again).OOMKilled)
}

func TestOOMKillWithNoDescriptorFree(t *testing.T) {
	withAndWithoutSupervisor(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv, spec.Cgroup = sh(onUSR1("exec "+hog)), smallGroup(t)
		task, _ := startLogged(t, spec, 1)
		lift := shortage.LimitDescriptors(t, 0)
		must.NoError(t, task.Signal(unix.SIGUSR1))
		testenv.Eventually(t, "the task to die", func() bool { return task.Signal(unix.Signal(0)) != nil })
		brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		_, _ = task.Wait(brief) // it may get by with the descriptors that the task held
		lift()
		exit := wait(t, task)
		must.True(t, exit.OOMKilled && exit.OOMKills == 1 && exit.Usage.CPUTime.Valid, must.Sprint(exit))
	})
}

func TestOOMKillsBeforeAdoption(t *testing.T) {
	g := smallGroup(t)
	old, _ := startLogged(t, procs.Spec{Argv: sh(hog + "; echo ready; exec sleep 600"), Cgroup: g}, 1)
	task, err := procs.Adopt(t.Context(), procs.Process{}, g)
	exit := stop(t, keep(t, task, err), 0)
	must.Eq(t, -1, exit.OOMKills)
	must.Eq(t, procs.Usage{}, exit.Usage)
	must.Eq(t, 1, wait(t, old).OOMKills)
}

func TestListSaysThatATaskWasLost(t *testing.T) {
	dir := stateDir(t)
	task := start(t, procs.Spec{Argv: sleeper(), StateDir: dir})
	killSupervisor(t, task)
	stop(t, task, 0)
	testenv.Eventually(t, "the task to be reaped", func() bool { return unix.Kill(task.PID(), 0) != nil })
	states, err := procs.List(testenv.Context(t), filepath.Dir(dir))
	must.NoError(t, err)
	must.ErrorIs(t, states[0].Err, procs.ErrGone)
	must.ErrorContains(t, states[0].Err, "lost")
}

func TestUsageCPUTime(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = append([]string{"sh", "-c", `"$@" & "$@"; wait`, "sh"}, testenv.Command("use", "100", "0")...)
		first := agreed(t, start(t, spec), spec.StateDir).Usage
		must.Between(t, 190*time.Millisecond, first.CPUTime.Value, time.Minute)
		must.True(t, spec.Cgroup != nil || !first.PeakMemory.Valid)
		spec.Argv = sh(":")
		second := wait(t, start(t, spec)).Usage
		must.True(t, second.CPUTime.Valid)
		must.Less(t, first.CPUTime.Value, second.CPUTime.Value)
	})
}

func TestUsageCountsASupervisorsOrphans(t *testing.T) {
	argv := append([]string{"sh", "-c", `("$@" &) | cat`, "sh"}, testenv.Command("use", "200", "0")...)
	must.GreaterEq(t, 180*time.Millisecond, wait(t, start(t, procs.Spec{Argv: argv, StateDir: stateDir(t)})).Usage.CPUTime.Value)
}

func TestUsagePeakMemory(t *testing.T) {
	withAndWithoutSupervisor(t, func(t *testing.T, spec procs.Spec) {
		spec.Cgroup = testcg.Group(t, cgroupslib.Limits{MemoryMax: cgroupslib.Max(1 << 30)})
		if stats, err := spec.Cgroup.Stats(); err == nil && !stats.Memory.Peak.Valid {
			t.Skip("this kernel keeps no peak")
		}
		peak := func(argv ...string) cgroupslib.Metric[uint64] {
			spec.Argv = argv
			return agreed(t, start(t, spec), spec.StateDir).Usage.PeakMemory
		}
		must.Between(t, 1, peak("true").Value, 16<<20)
		must.Between(t, 64<<20, peak(testenv.Command("use", "0", "64")...).Value, 200<<20)
		must.False(t, peak("true").Valid) // the peak is the last task's
		spec.IfOccupied = procs.Share
		must.False(t, peak(testenv.Command("use", "0", "96")...).Valid)
	})
}

func TestUsageIO(t *testing.T) {
	testenv.Guest(t)
	withAndWithoutSupervisor(t, func(t *testing.T, spec procs.Spec) {
		spec.Cgroup = testcg.Group(t, cgroupslib.Limits{IOMax: []cgroupslib.IOMax{{Device: "/dev/ram0", WriteBPS: cgroupslib.Max(1 << 30)}}})
		spec.Argv = sh("dd if=/dev/zero of=/dev/ram0 bs=64k count=16 oflag=direct")
		for range 2 {
			must.Eq(t, 1<<20, agreed(t, start(t, spec), spec.StateDir).Usage.IO.WriteBytes.Value)
		}
	})
}

func TestExitOnATroubledDisk(t *testing.T) {
	exits7 := func(t *testing.T, d *shortage.Disk, trouble func() (lift func())) (task *procs.Task, dir string, lift func()) {
		dir = d.Dir(t) + "/state"
		task, _ = startLogged(t, procs.Spec{Argv: sh(onUSR1("exit 7")), StateDir: dir}, 1)
		lift = trouble()
		must.NoError(t, task.Signal(unix.SIGUSR1))
		must.Eq(t, "exited 7", why(agreed(t, task, dir)))
		return task, dir, lift
	}
	shortage.OnDisk(t, "full", func(t *testing.T, d *shortage.Disk) {
		task, dir, _ := exits7(t, d, func() func() { d.LimitBlocks(t, 0); return d.LimitInodes(t, 0) })
		must.FileExists(t, dir+"/exit.json")
		must.Eq(t, 7, stop(t, task, 0).Code)
		must.NoError(t, procs.Destroy(testenv.Context(t), dir))
	})
	shortage.OnDisk(t, "read-only", func(t *testing.T, d *shortage.Disk) {
		task, dir, lift := exits7(t, d, func() func() { return d.ReadOnly(t) })
		must.FileNotExists(t, dir+"/exit.json")
		lift()
		testenv.Eventually(t, "the exit to be written", func() bool { _, err := os.Stat(dir + "/exit.json"); return err == nil })
		stop(t, task, 0)
		must.Eq(t, 7, agreed(t, task, dir).Code)

		dir = d.Dir(t) + "/state"
		task = start(t, procs.Spec{Argv: sleeper(), StateDir: dir})
		other := start(t, procs.Spec{Argv: sleeper(), StateDir: dir + "2"})
		d.ReadOnly(t)
		must.Eq(t, "stopped 143", why(stop(t, task, forever)))
		must.ErrorIs(t, procs.Destroy(testenv.Context(t), dir+"2"), unix.EROFS)
		mustBeDead(t, other.Handle().Process())
	})
}
