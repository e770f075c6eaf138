package main

import (
	"bufio"
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

var (
	seed  = flag.Uint64("crash.seed", 1, "seed of TestCrashes")
	count = flag.Int("crash.count", 0, "how many crashes; CORRAL_FULL=1 gives the time for many")
)

// The workload ignores SIGTERM and leaves a daemon, so every stop has to kill.
const stubbornScript = `trap '' TERM; (setsid sleep 3000 &); exec sleep 3000`

// A crasher kills the driver or a supervisor, and knows what must be left.
type crasher struct {
	*installation
	*bystanders
	random *rand.Rand
	id     string
	can    map[string]bool // as doctor says

	tasks   map[string]Status        // as ps last listed them
	windows map[string]time.Duration // about how long each kind of round runs
	orphans map[string]bool          // whose supervisor was killed
	crashes map[string]int
	swept   int // crashes after which gc had something to remove
	serial  int
}

// TestCrashes sends SIGKILL at random moments, runs gc, and looks at the machine
// without the library. The seed fixes the choices, but not the scheduler.
func TestCrashes(t *testing.T) {
	testenv.Root(t)
	stranger := newStranger(t)
	c := &crasher{
		installation: install(t, nil), random: rand.New(rand.NewPCG(*seed, 0)),
		can: map[string]bool{}, windows: map[string]time.Duration{}, crashes: map[string]int{},
		orphans: map[string]bool{},
	}
	began := time.Now()
	for _, check := range decode[Fingerprint](t, c.ok("doctor")).Checks {
		c.can[check.Name] = check.Available
	}
	c.windows[""] = time.Since(began)
	c.id = c.storeID()
	c.bystanders = newBystanders(t, stranger, c.id, c.can["netns"])

	quick := 25
	if testenv.InGuest() {
		quick = 4
	}
	for total := 0; total < cmp.Or(*count, testenv.Rounds(quick, 1000)); {
		if c.round() {
			total++
		}
	}
	for name := range c.tasks {
		c.ok("rm", "-f", name)
	}
	c.tasks = nil
	c.mustMatchMachine("the end")
	t.Logf("seed %d: crashes %v; gc had something to remove after %d", *seed, c.crashes, c.swept)
}

// plan picks a command, and the task that it is about.
func (c *crasher) plan() (args []string, name string) {
	names := slices.Sorted(maps.Keys(c.tasks))
	if c.random.IntN(4) >= len(names) { // so it often runs out of tasks, and of a parent
		c.serial++
		name = "t" + strconv.Itoa(c.serial)
		args = []string{"start", "-pids=20", "-env=TASK=" + c.id + "/" + name}
		reserved := slices.ContainsFunc(names, func(n string) bool { return c.tasks[n].Cores > 0 })
		if c.random.IntN(2) == 0 && c.can["cpuset"] && c.spareCPU && !reserved {
			args = append(args, "-cores=1")
		}
		if c.random.IntN(2) == 0 && c.can["netns"] {
			args = append(args, "-netns")
		}
		if c.random.IntN(2) == 0 && c.can["isolation"] {
			args = append(args, "-isolate")
		}
		return append(args, name, "sh", "-c", stubbornScript), name
	}
	name = names[c.random.IntN(len(names))]
	switch n := c.random.IntN(4); {
	case n < 2 && c.tasks[name].State == running:
		return []string{"stop", "-grace=5ms", name}, name
	case n == 2:
		return []string{"rm", "-f", name}, name
	}
	// Give gc a whole task to remove, as a start that died at its last step does.
	must.NoError(c.t, os.Remove(c.dir+"/tasks/"+name+"/record.json"))
	return []string{"gc"}, name
}

// round reports whether its SIGKILL came in time.
func (c *crasher) round() bool {
	args, name := c.plan()
	verb, victim := args[0], "driver"
	if verb == "start" && c.random.IntN(2) == 0 {
		victim = "nobody" // or the other commands would seldom have a task
	} else if c.random.IntN(3) == 0 {
		victim = "supervisor"
	}
	crashed, succeeded, output := c.crash(args, victim, c.tasks[name])
	what := fmt.Sprintf("%q with the %s killed (%v): %s", args, victim, crashed, output)
	// Only a start may fail for the loss of a supervisor.
	must.True(c.t, succeeded || crashed && (victim == "driver" || verb == "start"), must.Sprint(what))

	if crashed && victim == "supervisor" {
		c.orphans[name] = true
	}

	time.Sleep(5 * time.Millisecond) // the grace period of a stop
	swept := decode[Swept](c.t, c.ok("gc"))
	before := c.tasks
	c.tasks = map[string]Status{}
	for _, s := range decode[[]Status](c.t, c.ok("ps")) {
		c.tasks[s.Name] = s
		must.True(c.t, s.Name == name || before[s.Name].Name != "", must.Sprint(s.Name, " came back after ", what))
		must.Eq(c.t, s.StopBy.IsZero(), s.State == running, must.Sprintf("%+v after %s", s, what))
		// Without a supervisor, an exit is known only if init reaps the task just then.
		must.True(c.t, s.State == running || s.State == exited || s.State == lost && c.orphans[s.Name], must.Sprintf("%+v after %s", s, what))
	}
	for other, was := range before {
		if now := c.tasks[other]; other != name {
			must.Eq(c.t, other, now.Name, must.Sprint(what))
			must.Eq(c.t, was.State == running, now.State == running, must.Sprint(other, " after ", what))
			must.True(c.t, was.State != running || was.PID == now.PID, must.Sprint(other, " after ", what))
		}
	}
	// A command that was killed has done all or nothing. Any other did as it said.
	s, listed := c.tasks[name]
	switch killed := crashed && victim == "driver"; {
	case verb == "stop":
		must.True(c.t, listed && (killed || s.State != running), must.Sprint(what))
	case verb == "gc" || !killed:
		must.Eq(c.t, verb == "start" && succeeded, listed, must.Sprint(what))
	}
	c.mustMatchMachine(what)

	if crashed {
		c.crashes[victim+" in "+verb]++
		if len(swept.Tasks)+len(swept.Cgroups)+len(swept.Namespaces) > 0 {
			c.swept++
		}
	}
	return crashed
}

// crash runs a command, half the time from the bystander's cgroup, and kills the victim.
func (c *crasher) crash(args []string, victim string, task Status) (crashed, succeeded bool, output string) {
	script := `echo; exec "$@" >&2`
	if c.random.IntN(2) == 0 {
		script = "echo $$ >" + c.cgroup + "/cgroup.procs || exit; " + script
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(c.ctx, "sh", append([]string{"-c", script, "sh"}, c.argv(args...)...)...)
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	must.NoError(c.t, err)
	must.NoError(c.t, cmd.Start())
	_, err = bufio.NewReader(stdout).ReadByte()
	must.NoError(c.t, ignore(err, io.EOF))
	began, done := time.Now(), make(chan struct{})
	go func() {
		succeeded = cmd.Wait() == nil
		close(done)
	}()

	// The moment is uniform in a window that grows until a kill comes too late.
	kind := victim + " in " + args[0]
	window := cmp.Or(c.windows[kind], c.windows[""])
	select {
	case <-done:
	case <-time.After(time.Duration(c.random.Float64() * float64(window))):
	}
	switch {
	case victim == "nobody":
	case victim == "driver":
		_ = cmd.Process.Kill() // it may have ended
	case args[0] == "start":
		crashed = c.killChild(cmd.Process.Pid, done)
	case task.State == running:
		crashed = c.kill(parentOf(task.PID), done, func(pid int) bool { return parentOf(task.PID) == pid })
	}
	<-done
	if crashed = crashed || cmd.ProcessState.ExitCode() < 0; crashed {
		c.windows[kind] = window + window/10
	} else {
		c.windows[kind] = time.Since(began)
	}
	return crashed, succeeded, stderr.String()
}

// killChild kills a start's supervisor as soon as there is one.
func (c *crasher) killChild(driver int, done <-chan struct{}) bool {
	for ; !ended(done); time.Sleep(200 * time.Microsecond) {
		for _, pid := range slices.Backward(allPIDs()) {
			if c.isDriver(pid) && c.kill(pid, done, func(pid int) bool { return parentOf(pid) == driver }) {
				return true
			}
		}
	}
	return false
}

// kill pins a process before it looks whether that is the supervisor that is meant.
func (c *crasher) kill(pid int, done <-chan struct{}, meant func(pid int) bool) bool {
	p, err := os.FindProcess(pid)
	must.NoError(c.t, err)
	defer p.Release() //nolint:errcheck // it cannot fail
	return c.isDriver(pid) && meant(pid) && !ended(done) && p.Kill() == nil
}

func ended(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// mustMatchMachine gives processes that are dying a few seconds to go.
func (c *crasher) mustMatchMachine(after string) {
	c.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		faults := slices.Concat(c.processFaults(), c.cgroupFaults(), c.nameFaults(), c.harm())
		if len(faults) == 0 {
			return
		} else if time.Now().After(deadline) {
			c.t.Fatalf("seed %d, after %s\n%s", *seed, after, strings.Join(faults, "\n"))
		}
	}
}
