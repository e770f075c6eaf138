package procs_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

const (
	// stubborn announces itself, and yields to SIGKILL alone.
	stubborn = `sh -c 'trap "" TERM HUP; echo ready $$; exec sleep 600'`

	// polite says so when it is asked to end.
	polite = `sh -c 'trap "echo child asked; exit" TERM; echo ready $$; while :; do sleep 0.02; done'`
)

func TestStopAsksMainThenTheRest(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = sh(`trap 'sleep 0.05; echo main done; exit 3' TERM; ` + polite + ` & wait`)
		task, out := startLogged(t, spec, 1)
		child := announced(t, out)
		must.Eq(t, 3, stop(t, task, forever).Code)
		mustBeDead(t, child...)
		before, _, asked := strings.Cut(out.String(), "child asked")
		must.True(t, asked && strings.Contains(before, "main done"), must.Sprint(out))
	})
}

func TestStopSignalsAll(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = sh(`trap : TERM; ` + polite + `; exit 4`) // which ends only after its child
		task, _ := startLogged(t, spec, 1)
		must.Eq(t, 4, stop(t, task, forever, procs.SignalAll(), nil).Code)
	})
}

func TestStopKillsAfterGrace(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		const grace = 50 * time.Millisecond
		// The second is an orphan, and the third in a session of its own.
		spec.Argv = sh(fmt.Sprintf("%s & (%[1]s &); setsid %[1]s & wait", stubborn))
		task, out := startLogged(t, spec, 3)
		rest := announced(t, out)
		begin := time.Now()
		must.Eq(t, unix.SIGTERM, stop(t, task, grace).Signal)
		must.GreaterEq(t, grace, time.Since(begin))
		mustBeDead(t, rest...)
	})
}

func TestStopKillsWhenContextEnds(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = sh("exec " + stubborn)
		for _, limit := range []time.Duration{0, 10 * time.Millisecond} {
			task, _ := startLogged(t, spec, 1)
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			exit, err := task.Stop(ctx, nil, forever)
			cancel()
			must.NoError(t, err)
			must.Eq(t, 137, exit.Code)
		}
	})
}

func TestStopContinuesStoppedProcesses(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = sh(`trap 'exit 3' TERM; echo ready; kill -STOP $$; ` + idle)
		task, _ := startLogged(t, spec, 1)
		testenv.Eventually(t, "it to stop", func() bool { return stat(t, task.PID()).State == 'T' })
		if spec.Cgroup != nil {
			must.NoError(t, spec.Cgroup.Freeze(testenv.Context(t)))
		}
		if spec.StateDir != "" {
			must.NoError(t, unix.Kill(stat(t, task.PID()).Parent, unix.SIGSTOP))
		}
		must.Eq(t, 3, stop(t, task, forever).Code)
	})
}

func TestStopAfterMainHasEnded(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		script := stubborn + " &"
		want := procs.ByTree
		if spec.Cgroup != nil {
			want = procs.ByCgroup
		} else if spec.StateDir != "" {
			want = procs.BySupervisor
		}
		if want != procs.ByTree {
			script = "(setsid " + script + ")" // a daemon
		}
		spec.Argv = sh(script)
		task, out := startLogged(t, spec, 1)
		left := announced(t, out)
		must.Eq(t, 0, wait(t, task).Code)
		must.Eq(t, want, task.Containment())
		must.Eq(t, 0, stop(t, task, 0).Code)
		mustBeDead(t, left...)
	})
}

func init() {
	testenv.Program("dead-leader", func() {
		signal.Ignore(unix.SIGTERM)
		fmt.Println("ready", os.Getpid())
		go time.Sleep(10 * time.Minute)
		_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
	})
	testenv.Program("holds-lock", func() {
		for _, dir := range os.Args[1:] {
			if fd, err := unix.Open(dir, unix.O_RDONLY, 0); err == nil {
				check(unix.Flock(fd, unix.LOCK_EX))
			}
		}
		fmt.Println("ready")
		time.Sleep(10 * time.Minute)
	})
	testenv.Program("odd-name", func() {
		check(os.WriteFile("/proc/self/comm", []byte(oddName), 0))
		for begin := cpuTime(); cpuTime()-begin < 50*time.Millisecond; {
			continue
		}
		fmt.Println("ready", os.Getpid())
		time.Sleep(10 * time.Minute)
	})
	testenv.Program("kill-ancestors", func() {
		for _, pid := range []int{os.Getpid(), os.Getppid()} {
			p, err := procs.Find(pid)
			check(err)
			_, err = procs.Adopt(context.Background(), p, nil)
			fmt.Println(err)
			fmt.Println(procs.KillTree(context.Background(), p))
		}
	})
}

const oddName = "a) Z 1 (\nb "

func cpuTime() time.Duration {
	var usage unix.Rusage
	check(unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func TestStopDeadLeaderWithLiveThreads(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = testenv.Command("dead-leader")
		task, out := startLogged(t, spec, 1)
		p := announced(t, out)[0]
		testenv.Eventually(t, "the leader to end", func() bool { return stat(t, p.PID).State == 'Z' })
		_, ended := task.Exit()
		must.False(t, ended)
		stop(t, task, 0)
		mustBeDead(t, p)
	})
}

func TestStopTaskThatHoldsItsCgroupsLock(t *testing.T) {
	g := unifiedGroup(t)
	task, _ := startLogged(t, procs.Spec{Argv: testenv.Command("holds-lock", g.Dir("freezer")), Cgroup: g}, 1)
	exit, err := task.Stop(testenv.Context(t), unix.SIGKILL, 0)
	must.NoError(t, err)
	must.Eq(t, 137, exit.Code)
}

func TestStopReachesNestedCgroups(t *testing.T) {
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		inner := g.Dir("freezer") + "/inner"
		task, out := startLogged(t, procs.Spec{Cgroup: g, Argv: sh(fmt.Sprintf(
			"mkdir %s; (echo 0 >%[1]s/cgroup.procs && setsid %s &); exec sleep 600", inner, stubborn))}, 1)
		daemon := announced(t, out)
		must.FileContains(t, inner+"/cgroup.procs", fmt.Sprint(daemon[0].PID))
		stop(t, task, 0)
		mustBeDead(t, daemon...)
	})
}

// forkLoop needs a limit on PIDs. Two chains of shells each hand over to a child
// and die, so that any list of them is out of date at once.
const forkLoop = `trap '' TERM; export hop='sh -c "$hop" &'
	for i in 1 2 3 4 5 6 7 8; do sleep 600 & done
	sh -c "$hop"; sh -c "$hop"; echo ready; while :; do sh -c :; done`

func TestStopForkLoop(t *testing.T) {
	limits := cgroupslib.Limits{PidsMax: cgroupslib.Max(200)}
	for name, mode := range map[string]procs.Occupancy{"by cgroup": procs.Refuse, "by tree": procs.Share} {
		t.Run(name, func(t *testing.T) {
			g := testcg.Group(t, limits)
			task, _ := startLogged(t, procs.Spec{Argv: sh(forkLoop), Cgroup: g, IfOccupied: mode}, 1)
			stop(t, task, 0)
			must.SliceEmpty(t, members(t, g))
		})
	}
}

func TestStopSparesSuccessor(t *testing.T) {
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		old := start(t, procs.Spec{Argv: sh("exit 7"), Cgroup: g, StateDir: stateDir(t)})
		wait(t, old)
		successor := start(t, procs.Spec{Argv: sleeper(), Cgroup: g})
		must.NoError(t, g.Freeze(testenv.Context(t)))
		for _, task := range []*procs.Task{old, attach(t, old.Handle())} {
			must.Eq(t, 7, stop(t, task, forever, procs.SignalAll()).Code)
			list, err := task.Processes()
			must.NoError(t, err)
			must.SliceEmpty(t, list)
		}
		frozen, err := g.Frozen()
		must.NoError(t, err)
		must.True(t, frozen)
		exit, err := successor.Stop(testenv.Context(t), unix.SIGUSR1, forever)
		must.NoError(t, err)
		must.Eq(t, unix.SIGUSR1, exit.Signal)
	})
}

func TestStopSparesRecreatedCgroup(t *testing.T) {
	parent := testcg.Parent(t)
	g := testcg.Child(t, parent, "task", cgroupslib.Limits{})
	old := start(t, procs.Spec{Argv: sleeper(), Cgroup: g})
	must.NoError(t, g.Remove(testenv.Context(t)))
	successor := start(t, procs.Spec{Argv: sleeper(), Cgroup: testcg.Child(t, parent, "task", cgroupslib.Limits{})})
	must.Eq(t, 137, stop(t, old, forever).Code)
	must.Eq(t, unix.SIGTERM, stop(t, successor, forever).Signal)
}

func TestConcurrentStops(t *testing.T) {
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = sh(stubborn + " & exec " + stubborn)
		task, _ := startLogged(t, spec, 2)
		ctx, results := testenv.Context(t), make(chan string)
		for range 4 {
			go func() {
				exit, err := task.Stop(ctx, nil, time.Millisecond)
				results <- fmt.Sprint(exit.Code, err)
			}()
		}
		for range 4 {
			must.Eq(t, "137 <nil>", <-results)
		}
	})
}

func TestProcesses(t *testing.T) {
	bystander(t)
	eachContainment(t, func(t *testing.T, spec procs.Spec) {
		spec.Argv = append(sh(`"$@" & wait`), append([]string{"sh"}, testenv.Command("odd-name")...)...)
		task, out := startLogged(t, spec, 1)
		child := announced(t, out)[0]
		list, err := task.Processes()
		must.NoError(t, err)
		must.Len(t, 2, list)
		info := list[slices.IndexFunc(list, func(p procs.ProcessInfo) bool { return p.PID == child.PID })]
		must.Eq(t, oddName, info.Name)
		must.Eq(t, task.PID(), info.Parent)
		must.GreaterEq(t, 30*time.Millisecond, info.UserTime+info.SystemTime)
		must.Between(t, 1<<20, info.RSS, 1<<30)
		stop(t, task, forever)
		mustBeDead(t, child)
	})
}

func TestKillTree(t *testing.T) {
	other, out := bystander(t), newLog(t)
	// It shares the caller's session, and keeps forking, a bounded number of times.
	cmd := exec.Command("sh", "-c", fmt.Sprintf(`setsid sh -c "(%s &); exec sleep 600" & %s &
		i=0; while [ $i -lt 200 ]; do i=$((i+1)); sleep 600 & echo forked $!; done; wait`, strings.NewReplacer(`"`, `\"`, "$", `\$`).Replace(stubborn), stubborn))
	cmd.Stdout = out.File
	must.NoError(t, cmd.Start())
	root := find(t, cmd.Process.Pid)
	await(t, out, "ready", 2)
	tree := announced(t, out)
	must.NoError(t, procs.KillTree(testenv.Context(t), root))
	mustBeDead(t, tree...)
	for line := range strings.Lines(out.String()) {
		var pid int
		if _, err := fmt.Sscanf(line, "forked %d", &pid); err == nil {
			s, err := proc.ReadStat(pid)
			must.False(t, err == nil && s.Alive() && s.Name == "sleep", must.Sprintf("process %d survived", pid))
		}
	}
	must.EqError(t, cmd.Wait(), "signal: killed")
	must.NoError(t, procs.KillTree(testenv.Context(t), root))

	// Identities that are almost the bystander's.
	for _, p := range []procs.Process{
		{BootID: other.BootID, PID: other.PID, StartTicks: other.StartTicks - 1},
		{BootID: "an earlier boot", PID: other.PID, StartTicks: other.StartTicks},
	} {
		must.NoError(t, procs.KillTree(testenv.Context(t), p))
	}
	must.ErrorIs(t, procs.KillTree(testenv.Context(t), procs.Process{PID: other.PID}), os.ErrInvalid)
}

func TestKillTreeRefusesTheCallerAndItsAncestors(t *testing.T) {
	// The shell is the only ancestor at risk.
	out := run(t, procs.Spec{Argv: append(sh(`"$@"; exit`), append([]string{"sh"}, testenv.Command("kill-ancestors")...)...)})
	must.Eq(t, 2, strings.Count(out, "is the caller"), must.Sprint(out))
	must.Eq(t, 2, strings.Count(out, "holds the caller"), must.Sprint(out))
}

func TestKillTreeRefusesSpecialPIDs(t *testing.T) {
	testenv.Guest(t)
	first := find(t, 1)
	for _, p := range []procs.Process{{}, first, find(t, 2), {BootID: first.BootID, PID: -1}, {BootID: first.BootID}} {
		must.ErrorIs(t, procs.KillTree(t.Context(), p), os.ErrInvalid)
		_, err := procs.Adopt(t.Context(), p, nil)
		must.ErrorIs(t, err, os.ErrInvalid)
	}
	root, err := testcg.Host(t).Open("/")
	must.NoError(t, err)
	_, err = procs.Adopt(t.Context(), procs.Process{}, root)
	must.ErrorIs(t, err, cgroupslib.ErrProtected)
}

func otherThread(t testing.TB) int {
	threads, err := proc.Threads(os.Getpid())
	must.NoError(t, err)
	return slices.DeleteFunc(threads, func(tid int) bool { return tid == os.Getpid() })[0]
}

func TestFind(t *testing.T) {
	for pid, want := range map[int]error{0: os.ErrInvalid, -1: os.ErrInvalid, 1 << 30: procs.ErrGone, otherThread(t): procs.ErrGone} {
		_, err := procs.Find(pid)
		must.ErrorIs(t, err, want)
	}
}

// A Stop whose grace is over has no time to wait for the cgroup's lock.
func TestStopThatRacesWithSuccessor(t *testing.T) {
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		old := start(t, procs.Spec{Argv: sh(":"), Cgroup: g})
		wait(t, old)
		for range rounds(2, 30, 2000) {
			ctx := testenv.Context(t)
			var stops sync.WaitGroup
			for range 16 {
				stops.Go(func() {
					if _, err := old.Stop(ctx, unix.SIGUSR1, 0, procs.SignalAll()); err != nil {
						t.Error(err)
					}
				})
			}
			successor := start(t, procs.Spec{Argv: sleeper(), Cgroup: g})
			stops.Wait()
			must.Eq(t, unix.SIGTERM, stop(t, successor, forever).Signal)
			old = successor
		}
	})
}

func TestSlowEvictionTakesTheCgroupFirst(t *testing.T) {
	if testcg.Host(t).Mode() == cgroupslib.V2 {
		t.Skip("only the v1 freezer holds up a kill")
	}
	ctx, parent := testenv.Context(t), testcg.Parent(t)
	g := testcg.Child(t, parent, "task", cgroupslib.Limits{})
	old := start(t, procs.Spec{Argv: sleeper(), Cgroup: g})
	must.NoError(t, parent.Freeze(ctx))
	defer func() { must.NoError(t, parent.Thaw(ctx)) }()

	evicting, cancel := context.WithCancel(ctx)
	defer cancel()
	failed := make(chan error, 1)
	go func() {
		_, err := procs.Start(evicting, procs.Spec{Argv: sleeper(), Cgroup: g, IfOccupied: procs.Evict})
		failed <- err
	}()
	testenv.Eventually(t, "the old task to lose the cgroup", func() bool { return old.Containment() == procs.ByTree })
	cancel()
	must.ErrorIs(t, <-failed, context.Canceled)
	must.Eq(t, procs.ByCgroup, old.Containment())
}
