package cgfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
)

// Entry is a group that is open for a new process to be placed in.
type Entry struct {
	handles handles
	files   []*os.File
	fake    bool
}

// realDir is a Dir of the kernel's.
type realDir interface {
	fd() int
	openForWriting(name string) (*os.File, error)
}

// OpenEntry checks that a process can be placed in the group and run there. It
// refuses a group that is gone, frozen (ErrFrozen), half made, not writable by
// the caller, or that passes controllers on to children (ErrInternalProcesses).
func (g *Group) OpenEntry() (*Entry, error) {
	if _, err := g.Primary(); err != nil {
		return nil, err
	}
	if g.partial {
		return nil, fmt.Errorf("%w in some hierarchies, so it may lack limits: remove it and create it again", ErrGone)
	}
	e := &Entry{fake: g.Fake()}
	for _, n := range g.nodes {
		h, err := g.open(n)
		if err == nil {
			e.handles = append(e.handles, h)
			err = h.checkEntry()
		}
		if err != nil {
			e.Close()
			return nil, err
		}
	}
	return e, nil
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
	if err := h.CanWrite(h.joinFile()); err != nil {
		return err
	}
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
	if done, err := h.takeBack(enabled); done || err != nil {
		return err
	}
	return fmt.Errorf("%s passes %s on to its children: %w", h.Dir(), enabled, ErrInternalProcesses)
}

// CloneFD returns the descriptor for CLONE_INTO_CGROUP, if that alone places a
// process in the group. It is valid until Close.
func (e *Entry) CloneFD() (fd int, ok bool) {
	if e.fake || len(e.handles) != 1 || !e.handles[0].V2() {
		return -1, false
	}
	return e.handles[0].Raw.(realDir).fd(), true
}

// JoinsDirectly reports whether a child that still shares the caller's memory may
// join through [Entry.Files]. That takes v1 cgroups alone, the right to
// [Entry.Rescue] it, and a cpuset with the caller's memory nodes, since the
// kernel applies those to the memory of whoever joins.
func (e *Entry) JoinsDirectly() bool {
	return !e.fake && !slices.ContainsFunc(e.handles, func(h *Handle) bool {
		has := h.Hierarchy.Controllers
		return h.V2() || has&Cpuset != 0 && !h.hasCallersNodes() ||
			has&Freezer != 0 && h.top().Do(func(top *Handle) error { return top.CanWrite("tasks") }) != nil
	})
}

func (h *Handle) top() Node { return Node{Hierarchy: h.Hierarchy, Path: "/", ID: h.Hierarchy.RootID} }

func (h *Handle) hasCallersNodes() bool {
	nodes, err := h.Read("cpuset.effective_mems")
	status, _ := os.ReadFile("/proc/self/status") // without it nothing matches
	return err == nil && bytes.Contains(status, []byte("\nMems_allowed_list:\t"+nodes+"\n"))
}

// Rescue lets a child of the caller's die that was sent SIGKILL as it joined. A
// frozen v1 cgroup would keep it alive, so it is moved out of the freezer.
func (e *Entry) Rescue(pid int) {
	for _, h := range e.handles {
		if !h.V2() && h.Hierarchy.Controllers&Freezer != 0 {
			_ = h.top().Do(func(top *Handle) error { return top.Write("tasks", strconv.Itoa(pid)) }) // fails if it has ended
		}
	}
}

// Files returns the files to each of which a process's main thread writes "0" to
// join, just before it execs. They are valid until Close. A fake group has none.
func (e *Entry) Files() ([]*os.File, error) {
	if e.fake {
		return nil, nil
	}
	for _, h := range e.handles[len(e.files):] {
		f, err := h.Raw.(realDir).openForWriting(h.joinFile())
		if err != nil {
			return nil, h.Explain("open", h.joinFile(), err)
		}
		e.files = append(e.files, f)
	}
	return e.files, nil
}

// Enroll makes a process that the caller has just started a member of a fake
// group. It does nothing for a real one.
func (e *Entry) Enroll(pid int) error {
	if !e.fake {
		return nil
	}
	var errs []error
	for _, h := range e.handles {
		errs = append(errs, h.Write("cgroup.procs", strconv.Itoa(pid)))
	}
	return errors.Join(errs...)
}

// Close releases the entry's descriptors.
func (e *Entry) Close() {
	e.handles.close()
	for _, f := range e.files {
		f.Close()
	}
	e.handles, e.files = nil, nil
}
