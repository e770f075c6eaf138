package procs_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/testing/shortage"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

// atOnce calls f for each index below n, all at the same time.
func atOnce(n int, f func(i int) error) error {
	var done sync.WaitGroup
	failures := make([]error, n)
	for i := range n {
		done.Go(func() { failures[i] = f(i) })
	}
	done.Wait()
	return errors.Join(failures...)
}

// In full, this is 800 tasks under a limit of about 1024 descriptors.
func TestManyStopsWithFewDescriptors(t *testing.T) {
	n, free := rounds(8, 60, 800), rounds(8, 12, 200)
	for _, kind := range []string{"cgroup", "tree", "supervised"} {
		t.Run(kind, func(t *testing.T) {
			ctx, out, dir := testenv.Context(t), newLog(t), t.TempDir()
			var parent *cgroupslib.Group
			if kind == "cgroup" {
				parent = testcg.Parent(t)
			}
			tasks := make([]*procs.Task, n)
			if kind == "supervised" {
				tasks = tasks[:n/4]
			}
			for i := range tasks {
				// Half of the main processes end at once, and leave a child to wait for.
				spec := procs.Spec{Argv: sh(stubborn + " & wait"), Stdout: out.File}
				if i%2 == 1 {
					spec.Argv = sh("exec " + stubborn)
				}
				if parent != nil {
					spec.Cgroup = testcg.Child(t, parent, strconv.Itoa(i), cgroupslib.Limits{})
				} else if kind == "supervised" {
					spec.StateDir = dir + "/" + strconv.Itoa(i)
				}
				tasks[i] = start(t, spec)
			}
			await(t, out, "ready", len(tasks))
			all := announced(t, out)
			lift := shortage.LimitDescriptors(t, free)
			err := atOnce(len(tasks), func(i int) error {
				exit, err := tasks[i].Stop(ctx, nil, time.Duration(i%3)*100*time.Millisecond)
				if err == nil && exit.Signal == 0 {
					err = fmt.Errorf("task %d: %+v", i, exit)
				}
				return err
			})
			lift()
			must.NoError(t, err)
			mustBeDead(t, all...)
		})
	}
}

func TestStopKillsWithWhatItHoldsAndWaitsForDescriptors(t *testing.T) {
	for free := range 2 {
		t.Run(fmt.Sprint(free, "-free"), func(t *testing.T) {
			eachContainment(t, func(t *testing.T, spec procs.Spec) {
				spec.Argv = sh(stubborn + " & exec " + stubborn)
				task, out := startLogged(t, spec, 2)
				all := announced(t, out)
				main, err := unix.PidfdOpen(task.PID(), 0)
				must.NoError(t, err)
				defer unix.Close(main)

				ctx, stopped := testenv.Context(t), make(chan error, 1)
				lift := shortage.LimitDescriptors(t, free)
				go func() {
					_, err := task.Stop(ctx, nil, time.Millisecond)
					stopped <- err
				}()
				testenv.Eventually(t, "the main process to die", func() bool {
					n, _ := unix.Poll([]unix.PollFd{{Fd: int32(main), Events: unix.POLLIN}}, 0)
					return n > 0
				})
				lift()
				must.NoError(t, <-stopped)
				mustBeDead(t, all...)
				must.Eq(t, syscall.SIGKILL, wait(t, task).Signal)
			})
		})
	}
}

// The session of a main process can be listed only until that is reaped.
func TestOrphanOfATaskThatEndsWithNoDescriptorFree(t *testing.T) {
	task, out := startLogged(t, procs.Spec{Argv: sh("(" + stubborn + " &); exec sleep 600")}, 1)
	orphan := announced(t, out)
	lift := shortage.LimitDescriptors(t, 0)
	must.NoError(t, task.Signal(syscall.SIGTERM))
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := task.Wait(brief)
	must.ErrorIs(t, err, context.DeadlineExceeded)
	lift()
	must.Eq(t, syscall.SIGTERM, wait(t, task).Signal)
	stop(t, task, 0)
	mustBeDead(t, orphan...)
}

func TestStopReachesTheBottomOfADeepTree(t *testing.T) {
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		task, out := startLogged(t, procs.Spec{Argv: sh("(setsid " + stubborn + " &); exec sleep 600"), Cgroup: g}, 1)
		daemon := announced(t, out)[0]
		// The cgroups are made as a task would make them, with no controllers handed down.
		for _, dir := range cgroupDirs(g) {
			for range rounds(12, 30, 300) {
				dir = makeCgroupBeneath(t, dir)
			}
			must.NoError(t, os.WriteFile(dir+"/cgroup.procs", []byte(strconv.Itoa(daemon.PID)), 0))
		}
		lift := shortage.LimitDescriptors(t, 8)
		stop(t, task, 0)
		must.NoError(t, g.Remove(testenv.Context(t)))
		lift()
		mustBeDead(t, daemon)
	})
}

// cgroupDirs returns the group's directory in each hierarchy.
func cgroupDirs(g *cgroupslib.Group) (dirs []string) {
	for _, n := range (*cgfs.Group)(g).Nodes() {
		dirs = append(dirs, n.Dir())
	}
	return dirs
}

func makeCgroupBeneath(t *testing.T, parent string) string {
	if _, err := os.Stat(parent + "/cgroup.clone_children"); err == nil { // or a v1 cpuset would have no CPUs
		must.NoError(t, os.WriteFile(parent+"/cgroup.clone_children", []byte("1"), 0))
	}
	must.NoError(t, os.Mkdir(parent+"/n", 0o755))
	return parent + "/n"
}

func init() {
	// It stops the task of a handle with none of root's rights over files.
	testenv.Program("stop-as-owner", func() {
		header, data := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		check(unix.Capget(&header, &data[0]))
		if data[0].Effective&(1<<unix.CAP_DAC_OVERRIDE) != 0 {
			panic("it can read anything")
		}
		var h procs.Handle
		check(json.Unmarshal([]byte(os.Args[1]), &h))
		task, err := procs.Attach(context.Background(), h)
		check(err)
		_, err = task.Stop(context.Background(), nil, 10*time.Millisecond)
		check(err)
	})
}

func TestStopReachesAnUnreadableChildCgroup(t *testing.T) {
	testenv.Root(t)
	eachCgroup(t, func(t *testing.T, g *cgroupslib.Group) {
		task, out := startLogged(t, procs.Spec{Argv: sh("(setsid " + stubborn + " &); exec " + stubborn), Cgroup: g}, 2)
		all := announced(t, out)
		daemon := all[slices.IndexFunc(all, func(p procs.Process) bool { return p.PID != task.PID() })]
		for _, dir := range cgroupDirs(g) {
			dir = makeCgroupBeneath(t, dir)
			must.NoError(t, os.WriteFile(dir+"/cgroup.procs", []byte(strconv.Itoa(daemon.PID)), 0))
			must.NoError(t, os.Chmod(dir, 0))
		}
		handle, err := json.Marshal(task.Handle())
		must.NoError(t, err)
		run(t, procs.Spec{
			Argv:    testenv.Command("stop-as-owner", string(handle)),
			Sandbox: &sandbox.Policy{Capabilities: &sandbox.Capabilities{}},
		})
		mustBeDead(t, all...)
	})
}

type namedSignal string

func (s namedSignal) Signal()        {}
func (s namedSignal) String() string { return string(s) }

func TestHugeNamesGetShortErrors(t *testing.T) {
	ctx, huge := testenv.Context(t), strings.Repeat("n", rounds(1, 1, 64)<<20)
	task := start(t, procs.Spec{Argv: sleeper(), StateDir: stateDir(t)})
	second := func(_ any, err error) error { return err }
	starting := func(change func(*procs.Spec)) error {
		spec := procs.Spec{Argv: sleeper()}
		change(&spec)
		return second(procs.Start(ctx, spec))
	}
	farAway := edit(t, task.Handle(), func(f map[string]any) { f["supervisor"].(map[string]any)["state_dir"] = huge[:1<<20] })
	helped, err := procs.Attach(ctx, task.Handle(), procs.WithHelper(huge))
	keep(t, helped, err)
	for name, err := range map[string]error{
		"Recover":     second(procs.Recover(ctx, huge)),
		"List":        second(procs.List(ctx, huge)),
		"Destroy":     procs.Destroy(ctx, huge),
		"OpenLog":     second(procs.OpenLog(huge)),
		"ParseSignal": second(procs.ParseSignal(huge)),
		"Signal":      task.Signal(namedSignal(huge)),
		"Stop":        second(task.Stop(ctx, namedSignal(huge), 0)),
		"Attach":      second(procs.Attach(ctx, farAway)),
		"Adopt":       second(procs.Adopt(ctx, procs.Process{BootID: huge, PID: task.PID()}, nil)),
		"handle":      new(procs.Handle).UnmarshalJSON([]byte(`{"version":` + strings.Repeat("1", len(huge)) + `}`)),
		"Exec":        second(task.Exec(ctx, procs.Command{Argv: []string{huge}})),
		"Exec's Dir":  second(task.Exec(ctx, procs.Command{Argv: sleeper(), Dir: huge})),
		"WithHelper":  second(helped.Exec(ctx, procs.Command{Argv: sleeper()})),
		"Argv":        starting(func(s *procs.Spec) { s.Argv = []string{huge} }),
		"PATH":        starting(func(s *procs.Spec) { s.Env = []string{"PATH=" + huge} }),
		"Dir":         starting(func(s *procs.Spec) { s.Dir = huge }),
		"NetNS":       starting(func(s *procs.Spec) { s.NetNS = huge }),
		"StateDir":    starting(func(s *procs.Spec) { s.StateDir = huge }),
		"Helper":      starting(func(s *procs.Spec) { s.Helper = huge }),
		"User":        starting(func(s *procs.Spec) { s.User = huge }),
		"Groups":      starting(func(s *procs.Spec) { s.Groups = []string{huge} }),
		"Rlimits":     starting(func(s *procs.Spec) { s.Rlimits = []procs.Rlimit{{Resource: huge}} }),
		"Paths":       starting(func(s *procs.Spec) { s.Sandbox = &sandbox.Policy{Paths: &sandbox.Paths{Read: []string{huge}}} }),
	} {
		must.Error(t, err, must.Sprint(name))
		must.Less(t, 2500, len(err.Error()), must.Sprint(name))
	}
	must.ErrorIs(t, procs.Destroy(ctx, huge), fs.ErrInvalid)
	must.ErrorIs(t, procs.Destroy(ctx, huge), syscall.ENAMETOOLONG)
}

func TestListIsNotHeldUpByStuckDirectories(t *testing.T) {
	parent := t.TempDir()
	start(t, procs.Spec{Argv: sleeper(), StateDir: parent + "/running"})

	// One is locked for good, one is damaged, and one has a supervisor that records nothing.
	for _, name := range []string{"/a-locked", "/b-damaged"} {
		must.NoError(t, os.Mkdir(parent+name, 0o700))
	}
	lock, err := os.Open(parent + "/a-locked")
	must.NoError(t, err)
	defer lock.Close()
	must.NoError(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	must.NoError(t, unix.Mkfifo(parent+"/b-damaged/task.json", 0o600))
	task := start(t, procs.Spec{Argv: sleeper(), StateDir: parent + "/c-unrecorded"})
	supervisor := stat(t, task.PID()).Parent
	must.NoError(t, unix.Kill(supervisor, unix.SIGSTOP))
	testenv.Eventually(t, "the supervisor to stop", func() bool { return stat(t, supervisor).State == 'T' })
	must.NoError(t, task.Signal(os.Kill))
	testenv.Eventually(t, "the task to end", func() bool { return !running(task.Handle().Process()) })

	states, err := procs.List(context.Background(), parent)
	must.NoError(t, err)
	must.Len(t, 4, states)
	must.ErrorIs(t, states[0].Err, context.DeadlineExceeded)
	must.ErrorIs(t, states[1].Err, procs.ErrBadHandle)
	must.ErrorIs(t, states[2].Err, context.DeadlineExceeded)
	must.NoError(t, states[3].Err)
	must.True(t, states[3].Running)
}

func TestManyDestroysWithFewDescriptors(t *testing.T) {
	ctx, parent := testenv.Context(t), t.TempDir()
	var all []procs.Process
	for i := range rounds(3, 40, 400) {
		task := start(t, procs.Spec{Argv: sleeper(), StateDir: parent + "/" + strconv.Itoa(i)})
		all = append(all, task.Handle().Process())
	}
	lift := shortage.LimitDescriptors(t, 64)
	states, err := procs.List(ctx, parent)
	must.NoError(t, err)
	must.NoError(t, atOnce(len(all), func(i int) error { return errors.Join(states[i].Err, procs.Destroy(ctx, states[i].Dir)) }))
	lift()
	mustBeDead(t, all...)
}
