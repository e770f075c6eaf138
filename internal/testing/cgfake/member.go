package cgfake

import (
	"cmp"
	"maps"
	"os"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Of returns the fake machine that a group is on, or nil for a real or a nil group.
func Of(g *cgfs.Group) *Kernel {
	if len(g.Nodes()) == 0 {
		return nil
	}
	k, _ := g.Nodes()[0].Hierarchy.FS.(*Kernel)
	return k
}

// A Member is a made-up process in fake cgroups. It has no descriptor, timer or goroutine.
// Its methods are safe for concurrent use.
type Member struct {
	k *Kernel
	t *task
}

// Join puts a made-up process in a group. Its PID must be above every real one (1<<22)
// and not in use; 0 picks one, counting from 1<<23.
//
// OnSignal gets each signal that the cgroups send to the process. SIGKILL, which also
// stands for cgroup.kill, an OOM kill and a reboot, comes once, when the process has left
// its cgroups; in a frozen v1 cgroup that is after the thaw. No other signal ends it: call
// [Member.Exit] for that. With a nil onSignal, SIGTERM ends it too.
//
// OnSignal runs on the goroutine that caused the signal, before its call returns. It may call
// the Member's methods, but must not block or call those of a Group.
func (k *Kernel) Join(g *cgfs.Group, pid int, onSignal func(syscall.Signal)) (*Member, error) {
	if _, err := g.Primary(); err != nil {
		return nil, err
	}
	defer k.lock()()
	if pid != 0 && (pid <= maxRealPID || k.tasks[pid] != nil) {
		return nil, errs.Invalidf("PID %d is in use, or could be a real process's", pid)
	}
	like := &task{in: maps.Clone(k.tasks[os.Getpid()].in)}
	for _, n := range g.Nodes() {
		c, err := k.resolve(n)
		if err == nil {
			err = c.admits()
		}
		if err != nil {
			return nil, err
		}
		like.in[c.root] = c
	}
	t := k.addTask(pid, nil, like)
	t.onSignal = onSignal
	return &Member{k, t}, nil
}

// PID returns the ID under which the cgroups list the process.
func (m *Member) PID() int { return m.t.pid }

// Exit takes the process out of its cgroups, if it is still there. The CPU time that it
// has used stays counted, and its memory is freed.
func (m *Member) Exit() {
	defer m.k.lock()()
	m.k.exit(m.t)
}

// AddCPUTime adds to the CPU time of the process's cgroups. It does nothing once the
// process has ended.
func (m *Member) AddCPUTime(user, system time.Duration) {
	m.update(func(u *Usage) { u.User, u.System = u.User+user, u.System+system })
}

// SetMemory sets how much anonymous memory the process adds to its cgroups' use and peak.
// It does nothing once the process has ended. Passing a limit kills nothing, but is
// reported, so that the caller can go on to [Member.OOMKill].
func (m *Member) SetMemory(bytes uint64) (overLimit bool) {
	defer m.k.lock()()
	if !m.k.lives(m.t) {
		return false
	}
	m.t.setMemory(bytes)
	c := m.t.memoryCgroup()
	return c != nil && c.overLimit() != nil
}

func (m *Member) update(f func(*Usage)) {
	defer m.k.lock()()
	if m.k.lives(m.t) {
		m.t.updateUsage(f)
	}
}

// OOMKill counts an OOM kill and sends SIGKILL to the process, and to the rest of its
// cgroup if memory.oom.group is set. The limit that was hit is the closest that has been
// passed, or else its own cgroup's. Without a memory controller nothing is counted.
// It does nothing once the process has ended.
func (m *Member) OOMKill() {
	defer m.k.lock()()
	if !m.k.lives(m.t) {
		return
	}
	if c := m.t.memoryCgroup(); c != nil {
		c.oomKill(cmp.Or(c.overLimit(), c), m.t)
	} else {
		m.k.signal(m.t, syscall.SIGKILL)
	}
}

// memoryCgroup returns the cgroup that the task's memory is charged to, or nil.
func (t *task) memoryCgroup() *cgroup {
	for _, in := range t.in {
		for c := range in.lineage {
			if c.offered()&cgfs.Memory != 0 {
				return c
			}
		}
	}
	return nil
}

// overLimit returns the closest cgroup, from c up, that has more anonymous memory than its limit.
func (c *cgroup) overLimit() *cgroup {
	for each := range c.lineage {
		if each.total().Anon > each.amount(pick(c.k.V2, "memory.max", limitV1)) {
			return each
		}
	}
	return nil
}

func (t *task) setMemory(bytes uint64) {
	t.updateUsage(func(u *Usage) { u.Anon = u.Anon - min(u.Anon, t.memory) + bytes })
	t.memory = bytes
}

func (t *task) updateUsage(f func(*Usage)) {
	for _, c := range t.in {
		u := c.usage
		f(&u)
		c.setUsage(u)
	}
}
