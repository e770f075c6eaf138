package job

import (
	"cmp"
	"strconv"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/taskstate"
)

// A peak includes what earlier tasks have left in the cgroup, such as cached files. It
// is taken for the task's own if that is at most leftoverBytes, or a leftoverPart of it.
const leftoverBytes, leftoverPart = 2 << 20, 16

// Baseline completes the record of the cgroup that a task is about to start in. It fails
// only for lack of descriptors, which must not pass for a missing counter.
func Baseline(g *cgfs.Group, c *taskstate.Cgroup) error {
	if c.OOMKills == taskstate.Unknown {
		if kills, err := g.OOMKills(); err == nil {
			c.OOMKills = int64(kills)
		} else if sys.OutOfDescriptors(err) {
			return err
		}
	}
	if !c.Exclusive {
		return nil
	}
	cpu, err := CPUTime(g)
	if c.Unused = err == nil && cpu == 0; c.Unused {
		return nil
	}
	used, err := readUsage(g)
	if c.Usage = taskstate.Baseline(used); err != nil {
		return err
	}
	left, err := readMemory(g, "memory.usage_in_bytes", "memory.current")
	if c.Memory = left; err != nil {
		c.Usage.PeakMemory = cgroupslib.Metric[uint64]{}
	}
	return cgfs.OnlyShortage(err)
}

// usage returns what g, the task's cgroup, has counted since the task started.
func (m *Monitor) usage(g *cgfs.Group) (taskstate.Usage, error) {
	start := m.Task.Cgroup
	if !start.Unused && start.Usage == (taskstate.Baseline{}) {
		return taskstate.Usage{}, nil
	}
	now, err := readUsage(g)
	if err != nil {
		return taskstate.Usage{}, err
	}
	// A task that enters the cgroup marks it first, so ask after reading.
	if owns, err := m.ownsCgroup(g); !owns {
		return taskstate.Usage{}, err
	}
	if start.Unused {
		return now, nil
	}
	before := start.Usage
	used := taskstate.Usage{CPUTime: since(now.CPUTime, before.CPUTime), IO: cgroupslib.IOStats{
		ReadBytes: since(now.IO.ReadBytes, before.IO.ReadBytes), WriteBytes: since(now.IO.WriteBytes, before.IO.WriteBytes),
		Reads: since(now.IO.Reads, before.IO.Reads), Writes: since(now.IO.Writes, before.IO.Writes),
	}}
	// A peak that has not risen is an earlier task's.
	if since(now.PeakMemory, before.PeakMemory).Value > 0 && start.Memory <= max(leftoverBytes, now.PeakMemory.Value/leftoverPart) {
		used.PeakMemory = now.PeakMemory
	}
	return used, nil
}

func since[T ~int64 | ~uint64](now, before cgroupslib.Metric[T]) cgroupslib.Metric[T] {
	if !now.Valid || !before.Valid || now.Value < before.Value {
		return cgroupslib.Metric[T]{}
	}
	return cgroupslib.Metric[T]{Value: now.Value - before.Value, Valid: true}
}

// readUsage reads far fewer files than Group.Stats does. It fails only for lack of descriptors.
func readUsage(g *cgfs.Group) (u taskstate.Usage, _ error) {
	cpu, cpuErr := CPUTime(g)
	u.CPUTime = cgroupslib.Metric[time.Duration]{Value: cpu, Valid: cpuErr == nil}
	peak, peakErr := readMemory(g, "memory.max_usage_in_bytes", "memory.peak")
	u.PeakMemory = cgroupslib.Metric[uint64]{Value: peak, Valid: peakErr == nil}
	io, ioErr := readIO(g)
	u.IO = io
	return u, cmp.Or(cgfs.OnlyShortage(cpuErr), cgfs.OnlyShortage(peakErr), cgfs.OnlyShortage(ioErr))
}

func readIO(g *cgfs.Group) (io cgroupslib.IOStats, err error) {
	n, err := ownNode(g, cgfs.IO)
	if err != nil {
		return io, err
	}
	if n.V2() { // most short tasks touch no disk, and Stats would read the pressure files too
		var text string
		if err := g.Do(n, func(h *cgfs.Handle) (err error) { text, err = h.Read("io.stat"); return err }); err != nil {
			return io, err
		}
		if none := (cgroupslib.Metric[uint64]{Valid: true}); text == "" {
			return cgroupslib.IOStats{ReadBytes: none, WriteBytes: none, Reads: none, Writes: none}, nil
		}
	}
	onlyIO := *n.Hierarchy
	onlyIO.Controllers, n.Hierarchy = cgfs.IO, &onlyIO
	stats, err := (*cgroupslib.Group)(cgfs.NewGroup(g.Host(), n)).Stats()
	return stats.IO, err
}

// ownNode refuses a v1 node that counts strangers too.
func ownNode(g *cgfs.Group, c cgfs.Controller) (cgfs.Node, error) {
	n, err := g.Node(c)
	if primary, _ := g.Primary(); err == nil && n != primary && (n.Shared || n.Path == "/") {
		err = cgfs.Unavailablef("the %s cgroup %s is shared with other tasks", c, n.Dir())
	}
	return n, err
}

// readMemory reads a number of bytes, from the file v1 or the file v2.
func readMemory(g *cgfs.Group, v1, v2 string) (bytes uint64, err error) {
	n, err := ownNode(g, cgfs.Memory)
	if err != nil {
		return 0, err
	}
	file := v1
	if n.V2() {
		file = v2
	}
	err = g.Do(n, func(h *cgfs.Handle) error {
		text, err := h.Read(file)
		if err == nil {
			bytes, err = strconv.ParseUint(text, 10, 64)
		}
		return err
	})
	return bytes, err
}
