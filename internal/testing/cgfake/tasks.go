package cgfake

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/proc"
)

// Made-up PIDs are above every real one, so no mistake can reach a real process.
const maxRealPID, firstMadeUpPID = 1 << 22, 1 << 23

// task is the caller, a made-up process, or a real one: a process that procs
// started in a fake group, or one that was seen to descend from such.
type task struct {
	pid int
	// order is by age.
	order int
	fd    *proc.FD
	// session is that of a real process, if a member has made it.
	session int
	// in has the task's cgroup by the root of each hierarchy.
	in map[*cgroup]*cgroup
	// doomed is set while a kill waits for a v1 thaw.
	doomed bool
	// These are for a Member.
	onSignal func(syscall.Signal)
	memory   uint64
}

func (k *Kernel) addTask(pid int, fd *proc.FD, like *task) *task {
	for k.lastPID++; k.tasks[k.lastPID] != nil; {
		k.lastPID++
	}
	t := &task{pid: cmp.Or(pid, k.lastPID), order: k.lastPID, fd: fd, in: maps.Clone(like.in)}
	k.tasks[t.pid] = t
	if fd != nil {
		k.waiters.Go(func() {
			_ = fd.Wait(context.Background()) // Close ends it too
			defer k.lock()()
			k.refresh()
			k.exit(t)
		})
	}
	return t
}

func (k *Kernel) lives(t *task) bool { return k.tasks[t.pid] == t }

func (k *Kernel) exit(t *task) {
	if !k.lives(t) {
		return
	}
	t.setMemory(0)
	delete(k.tasks, t.pid)
	if t.fd != nil {
		t.fd.Close()
	}
	for _, c := range t.in {
		for each := range c.lineage {
			each.changed("cgroup.events")
		}
		if len(c.tasks(false)) == 0 { // its memory goes with the last process
			u := c.usage
			u.Anon, u.Swap = 0, 0
			c.setUsage(u)
		}
	}
}

// tasks returns those in c, or in its subtree, oldest first.
func (c *cgroup) tasks(subtree bool) []*task {
	var found []*task
	for _, t := range c.k.tasks {
		if in := t.in[c.root]; in == c || subtree && in.within(c) {
			found = append(found, t)
		}
	}
	slices.SortFunc(found, func(a, b *task) int { return a.order - b.order })
	return found
}

// members is tasks, after a look at the real processes.
func (c *cgroup) members(subtree bool) []*task {
	c.k.refresh()
	return c.tasks(subtree)
}

func (c *cgroup) populated() bool { return len(c.members(true)) > 0 }

func readProcs(c *cgroup) string {
	var pids []string
	for _, t := range c.members(false) {
		pids = append(pids, strconv.Itoa(t.pid))
	}
	return strings.Join(pids, "\n")
}

func (c *cgroup) admits() error {
	switch {
	case c.k.V2 && c.parent != nil && c.enabled != 0:
		return syscall.EBUSY
	case !c.k.V2 && c.serves&cgfs.Cpuset != 0 && (c.values["cpuset.cpus"] == "" || c.values["cpuset.mems"] == ""):
		return syscall.ENOSPC
	}
	return nil
}

// writeProcs is reached only through this module, which writes the ID of the
// caller or of a process that it has just started.
func writeProcs(c *cgroup, _, value string) error {
	pid, err := strconv.Atoi(value)
	if err != nil || pid < 0 {
		return syscall.EINVAL
	}
	if err := c.admits(); err != nil {
		return err
	}
	k := c.k
	k.refresh()
	t := k.tasks[cmp.Or(pid, os.Getpid())]
	if t == nil {
		id, err := proc.Identify(pid)
		if err != nil || k.closed {
			return nil //nolint:nilerr // the kernel too passes over a process that has ended
		}
		fd, err := proc.Open(id)
		if err != nil {
			return nil //nolint:nilerr // likewise
		}
		t = k.addTask(pid, fd, k.tasks[os.Getpid()])
		if stat, err := id.Stat(); err == nil && stat.Session == pid {
			t.session = pid
		}
	}
	t.in[c.root] = c
	return nil
}

func (c *cgroup) frozen() bool {
	return c != nil && (c.values["frozen"] == "1" || c.parent.frozen())
}

func readFreeze(c *cgroup) string { return pick(c.values["frozen"] == "1", "1", "0") }

func writeFreezer(c *cgroup, _, value string) error {
	switch value {
	case pick(c.k.V2, "1", "FROZEN"):
		c.values["frozen"] = "1"
	case pick(c.k.V2, "0", "THAWED"):
		c.values["frozen"] = "0"
	default:
		return syscall.EINVAL
	}
	for _, t := range c.members(true) {
		if t.doomed {
			c.k.signal(t, syscall.SIGKILL)
		}
	}
	return nil
}

func writeKill(c *cgroup, _, value string) error {
	if value != "1" {
		return syscall.ERANGE
	}
	for _, t := range c.members(true) {
		c.k.signal(t, syscall.SIGKILL)
	}
	return nil
}

// signal never reaches the caller. See [Kernel.Join] for what ends a made-up process.
func (k *Kernel) signal(t *task, sig syscall.Signal) {
	fatal := sig == syscall.SIGKILL || t.fd == nil && t.onSignal == nil && sig == syscall.SIGTERM
	for _, c := range t.in {
		if fatal && !k.V2 && c.frozen() {
			t.doomed = true
			return
		}
	}
	if t.onSignal != nil {
		k.deliveries = append(k.deliveries, func() { t.onSignal(sig) })
	}
	if t.fd != nil {
		_ = t.fd.Signal(sig) // it may have ended
	} else if fatal && t.pid != os.Getpid() {
		k.exit(t)
	}
}

type pinned struct {
	k *Kernel
	t *task
}

// Pin implements cgfs.FS. It knows only the fake's own members.
func (k *Kernel) Pin(pid int) (cgfs.Process, error) {
	defer k.lock()()
	if t := k.tasks[pid]; t != nil {
		return pinned{k, t}, nil
	}
	return nil, syscall.ESRCH
}

func (p pinned) Signal(sig syscall.Signal) error {
	defer p.k.lock()()
	if !p.k.lives(p.t) {
		return syscall.ESRCH
	}
	p.k.signal(p.t, sig)
	return nil
}

func (pinned) Close() {}

// Close kills the real processes that are left, and waits for them to end.
func (k *Kernel) Close() {
	k.mu.Lock()
	k.refresh()
	k.closed = true
	for _, t := range k.tasks {
		if t.fd != nil && t.fd.Signal(syscall.SIGKILL) != nil {
			k.exit(t)
		}
	}
	k.mu.Unlock()
	k.waiters.Wait()
}
