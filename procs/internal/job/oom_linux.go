package job

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/taskstate"
)

const (
	// An OOM kill that is known to be more than oomWindow older than a task's death did
	// not cause it.
	oomWindow = time.Second

	// The kernel's event comes before the counter rises on v1, and the counter rises before
	// the victim is sent SIGKILL. So the counter is read a little later, and once more.
	firstLook, secondLook = 50 * time.Millisecond, 500 * time.Millisecond

	// So many tasks get a descriptor for their cgroup's events. The rest share a timer that
	// reads the machine's counter, which costs a little CPU but no descriptor.
	maxEventFiles = 32
)

var eventFiles atomic.Int32

// An oomWatch remembers when the cgroup's count of OOM kills last rose.
type oomWatch struct {
	unsubscribe func()

	mu      sync.Mutex
	timer   *time.Timer // not nil while a look is due
	again   bool        // another look is to follow that one
	stopped bool
	kills   int       // since the task started
	seen    time.Time // when that count was first read
}

// explains reports whether an OOM kill may be what ended the task.
func (w *oomWatch) explains(e *taskstate.Exit) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return e.OOMKills > 0 && (e.OOMKills != w.kills || e.Ended.Sub(w.seen) <= oomWindow)
}

func (w *oomWatch) stop() {
	w.mu.Lock()
	unsubscribe := w.unsubscribe
	if w.stopped, w.unsubscribe = true, nil; w.timer != nil {
		w.timer.Stop()
	}
	w.mu.Unlock()
	if unsubscribe != nil {
		unsubscribe()
	}
}

func (m *Monitor) watchOOM() {
	node, err := m.Cgroup.Node(cgfs.Memory)
	if err != nil {
		return
	}
	var stop func()
	if eventFiles.Add(1) <= maxEventFiles {
		// The error can be ignored: the shared timer will do as well.
		_ = m.Cgroup.Do(node, func(h *cgfs.Handle) (err error) {
			stop, err = h.OnOOM(m.oomEvent)
			return err
		})
	}
	if stop != nil {
		m.oom.unsubscribe = func() { stop(); eventFiles.Add(-1) }
	} else {
		eventFiles.Add(-1)
		m.oom.unsubscribe = node.Hierarchy.FS.OnOOMKill(m.oomEvent)
	}
	// Only an open v2 file tells of the kills that came before it was opened.
	if stop != nil && node.V2() {
		return
	}
	if kills, err := m.Task.ReadOOMKills(m.Cgroup); kills > 0 || err != nil {
		m.oomEvent()
	}
}

// oomEvent does not block.
func (m *Monitor) oomEvent() {
	w := &m.oom
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.again = true; w.timer == nil && !w.stopped {
		w.timer = time.AfterFunc(firstLook, m.lookForOOMKills)
	}
}

func (m *Monitor) lookForOOMKills() {
	kills, err := m.Task.ReadOOMKills(m.Cgroup)
	// A victim with much memory can take seconds to die, so a kill is dated only if the
	// main process has outlived it.
	outlived := kills > 0 && m.mainLives()
	w := &m.oom
	w.mu.Lock()
	defer w.mu.Unlock()
	if outlived && kills != w.kills {
		w.kills, w.seen = kills, time.Now()
	}
	if w.timer = nil; !w.stopped && (w.again || sys.OutOfDescriptors(err)) {
		w.again, w.timer = false, time.AfterFunc(secondLook, m.lookForOOMKills)
	}
}
