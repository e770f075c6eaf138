package job

import (
	"bytes"
	"errors"
	"sync"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/taskstate"
)

// minCPUCheck is the shortest time between two reads of the CPU counter, and so about the
// most by which each busy core overshoots.
const minCPUCheck = 10 * time.Millisecond

// A cpuCounter is a cgroup's count of CPU time. Reading it again needs neither a descriptor
// nor memory.
type cpuCounter struct {
	cgfs.File
	v2  bool
	buf []byte
}

func openCPUCounter(g *cgfs.Group) (*cpuCounter, error) {
	n, err := ownNode(g, cgfs.CPUAcct)
	if err != nil {
		return nil, err
	}
	c, name := &cpuCounter{v2: n.V2(), buf: make([]byte, 0, 512)}, "cpuacct.usage"
	if c.v2 {
		name = "cpu.stat"
	}
	if err := g.Do(n, func(h *cgfs.Handle) (err error) {
		c.File, err = h.Raw.Open(name)
		return h.Explain("open", name, err)
	}); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *cpuCounter) read() (_ time.Duration, err error) {
	if c.buf, err = c.ReadAll(c.buf); err != nil {
		return 0, err
	}
	text, unit := bytes.TrimSpace(c.buf), time.Nanosecond
	if c.v2 {
		text, unit = cgfs.Value(c.buf, "usage_usec"), time.Microsecond
	}
	count, ok := cgfs.ParseUint(text)
	if !ok {
		return 0, cgfs.Unavailablef("the cgroup's CPU time reads as %q", text)
	}
	return time.Duration(count) * unit, nil
}

// CPUTime returns all the CPU time that the cgroup has counted.
func CPUTime(g *cgfs.Group) (time.Duration, error) {
	c, err := openCPUCounter(g)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	return c.read()
}

// A cpuWatch is the part of an enforcer that reads the counter, and has the same lock.
type cpuWatch struct {
	timer   *time.Timer // nil once stopped
	counter *cpuCounter // nil while it cannot be opened
}

func (w *cpuWatch) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
	if w.counter != nil {
		w.counter.Close()
	}
	*w = cpuWatch{}
}

func (m *Monitor) watchCPU() {
	e := &m.limits
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.reached && !e.lifted {
		e.cpu.counter, _ = openCPUCounter(m.Cgroup) // each check tries again
		e.cpu.timer = time.AfterFunc(untilCPUCheck(e.CPUTime), func() {
			if m.checkCPU() {
				m.reach(taskstate.OutOfCPUTime)
			} else {
				m.LiftIfOver()
			}
		})
	}
}

// checkCPU reports whether the limit is reached, and otherwise sets the time of the next check.
func (m *Monitor) checkCPU() (reached bool) {
	e, w := &m.limits, &m.limits.cpu
	e.mu.Lock()
	defer e.mu.Unlock()
	if w.timer == nil {
		return false
	}
	var total time.Duration
	var err error
	if w.counter == nil {
		w.counter, err = openCPUCounter(m.Cgroup)
	}
	if err == nil {
		total, err = w.counter.read()
	}
	switch left := e.CPUTime - (total - m.Task.Cgroup.Usage.CPUTime.Value); {
	case err != nil && errors.Is(m.Cgroup.Exists(), cgfs.ErrGone):
		w.stop()
	case err != nil:
		w.timer.Reset(minCPUCheck)
	case left > 0:
		w.timer.Reset(untilCPUCheck(left))
	default:
		return true
	}
	return false
}

// untilCPUCheck returns how soon a task could have used so much CPU time. It counts all
// of the machine's CPUs, since the task's cpuset may grow.
func untilCPUCheck(left time.Duration) time.Duration {
	return max(left/time.Duration(machineCPUs()), minCPUCheck)
}

// machineCPUs is never less than the number of CPUs that can come online.
var machineCPUs = sync.OnceValue(func() uint64 {
	list, _ := proc.ReadFile("/sys/devices/system/cpu/possible", nil)
	list = bytes.TrimSpace(list)
	if last, ok := cgfs.ParseUint(list[bytes.LastIndexAny(list, ",-")+1:]); ok {
		return last + 1
	}
	return 8192 // the most that a kernel can be built for
})
