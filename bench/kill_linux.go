package main

import (
	"bytes"
	"time"

	oci "github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
)

// A killer prepares to kill a cgroup's processes. What it returns is timed, and
// returns once the cgroup is empty.
type killer func(*cgroupslib.Group) (kill func())

func (w *worker) killing(name string, parent *cgroupslib.Group, n int, prepare killer) contender {
	return contender{name, func(l *lap) {
		g := must(parent.Create(w.ctx, w.name(), cgroupslib.Limits{}))
		task := w.startFamily(g, n)
		l.time(prepare(g))
		expect(len(must(g.Procs())) == 0, "%s left processes", name)
		must(task.Wait(w.ctx))
		check(task.Close())
		// The worker is PID 1, and so the parent of whatever the shell did not reap.
		for {
			if _, err := unix.Wait4(-1, nil, 0, nil); err != nil {
				break
			}
		}
		check(g.Remove(w.ctx))
	}}
}

// pollUntil is how a peer's caller learns that a cgroup is empty.
func pollUntil(done func() bool) {
	for !done() {
		time.Sleep(time.Millisecond)
	}
}

func (w *worker) kill(version string, parent *cgroupslib.Group, floor killer, peerName string, peer killer) {
	ours := func(g *cgroupslib.Group) func() { return func() { check(g.Kill(w.ctx)) } }
	r := schedule{rounds: 7, cold: true}.race(
		w.killing("", parent, sizes[0], ours), w.killing("", parent, sizes[1], ours),
		w.killing("", parent, sizes[1], floor), w.killing(peerName, parent, sizes[1], peer))
	emit(compare(version+" kill of 1,000 processes", r[1], r[2], r[3]))
	note("1,000 processes: %s", growth(r[0].median, r[1].median))
}

func killV1(w *worker) {
	buf := make([]byte, 16)
	awaitEmpty := func(g *cgroupslib.Group) {
		pollUntil(func() bool { return len(readInto(g.Dir("freezer")+"/cgroup.procs", buf)) == 0 })
	}
	w.kill("v1", w.parents[needV1], func(g *cgroupslib.Group) func() {
		pids := must(g.Procs())
		return func() {
			for _, pid := range pids {
				check(unix.Kill(pid, unix.SIGKILL))
			}
			awaitEmpty(g)
		}
	}, opencontainers, func(g *cgroupslib.Group) func() {
		m, dir := dirsOf(g, five...).oci(&oci.Resources{}), g.Dir("freezer")
		return func() {
			// The freeze is what makes it safe to signal by PID.
			check(m.Freeze(oci.Frozen))
			for _, pid := range must(oci.GetAllPids(dir)) {
				check(unix.Kill(pid, unix.SIGKILL))
			}
			check(m.Freeze(oci.Thawed))
			awaitEmpty(g)
		}
	})
}

func killV2(w *worker) {
	buf := make([]byte, 64)
	awaitEmpty := func(g *cgroupslib.Group) {
		pollUntil(func() bool { return bytes.Contains(readInto(g.Dir("")+"/cgroup.events", buf), []byte("populated 0")) })
	}
	w.kill("v2", w.parents[needV2], func(g *cgroupslib.Group) func() {
		return func() {
			write(g.Dir("")+"/cgroup.kill", "1")
			awaitEmpty(g)
		}
	}, containerd, func(g *cgroupslib.Group) func() {
		m := containerdV2(g.Dir(""))
		return func() {
			check(m.Kill())
			awaitEmpty(g)
		}
	})
}
