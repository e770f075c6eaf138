package main

import (
	"errors"
	"testing"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2"
	oci "github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
)

// A reading has one figure from each controller, to show that it was read.
type reading struct{ cpu, memory, pids uint64 }

// sampled is the size of the task whose cgroup is read.
const sampled = 3

func ourReading(s cgroupslib.Stats, err error) reading {
	check(err)
	return reading{uint64(s.CPU.Total.Value), s.Memory.Current.Value, s.Pids.Current.Value}
}

func ociReading(s *oci.Stats, err error) reading {
	check(err)
	return reading{s.CpuStats.CpuUsage.TotalUsage, s.MemoryStats.Usage.Usage, s.PidsStats.Current}
}

// The files that corral reads, by controller.
var (
	filesV1 = map[string][]string{
		"cpuacct": {"cpuacct.usage", "cpuacct.stat"},
		"cpu":     {"cpu.stat"},
		"memory":  {"memory.usage_in_bytes", "memory.max_usage_in_bytes", "memory.stat", "memory.oom_control"},
		"pids":    {"pids.peak", "pids.events", "pids.current"},
	}
	filesV2 = map[string][]string{"": {
		"cpu.stat", "memory.peak", "memory.swap.current", "memory.current", "memory.stat", "memory.events",
		"pids.peak", "pids.events", "pids.current", "io.stat", "cpu.pressure", "memory.pressure", "io.pressure",
	}}
)

// A floor reads the files of a cgroup that corral does, and parses nothing.
type floor struct {
	names map[string][]string // by directory
	fds   []int
}

func openFloor(g *cgroupslib.Group, files map[string][]string) floor {
	f := floor{names: map[string][]string{}}
	for controller, names := range files {
		dir := g.Dir(controller)
		for _, name := range names {
			fd, err := unix.Open(dir+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			if errors.Is(err, unix.ENOENT) {
				continue
			}
			f.names[dir], f.fds = append(f.names[dir], name), append(f.fds, must(fd, err))
		}
	}
	expect(len(f.fds) > 0, "%s has no files to read", g)
	return f
}

func (f floor) reread(buf []byte) {
	for _, fd := range f.fds {
		must(unix.Pread(fd, buf, 0))
	}
}

// reopen opens all the files first, which is faster than taking them one by one.
func (f floor) reopen(buf []byte) {
	again := floor{fds: make([]int, 0, 16)}
	for path, names := range f.names {
		dir := must(unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0))
		for _, name := range names {
			again.fds = append(again.fds, must(unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)))
		}
		unix.Close(dir)
	}
	again.reread(buf)
	again.close()
}

func (f floor) close() {
	for _, fd := range f.fds {
		unix.Close(fd)
	}
}

func statsV1(w *worker) {
	g := must(w.parents[needV1].Create(w.ctx, w.name(), limits))
	d := dirsOf(g, five...)
	one, two := d.containerdLoad(), d.oci(ociLimits)
	w.stats("v1", g, 20, filesV1, func() reading {
		s := must(one.Stat())
		return reading{s.CPU.Usage.Total, s.Memory.Usage.Usage, s.Pids.Current}
	}, func() reading { return ociReading(two.GetStats()) })
}

func statsV2(w *worker) {
	g := must(w.parents[needGuest].Create(w.ctx, w.name(), limits))
	one, two := containerdV2(g.Dir("")), ociV2(g.Dir(""))
	w.stats("v2 (emulated)", g, 3, filesV2, func() reading {
		s := must(one.StatFiltered(cgroup2.StatCPU | cgroup2.StatMemory | cgroup2.StatMemoryEvents | cgroup2.StatPids | cgroup2.StatIO))
		return reading{s.CPU.UsageUsec * 1000, s.Memory.Usage, s.Pids.Current}
	}, func() reading {
		return ociReading(two.Stats(&oci.StatsOptions{Controllers: oci.CPU | oci.Memory | oci.Pids | oci.IO}))
	})
}

// stats races the readers of g.
func (w *worker) stats(version string, g *cgroupslib.Group, batch int, files map[string][]string, byContainerd, byOCI func() reading) {
	task := w.startFamily(g, sampled)
	defer w.stop(task)
	time.Sleep(200 * time.Millisecond)
	sampler := must(g.Sampler())
	defer sampler.Close()
	bySampler := func() reading { return ourReading(sampler.Sample()) }
	byStats := func() reading { return ourReading(g.Stats()) }

	reader := func(name string, f func() reading) contender {
		return contender{name, func(l *lap) {
			var got reading
			before := byStats()
			l.timeEach(batch, func() { got = f() })
			after := byStats()
			expect(got.pids == sampled && got.memory > 0 && got.cpu > 0 && before.cpu <= got.cpu && got.cpu <= after.cpu,
				"%s read %+v between %+v and %+v", name, got, before, after)
			if l.rehearsal { // so that a reader that repeated itself would fail
				check(errors.Join(task.Signal(unix.SIGSTOP), task.Signal(unix.SIGCONT)))
				eventually("the task to use some CPU", func() bool { return byStats().cpu > after.cpu })
			}
		}}
	}
	raw, buf := openFloor(g, files), make([]byte, 8192)
	defer raw.close()
	bare := func(read func([]byte)) contender {
		return contender{"", func(l *lap) {
			byStats() // as before every other lap, so that the caches are as warm
			l.timeEach(batch, func() { read(buf) })
		}}
	}
	r := schedule{rounds: 101}.race(
		reader("", bySampler), reader("", byStats), bare(raw.reread), bare(raw.reopen),
		reader(containerd, byContainerd), reader(opencontainers, byOCI))

	allocs := func(f func() reading) float64 { return testing.AllocsPerRun(20, func() { f() }) }
	emit(compare(version+" stats, `Sampler`", r[0], r[2], r[4:]...), compare(version+" stats, `Stats`", r[1], r[3], r[4:]...))
	note("%s allocations in a sample: Sampler %.0f, Stats %.0f, containerd %.0f, opencontainers %.0f",
		version, allocs(bySampler), allocs(byStats), allocs(byContainerd), allocs(byOCI))
}
