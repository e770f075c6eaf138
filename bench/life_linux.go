package main

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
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
	expect(procNumber(pid, "status", "Uid") == nobody, "process %d has the wrong user", pid)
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

func (w *worker) ourLife(parent *cgroupslib.Group, limits cgroupslib.Limits) life {
	return func(name string, started func(int)) {
		g := must(parent.Create(w.ctx, name, limits))
		spec := realTask(w.sleep)
		spec.Cgroup = g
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
		w.lifeOf("", d, w.ourLife(parent, cgroupslib.Limits{})),
		w.lifeOf("", d, func(name string, started func(int)) {
			dir := top + "/" + name
			check(unix.Mkdir(dir, 0o755))
			fd := must(unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0))
			attr := asNobody()
			attr.UseCgroupFD, attr.CgroupFD = true, fd
			pid := forkExec(w.sleep, attr)
			unix.Close(fd)
			started(pid)
			write(dir+"/cgroup.kill", "1")
			reap(pid)
			check(unix.Rmdir(dir))
		}),
		w.lifeOf(containerd, d, func(name string, started func(int)) {
			m := must(manager.NewChild(name, nil))
			cmd := startAsPeer(w.sleep)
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
			cmd := startAsPeer(w.sleep)
			check(m.AddPid("", cmd.Process.Pid))
			started(cmd.Process.Pid)
			check(oci.WriteFile(dir, "cgroup.kill", "1"))
			reapCommand(cmd)
			check(m.Destroy())
		}),
	}
	r := spaced.race(all...)
	emit(compare("v2 lifecycle, 60 ms idle", r[0], r[1], r[2:]...))
	r = backToBack.race(all...)
	emit(compare("v2 lifecycle, back to back", r[0], r[1], r[2:]...))
}

func lifeV1(w *worker) {
	parent := w.parents[needV1]
	d := dirsOf(parent, five...)
	all := []contender{
		w.lifeOf("", d, w.ourLife(parent, limits)),
		w.lifeOf("", d, func(name string, started func(int)) { w.floorLifeV1(d.child(name), started) }),
		w.lifeOf(containerd, d, func(name string, started func(int)) {
			m := d.child(name).containerdNew(containerdLimits)
			cmd := startAsPeer(w.sleep)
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
			cmd := startAsPeer(w.sleep)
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
	emit(compare("v1 lifecycle, 60 ms idle", r[0], r[1], r[2:]...))
	r = backToBack.race(all...)
	emit(compare("v1 lifecycle, back to back", r[0], r[1], r[2:]...))
}

// floorLifeV1 forks from a thread that it moves into the cgroups and back, which no
// library may do: a kill or a freeze would hit the caller.
func (w *worker) floorLifeV1(d dirs, started func(int)) {
	distinct := slices.Compact(slices.Sorted(maps.Values(d)))
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, dir := range distinct {
		check(unix.Mkdir(dir, 0o755))
		write(dir+"/tasks", "0")
	}
	for file, value := range d.limitFiles() {
		write(file, value)
	}
	pid := forkExec(w.sleep, asNobody())
	for _, dir := range distinct {
		write(dir+"/../../tasks", "0")
	}
	started(pid)
	check(unix.Kill(pid, unix.SIGKILL))
	reap(pid)
	for _, dir := range distinct {
		check(unix.Rmdir(dir))
	}
}
