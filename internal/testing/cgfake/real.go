package cgfake

import (
	"cmp"
	"strconv"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
)

// JoinedByChild implements cgfs.FS. Another process cannot reach this one's memory.
func (*Kernel) JoinedByChild([]cgfs.Node) []cgfs.Node { return nil }

// Started implements cgfs.FS, by making the real process a member.
func (*Kernel) Started(pid int, nodes []cgfs.Node) error {
	var failures []error
	for _, n := range nodes {
		failures = append(failures, n.Do(func(h *cgfs.Handle) error { return h.Write("cgroup.procs", strconv.Itoa(pid)) }))
	}
	return errs.Join(failures...)
}

// refresh does for real processes what a kernel does at each fork and exit. It adds the
// members' new descendants, and the orphans in sessions that members have made. Then it
// drops those that have ended.
func (k *Kernel) refresh() {
	var living []proc.Stat
	var ended []*task
	sessions := map[int]*task{} // a member of each
	for _, t := range k.tasks {
		if t.fd == nil {
			continue
		}
		stat, err := t.fd.ID().Stat()
		if err == nil && stat.Session == t.pid {
			t.session = t.pid
		}
		if t.fd.Exited() {
			ended = append(ended, t)
		} else if err == nil {
			living = append(living, stat)
		}
		if t.session != 0 && !t.sessionReused() {
			sessions[t.session] = t
		}
	}
	if len(sessions) > 0 {
		living = append(living, inSessions(sessions)...)
	}
	if len(living) > 0 && !k.closed {
		k.adopt(living, sessions)
	}
	for _, t := range ended {
		k.exit(t)
	}
}

// sessionReused reports whether the ID of the task's session is now a younger process's.
// That can be only once the task and the rest of the session have ended.
func (t *task) sessionReused() bool {
	leader, err := proc.ReadStat(t.session)
	return err == nil && leader.Start > t.fd.ID().Start
}

// adopt makes members of the processes and their descendants. Each gets the cgroups of
// its parent, or else of a member of its session.
func (k *Kernel) adopt(processes []proc.Stat, sessions map[int]*task) {
	tree, _ := proc.Walk(processes) // the next refresh tries again
	for _, stat := range tree {
		parent := k.tasks[stat.Parent]
		if parent != nil && parent.fd == nil {
			parent = nil // the caller
		}
		like := cmp.Or(parent, sessions[stat.Session])
		if k.tasks[stat.PID] != nil || like == nil || !stat.Alive() {
			continue
		}
		if fd, err := proc.Open(stat.ID()); err == nil {
			if t := k.addTask(stat.PID, fd, like); stat.Session == stat.PID || sessions[stat.Session] != nil {
				t.session = stat.Session
			}
		}
	}
}
