package main

import (
	"fmt"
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

func statsV1(w *worker) {
	g := must(w.parents[needV1].Create(w.ctx, w.name(), limits))
	d := dirsOf(g, five...)
	one, two := d.containerdLoad(), d.oci(ociLimits)
	w.stats("v1", g, 20, map[string][]string{
		"cpuacct": {"cpuacct.usage", "cpuacct.stat"},
		"cpu":     {"cpu.stat"},
		"memory":  {"memory.usage_in_bytes", "memory.max_usage_in_bytes", "memory.stat", "memory.oom_control"},
		"pids":    {"pids.peak", "pids.events", "pids.current"},
	}, func() reading {
		s := must(one.Stat())
		return reading{s.CPU.Usage.Total, s.Memory.Usage.Usage, s.Pids.Current}
	}, func() reading { return ociReading(two.GetStats()) })
}

func statsV2(w *worker) {
	g := must(w.parents[needGuest].Create(w.ctx, w.name(), limits))
	one, two := containerdV2(g.Dir("")), ociV2(g.Dir(""))
	w.stats("v2 (emulated)", g, 3, map[string][]string{"": {
		"cpu.stat", "memory.peak", "memory.swap.current", "memory.current", "memory.stat", "memory.events",
		"pids.peak", "pids.events", "pids.current", "io.stat", "cpu.pressure", "memory.pressure", "io.pressure",
	}}, func() reading {
		s := must(one.StatFiltered(cgroup2.StatCPU | cgroup2.StatMemory | cgroup2.StatMemoryEvents | cgroup2.StatPids | cgroup2.StatIO))
		return reading{s.CPU.UsageUsec * 1000, s.Memory.Usage, s.Pids.Current}
	}, func() reading {
		return ociReading(two.Stats(&oci.StatsOptions{Controllers: oci.CPU | oci.Memory | oci.Pids | oci.IO}))
	})
}

// stats races the readers of g. The floor reads the files that corral does, and
// parses nothing.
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
		}}
	}
	var paths []string
	var fds []int
	for controller, names := range files {
		for _, name := range names {
			path := g.Dir(controller) + "/" + name
			if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
				defer unix.Close(fd)
				paths, fds = append(paths, path), append(fds, fd)
			}
		}
	}
	buf := make([]byte, 8192)
	r := schedule{rounds: 101}.race(
		reader("", bySampler), reader("", byStats),
		contender{"", func(l *lap) {
			l.timeEach(batch, func() {
				for _, fd := range fds {
					must(unix.Pread(fd, buf, 0))
				}
			})
		}},
		contender{"", func(l *lap) {
			l.timeEach(batch, func() {
				for _, path := range paths {
					readInto(path, buf)
				}
			})
		}},
		reader(containerd, byContainerd), reader(opencontainers, byOCI))

	allocs := func(f func() reading) float64 { return testing.AllocsPerRun(20, func() { f() }) }
	n := allocs(bySampler)
	emit(compare(version+" stats, `Sampler`", 10, r[0], r[2], r[4:]...),
		compare(version+" stats, `Stats`", 3, r[1], r[3], r[4:]...),
		bounded(version+" allocations in a sample", fmt.Sprintf("%.0f (`Stats` %.0f, containerd %.0f, opencontainers %.0f)",
			n, allocs(byStats), allocs(byContainerd), allocs(byOCI)), "none", n == 0))
}
