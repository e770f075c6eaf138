package main

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	oci "github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs"
)

// Moving a process takes a system-wide lock whose first writer waits for an RCU
// grace period. Back to back the lock stays warm; on a real node it does not.
var (
	spaced     = schedule{rounds: 31, idle: 60 * time.Millisecond}
	backToBack = schedule{rounds: 5, burst: 25}
)

// A life makes the cgroup called name, starts the workload there, calls started,
// kills and reaps the workload, and removes the cgroup.
type life func(name string, started func(pid int))

func (w *worker) lifeOf(who string, parent dirs, f life) contender {
	return contender{who, func(l *lap) {
		name := w.name()
		d := parent.child(name)
		started := func(int) {}
		if l.rehearsal {
			started = d.verify
		}
		l.time(func() { f(name, started) })
		d.verifyGone()
	}}
}

// verify checks that the workload runs in d, under the limits.
func (d dirs) verify(pid int) {
	eventually("the workload", func() bool { return read("/proc/"+strconv.Itoa(pid)+"/comm") == "sleep" })
	for _, dir := range d {
		expect(read(dir+"/cgroup.procs") == strconv.Itoa(pid), "%s does not hold process %d", dir, pid)
	}
	for file, want := range d.limitFiles() {
		expect(read(file) == want, "%s is not %s", file, want)
	}
}

func (d dirs) verifyGone() {
	for _, dir := range d {
		_, err := os.Stat(dir)
		expect(errors.Is(err, fs.ErrNotExist), "%s is still there", dir)
	}
}

func (d dirs) limitFiles() map[string]string {
	if d["memory"] == "" {
		return nil
	}
	return map[string]string{
		d["memory"] + "/memory.limit_in_bytes": strconv.Itoa(memoryMax),
		d["cpu"] + "/cpu.shares":               strconv.Itoa(cpuShares),
		d["pids"] + "/pids.max":                strconv.Itoa(pidsMax),
	}
}

func (w *worker) ourLife(parent *cgroupslib.Group, limits cgroupslib.Limits, spec procs.Spec) life {
	return func(name string, started func(int)) {
		g := must(parent.Create(w.ctx, name, limits))
		spec.Argv, spec.Cgroup = w.sleep, g
		task := must(procs.Start(w.ctx, spec))
		started(task.PID())
		w.stop(task)
		check(g.Remove(w.ctx))
	}
}

func lifeV2(w *worker) {
	parent := w.parents[needV2]
	d, top := dirsOf(parent, ""), parent.Dir("")
	manager := containerdV2(top)
	all := []contender{
		// A helper that does not exist proves that none is used.
		w.lifeOf("", d, w.ourLife(parent, cgroupslib.Limits{}, procs.Spec{Helper: w.program("missing")})),
		w.lifeOf("", d, func(name string, started func(int)) {
			dir := top + "/" + name
			check(unix.Mkdir(dir, 0o755))
			fd := must(unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0))
			pid := forkExec(w.sleep, &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: fd})
			unix.Close(fd)
			started(pid)
			write(dir+"/cgroup.kill", "1")
			reap(pid)
			check(unix.Rmdir(dir))
		}),
		w.lifeOf(containerd, d, func(name string, started func(int)) {
			m := must(manager.NewChild(name, nil))
			cmd := w.startSleep()
			check(m.AddProc(uint64(cmd.Process.Pid)))
			started(cmd.Process.Pid)
			check(m.Kill())
			reapCommand(cmd)
			check(m.Delete())
		}),
		w.lifeOf(opencontainers, d, func(name string, started func(int)) {
			dir := top + "/" + name
			check(os.Mkdir(dir, 0o755))
			m := ociV2(dir)
			cmd := w.startSleep()
			check(m.AddPid("", cmd.Process.Pid))
			started(cmd.Process.Pid)
			check(oci.WriteFile(dir, "cgroup.kill", "1"))
			reapCommand(cmd)
			check(m.Destroy())
		}),
	}
	r := spaced.race(all...)
	emit(compare("v2 lifecycle, 60 ms idle", 8, r[0], r[1], r[2:]...))
	r = backToBack.race(all...)
	emit(compare("v2 lifecycle, back to back", 0, r[0], r[1], r[2:]...))
}

func lifeV1(w *worker) {
	parent := w.parents[needV1]
	d := dirsOf(parent, five...)
	all := []contender{
		w.lifeOf("", d, w.ourLife(parent, limits, procs.Spec{})),
		// An OOM score takes the helper.
		w.lifeOf("", d, w.ourLife(parent, limits, procs.Spec{OOMScoreAdj: new(100)})),
		w.lifeOf("", d, w.ourLife(parent, limits, procs.Spec{OOMScoreAdj: new(100), Helper: w.program("helper")})),
		w.lifeOf("through a helper", d, func(name string, started func(int)) { w.floorLifeV1(d.child(name), started) }),
		w.lifeOf(containerd, d, func(name string, started func(int)) {
			m := d.child(name).containerdNew(containerdLimits)
			cmd := w.startSleep()
			check(m.AddProc(uint64(cmd.Process.Pid)))
			started(cmd.Process.Pid)
			for _, p := range must(m.Processes("freezer", true)) {
				check(unix.Kill(p.Pid, unix.SIGKILL))
			}
			reapCommand(cmd)
			check(m.Delete())
		}),
		w.lifeOf(opencontainers, d, func(name string, started func(int)) {
			child := d.child(name)
			m := child.oci(ociLimits)
			cmd := w.startSleep()
			check(m.Apply(cmd.Process.Pid))
			check(m.Set(ociLimits))
			started(cmd.Process.Pid)
			// The manager's method of this name needs the devices controller.
			for _, pid := range must(oci.GetAllPids(child["freezer"])) {
				check(unix.Kill(pid, unix.SIGKILL))
			}
			reapCommand(cmd)
			check(m.Destroy())
		}),
	}
	r := spaced.race(all...)
	emit(compare("v1 lifecycle, 60 ms idle", 1.8, r[0], r[3], r[4:]...),
		compare("The same through the helper", 0, r[1], r[3], r[4:]...),
		compare("The same through a dedicated helper", 0, r[2], r[3], r[4:]...))
	r = backToBack.race(all...)
	emit(compare("v1 lifecycle, back to back", 0, r[0], r[3], r[4:]...))
}

func (w *worker) floorLifeV1(d dirs, started func(int)) {
	distinct := slices.Compact(slices.Sorted(maps.Values(d)))
	argv := []string{w.program("join")}
	for _, dir := range distinct {
		check(unix.Mkdir(dir, 0o755))
		argv = append(argv, dir+"/tasks")
	}
	for file, value := range d.limitFiles() {
		write(file, value)
	}
	execed, held, err := os.Pipe()
	check(err)
	pid := forkExec(slices.Concat(argv, []string{"--"}, w.sleep), nil, held.Fd())
	held.Close()
	must(io.ReadAll(execed))
	execed.Close()
	started(pid)
	check(unix.Kill(pid, unix.SIGKILL))
	reap(pid)
	for _, dir := range distinct {
		check(unix.Rmdir(dir))
	}
}

// startV2 times the start alone.
func startV2(w *worker) {
	parent := w.parents[needV2]
	ours := func(spec procs.Spec) contender {
		return contender{"", func(l *lap) {
			spec.Argv, spec.Cgroup = w.sleep, must(parent.Create(w.ctx, w.name(), cgroupslib.Limits{}))
			var task *procs.Task
			l.time(func() { task = must(procs.Start(w.ctx, spec)) })
			dirsOf(spec.Cgroup, "").verify(task.PID())
			if spec.OOMScoreAdj != nil {
				expect(read("/proc/"+strconv.Itoa(task.PID())+"/oom_score_adj") == "100", "the OOM score was not set")
			}
			supervised := procNumber(task.PID(), "status", "PPid") != os.Getpid()
			expect(supervised == (spec.StateDir != ""), "the task has the wrong parent")
			w.stop(task)
			if supervised {
				check(procs.Destroy(w.ctx, spec.StateDir))
			}
			check(spec.Cgroup.Remove(w.ctx))
		}}
	}
	// create makes the cgroup, and returns what puts a process in it.
	peer := func(who string, create func(name string) (add func(pid int) error)) contender {
		return contender{who, func(l *lap) {
			name := w.name()
			add := create(name)
			var cmd *exec.Cmd
			l.time(func() {
				cmd = w.startSleep()
				check(add(cmd.Process.Pid))
			})
			dirsOf(parent, "").child(name).verify(cmd.Process.Pid)
			check(cmd.Process.Kill())
			reapCommand(cmd)
			check(must(parent.Child(name)).Remove(w.ctx))
		}}
	}
	// This program links every peer, whose init functions would run in its helper.
	helper := w.program("helper")
	r := schedule{rounds: 21, idle: spaced.idle}.race(
		ours(procs.Spec{}),
		ours(procs.Spec{OOMScoreAdj: new(100), Helper: helper}),
		ours(procs.Spec{StateDir: "/run/state", Helper: helper}),
		peer(containerd, func(name string) func(int) error {
			m := must(containerdV2(parent.Dir("")).NewChild(name, nil))
			return func(pid int) error { return m.AddProc(uint64(pid)) }
		}),
		peer(opencontainers, func(name string) func(int) error {
			dir := parent.Dir("") + "/" + name
			check(os.Mkdir(dir, 0o755))
			m := ociV2(dir)
			return func(pid int) error { return m.AddPid("", pid) }
		}))
	emit(compare("v2 start alone, direct", 0, r[0], result{}, r[3:]...),
		compare("v2 start alone, through a dedicated helper", 0, r[1], result{}, r[3:]...),
		compare("v2 start alone, supervised", 0, r[2], result{}, r[3:]...))
}
