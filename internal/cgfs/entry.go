package cgfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
)

// Entry is a group that has been checked for a new process to be placed in.
type Entry struct {
	group   *Group
	nodes   []Node
	unified *Handle // the one on v2, if any
}

// OpenEntry checks that a process can be placed in the group and run there. It
// refuses a group that is gone, frozen (ErrFrozen), half made, or that passes
// controllers on to children (ErrInternalProcesses). It holds one descriptor at most.
func (g *Group) OpenEntry() (*Entry, error) { return g.OpenEntryBeside(0) }

// OpenEntryBeside is OpenEntry for the v2 cgroup of the process pid, if that is beneath
// the group. A task that hands controllers to its children has to move down first.
func (g *Group) OpenEntryBeside(pid int) (*Entry, error) {
	if _, err := g.Primary(); err != nil {
		return nil, err
	}
	if g.partial {
		return nil, fmt.Errorf("%w in some hierarchies, so it may lack limits: remove it and create it again", ErrGone)
	}
	e := &Entry{group: g}
	for _, n := range g.nodes {
		if err := e.add(n, pid); err != nil {
			e.Close()
			return nil, err
		}
	}
	return e, nil
}

func (e *Entry) add(n Node, beside int) (err error) {
	if n.V2() && beside != 0 {
		if n, err = n.holding(beside); err != nil {
			return err
		}
	}
	e.nodes = append(e.nodes, n)
	if !n.V2() && n.Hierarchy.Controllers&Freezer == 0 {
		return nil // whatever is wrong with it shows when the process joins
	}
	h, err := e.group.open(n)
	if err != nil {
		return err
	}
	if n.V2() {
		e.unified = h
	} else {
		defer h.Close()
	}
	return h.checkEntry()
}

// holding returns the descendant of a v2 node that the process is in, or else the node.
func (n Node) holding(pid int) (Node, error) {
	_, v2, err := n.Hierarchy.FS.CgroupsOf(pid)
	if own, ok := n.Hierarchy.visible(v2); ok && v2 != "" && own != n.Path && within(own, n.Path) {
		return n.Hierarchy.Lookup(own)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil // the caller finds out that it has ended
	}
	return n, err
}

// joinFile is the file through which a thread that is about to exec joins. On v1
// "tasks" moves the writer alone, and so needs no system-wide lock.
func (h *Handle) joinFile() string {
	if h.V2() {
		return "cgroup.procs"
	}
	return "tasks"
}

// CanJoin checks that the caller has the right to place its children in the cgroup.
func (h *Handle) CanJoin() error {
	if err := h.CanWrite(h.joinFile()); err != nil || !h.V2() {
		return err
	}
	// On v2 a move also takes write access to the closest common ancestor.
	_, own, err := h.Hierarchy.FS.Self()
	if err != nil {
		return err
	}
	own, ok := h.Hierarchy.visible(own)
	if !ok {
		return nil // only the kernel can tell
	}
	common := h.Node
	for !within(own, common.Path) {
		if common, err = common.Parent(); err != nil {
			return err
		}
	}
	if err := common.Do(func(c *Handle) error { return c.CanWrite("cgroup.procs") }); err != nil {
		return fmt.Errorf("moving a process from %s takes write access to the common ancestor: %w", own, err)
	}
	return nil
}

func within(p, dir string) bool {
	_, ok := cutDir(p, dir)
	return ok
}

func (h *Handle) checkEntry() error {
	if h.Hierarchy.Controllers&Freezer != 0 {
		if freezing, err := h.freezing(); err != nil {
			return err
		} else if freezing {
			return ErrFrozen
		}
	}
	if !h.V2() || h.IsRoot() {
		return nil
	}
	// With only cpu, cpuset or pids enabled the kernel would let the process in,
	// turn the cgroup into a thread root, and leave its children unusable.
	enabled, err := h.Read("cgroup.subtree_control")
	if err != nil || enabled == "" {
		return err
	}
	if kind, err := h.Read("cgroup.type"); err != nil || kind != "domain" {
		return err
	}
	if done, err := h.disableIfChildless(enabled); done || err != nil {
		return err
	}
	return fmt.Errorf("%s passes %s on to its children: %w", h.Dir(), enabled, ErrInternalProcesses)
}

// Reachable reports whether another process, such as a supervisor, can open all of the
// group. It is true of a nil one.
func (g *Group) Reachable() bool {
	nodes := g.Nodes()
	return len(nodes) == 0 || len(nodes[0].Hierarchy.FS.JoinedByChild(nodes)) == len(nodes)
}

// Nodes returns the cgroups that the new process is to join before its program runs.
func (e *Entry) Nodes() []Node { return e.nodes[0].Hierarchy.FS.JoinedByChild(e.nodes) }

// CloneFD returns the descriptor for CLONE_INTO_CGROUP, if a node is on v2. It is
// valid until Close.
func (e *Entry) CloneFD() (fd int, ok bool) {
	if e.unified == nil {
		return -1, false
	}
	return e.unified.Raw.FD()
}

// AdmitsSharedMemory reports whether a child that still shares the caller's memory may
// enter. On v1 that takes the right to [Entry.Rescue] it, and a cpuset with the
// caller's memory nodes, since the kernel applies those to the memory of whoever joins.
func (e *Entry) AdmitsSharedMemory() bool {
	return !slices.ContainsFunc(e.nodes, func(n Node) bool {
		has := n.Hierarchy.Controllers
		return !n.V2() && (has&Cpuset != 0 && n.Do((*Handle).checkCallersNodes) != nil ||
			has&Freezer != 0 && n.top().Do(func(top *Handle) error { return top.CanWrite("tasks") }) != nil)
	})
}

func (n Node) top() Node { return Node{Hierarchy: n.Hierarchy, Path: "/", ID: n.Hierarchy.RootID} }

func (h *Handle) checkCallersNodes() error {
	nodes, err := h.Read("cpuset.effective_mems")
	status, _ := os.ReadFile("/proc/self/status") // without it nothing matches
	if err == nil && !bytes.Contains(status, []byte("\nMems_allowed_list:\t"+nodes+"\n")) {
		return errors.New("its memory nodes are not the caller's")
	}
	return err
}

// Rescue lets a child of the caller's die that was sent SIGKILL as it joined. A
// frozen v1 cgroup would keep it alive, so it is moved out of the freezer.
func (e *Entry) Rescue(pid int) {
	for _, n := range e.nodes {
		if !n.V2() && n.Hierarchy.Controllers&Freezer != 0 {
			_ = n.top().Do(func(top *Handle) error { return top.Write("tasks", strconv.Itoa(pid)) }) // fails if it has ended
		}
	}
}

// Enroll completes the placing of a process, whose program has begun to run.
func (e *Entry) Enroll(pid int) error { return e.nodes[0].Hierarchy.FS.Started(pid, e.nodes) }

// Close releases the entry's descriptor.
func (e *Entry) Close() {
	if e.unified != nil {
		e.unified.Close()
		e.unified = nil
	}
}

// Damaged reports whether any of the group's cgroups is known to have been removed.
func (g *Group) Damaged() bool {
	return slices.ContainsFunc(g.nodes, func(n Node) bool {
		return errors.Is(n.Do(func(*Handle) error { return nil }), ErrGone)
	})
}

// MemoryLimit returns the lowest memory limit of the group and the cgroups above it,
// and the file that holds it. The file is "" if no limit can be found.
func (g *Group) MemoryLimit() (file string, bytes uint64) {
	bytes = 1 << 62 // v1 spells no limit as a number above this
	for n, err := g.Node(Memory); err == nil; n, err = n.Parent() {
		name := "memory.limit_in_bytes"
		if n.V2() {
			name = "memory.max"
		}
		_ = n.Do(func(h *Handle) error {
			text, err := h.Read(name)
			if limit, parseErr := strconv.ParseUint(text, 10, 64); parseErr == nil && limit < bytes {
				file, bytes = n.Dir()+"/"+name, limit
			}
			return err
		})
	}
	return file, bytes
}
