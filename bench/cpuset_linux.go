package main

import (
	"os"
	"slices"
	"strconv"

	oci "github.com/opencontainers/cgroups"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	k8s "k8s.io/utils/cpuset"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/procs"
)

func cpuSets(*worker) {
	const left, right, want = "0-63,128-191", "64-127,192-255", "0-255"
	printer := func(name string, f func() string) contender {
		return contender{name, func(l *lap) {
			var got string
			l.timeEach(100, func() { got = f() })
			expect(got == want, "%s printed %q", name, got)
		}}
	}
	r := schedule{rounds: 51}.race(
		printer("", func() string { return must(cpuset.Parse(left)).Union(must(cpuset.Parse(right))).String() }),
		printer("k8s.io/utils", func() string { return must(k8s.Parse(left)).Union(must(k8s.Parse(right))).String() }))
	emit(compare("Parse, union and print 256 CPUs", r[0], result{}, r[1]))
}

// A reservation takes one CPU from sharing tasks, each of which has a process.
type reservation struct {
	*worker
	parent          *cgroupslib.Group // has the cpuset and freezer controllers
	core            cpuset.Set
	all, rest, mems string
}

// taking checks in the rehearsal that the process pid loses the CPU.
func (r reservation) taking(name string, pid int, reserveAndRelease func(reserved func())) contender {
	allowed := func(want string) {
		got := procField(pid, "status", "Cpus_allowed_list")
		expect(got == want, "%s left a sharing task on %s, not %s", name, got, want)
	}
	return contender{name, func(l *lap) {
		reserved := func() {}
		if l.rehearsal {
			reserved = func() { allowed(r.rest) }
		}
		l.time(func() { reserveAndRelease(reserved) })
		allowed(r.all)
	}}
}

func (r reservation) ours(n int) contender {
	p := must(cpuset.OpenPartition(r.ctx, must(r.parent.Create(r.ctx, r.name(), cgroupslib.Limits{}))))
	pid := 0
	for range n {
		g := must(p.Share(r.ctx, r.name(), cgroupslib.Limits{}))
		task := must(procs.Start(r.ctx, procs.Spec{Argv: r.sleep, Cgroup: g}))
		pid = task.PID()
	}
	return r.taking("", pid, func(reserved func()) {
		must(p.Reserve(r.ctx, "reserver", r.core, cgroupslib.Limits{}))
		reserved()
		check(p.Release(r.ctx, "reserver"))
	})
}

// make makes a cpuset with n processes, and returns the last.
func (r reservation) make(dir, cpus string, n int) (pid int) {
	check(unix.Mkdir(dir, 0o755))
	write(dir+"/cpuset.cpus", cpus)
	write(dir+"/cpuset.mems", r.mems)
	for range n {
		pid = r.startSleep().Process.Pid
		write(dir+"/cgroup.procs", strconv.Itoa(pid))
	}
	return pid
}

func (r reservation) floor(n int) contender {
	pool, own := r.parent.Dir("cpuset")+"/pool", r.parent.Dir("cpuset")+"/reserver"
	freezer := r.parent.Dir("freezer") + "/reserver"
	return r.taking("", r.make(pool, r.all, n), func(reserved func()) {
		check(unix.Mkdir(freezer, 0o755))
		r.make(own, r.core.String(), 0)
		write(pool+"/cpuset.cpus", r.rest)
		reserved()
		check(unix.Rmdir(own))
		check(unix.Rmdir(freezer))
		write(pool+"/cpuset.cpus", r.all)
	})
}

// peers rewrite a cpuset for each task.
func (r reservation) peers(n int) []contender {
	top := dirsOf(r.parent, "cpuset")
	var byContainerd, byOCI []func(cpus string)
	pid := 0
	for range n {
		d := top.child(r.name())
		pid = r.make(d["cpuset"], r.all, 1)
		one, two := d.containerdLoad(), d.oci(&oci.Resources{})
		byContainerd = append(byContainerd, func(cpus string) { check(one.Update(&specs.LinuxResources{CPU: &specs.LinuxCPU{Cpus: cpus}})) })
		byOCI = append(byOCI, func(cpus string) { check(two.Set(&oci.Resources{CpusetCpus: cpus, SkipDevices: true})) })
	}
	both := dirsOf(r.parent, "cpuset", "freezer")
	peer := func(name string, setters []func(string), create func() (remove func() error)) contender {
		return r.taking(name, pid, func(reserved func()) {
			remove := create()
			for _, set := range setters {
				set(r.rest)
			}
			reserved()
			check(remove())
			for _, set := range setters {
				set(r.all)
			}
		})
	}
	return []contender{
		peer(containerd, byContainerd, func() func() error {
			return both.child("reserver").containerdNew(&specs.LinuxResources{CPU: &specs.LinuxCPU{Cpus: r.core.String()}}).Delete
		}),
		peer(opencontainers, byOCI, func() func() error {
			m := both.child("reserver").oci(&oci.Resources{CpusetCpus: r.core.String()})
			check(m.Apply(-1))
			return m.Destroy
		}),
	}
}

func reserveCore(w *worker) {
	parent := w.parents[needCpuset]
	all := must(cpuset.Effective(parent))
	core := must(cpuset.Of(slices.Max(slices.Collect(all.All()))))
	check(cpuset.ResetAffinity(os.Getpid()))
	v := reservation{w, parent, core, all.String(), all.Difference(core).String(), read(parent.Dir("cpuset") + "/cpuset.mems")}
	r := schedule{rounds: 11}.race(append([]contender{v.ours(400), v.floor(400)}, v.peers(400)...)...)
	emit(compare("Reserve and release a core beside 400 tasks", r[0], r[1], r[2:]...))
	r = schedule{rounds: 21}.race(v.ours(sizes[0]), v.ours(sizes[1]))
	note("beside 1,000 tasks: %s", growth(r[0].median, r[1].median))
}
