package cgroupslib

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// A SetOption changes how [Group.Set] works.
type SetOption func(*setConfig)

type setConfig struct {
	force bool
	// parent is not nil if Create has just made the group in it.
	parent *cgfs.Group
}

// Force makes a memory limit stick even if the group uses more. On v2 the kernel
// then OOM-kills until the group fits. v1 has no such mode, so there Set kills
// every process in the group.
func Force() SetOption {
	return func(c *setConfig) { c.force = true }
}

// controllers has, for each controller with limits, the one place that knows how
// v1 and v2 differ. Memory is last, since what a forced limit kills cannot be undone.
var controllers = []struct {
	cgfs.Controller
	read  func(*cgfs.Handle, *Limits) error
	write func(*change, *cgfs.Handle, Limits) error
}{
	{cgfs.CPU, readCPU, writeCPU},
	{cgfs.Pids, readPids, writePids},
	{cgfs.IO, readIO, writeIO},
	{cgfs.HugeTLB, readHugeTLB, writeHugeTLB},
	{cgfs.Memory, readMemory, writeMemory},
}

// Set changes the group's limits, in the order that the kernel needs, and writes
// nothing that is already right. Bad values, and limits that the group cannot
// have ([ErrUnavailable]), are refused before the first write; if a write fails
// all the same, Set restores what it changed. A MemoryMax below what is in use
// gives [ErrBelowUsage] unless forced, and a HugeTLB always does.
//
// A value that asks for nothing, such as Max(Unlimited), needs no controller.
// Concurrent calls on one group may interleave.
func (g *Group) Set(ctx context.Context, limits Limits, opts ...SetOption) error {
	err := errs.Join(limits.Validate(), errs.CheckContext(ctx))
	if err == nil {
		err = g.seam().Exists()
	}
	if err == nil {
		err = set(ctx, g.seam(), limits, apply(setConfig{}, opts))
	}
	return g.seam().Wrap("set limits of", err)
}

// change is a series of writes that can be taken back.
type change struct {
	ctx   context.Context
	group *cgfs.Group
	setConfig
	opened  []*cgfs.Handle // one for each hierarchy that is needed
	handles map[cgfs.Controller]*cgfs.Handle
	files   map[string]*cgfs.Handle
	undo    []func() error
}

func (c *change) close() {
	for _, h := range c.opened {
		h.Close()
	}
}

func set(ctx context.Context, g *cgfs.Group, limits Limits, config setConfig) error {
	c := &change{ctx: ctx, group: g, setConfig: config, handles: map[cgfs.Controller]*cgfs.Handle{}, files: map[string]*cgfs.Handle{}}
	defer c.close()
	limits, err := c.prepare(limits)
	if err != nil {
		return err
	}
	if err := c.inherit(); err != nil {
		return err
	}
	if err := writeFiles(c, limits); err != nil {
		return errs.Join(err, c.rollBack(0))
	}
	for _, controller := range controllers {
		h := c.handles[controller.Controller]
		if h == nil {
			continue
		}
		if err := controller.write(c, h, limits); err != nil {
			return errs.Join(err, c.rollBack(0))
		}
	}
	return nil
}

// prepare opens what the limits need and checks them against it. It returns those
// that are to be written.
func (c *change) prepare(l Limits) (Limits, error) {
	for _, file := range l.fileNames() {
		h, err := c.openFile(file)
		if err != nil {
			return l, fmt.Errorf("file %s: %w", file, err)
		}
		c.files[file] = h
	}
	for _, k := range l.knobs() {
		err := c.open(k.controller)
		if err == nil {
			h := c.handles[k.controller]
			if _, err = k.find(h, l); err == nil && k.field == "SwapMax" {
				err = checkSwap(h, l)
			}
		}
		if unavailable(err) && k.holdsAnyway(c.group, l) {
			k.clear(&l)
		} else if err != nil {
			return l, fmt.Errorf("%s: %w", k.field, err)
		}
	}
	return l, nil
}

func (c *change) open(controller cgfs.Controller) error {
	if c.handles[controller] != nil {
		return nil
	}
	n, err := c.group.Node(controller)
	if err != nil {
		return err
	}
	h, err := c.openNode(n)
	if err == nil {
		err = h.Require(controller)
	}
	if err == nil {
		c.handles[controller] = h
	}
	return err
}

// openNode opens one of the group's cgroups, unless it is open already.
func (c *change) openNode(n cgfs.Node) (*cgfs.Handle, error) {
	if h := c.handleOf(n); h != nil {
		return h, nil
	}
	if n.Shared {
		return nil, cgfs.Unavailablef("%s is shared with other tasks", n.Dir())
	}
	h, err := n.Open()
	if err == nil {
		c.opened = append(c.opened, h)
	}
	return h, err
}

// openOwn opens the cgroup in which a controller's limits are the group's alone.
func openOwn(g *cgfs.Group, c cgfs.Controller) (*cgfs.Handle, error) {
	h, err := g.Open(c)
	if err == nil && h.Shared {
		h.Close()
		return nil, cgfs.Unavailablef("%s is shared with other tasks", h.Dir())
	}
	return h, err
}

// put makes a file read as value.
func (c *change) put(h *cgfs.Handle, file, value string) error {
	old, err := h.Read(file)
	if err != nil {
		return err
	}
	return c.replace(h, file, old, value)
}

// replace writes value to a file in which writing old would change nothing.
func (c *change) replace(h *cgfs.Handle, file, old, value string) error {
	if old == value {
		return nil
	}
	if err := c.ctx.Err(); err != nil {
		return err
	}
	if err := h.Write(file, value); err != nil {
		return err
	}
	c.onRollBack(h.Node, func(h *cgfs.Handle) error { return h.Write(file, old) })
	return nil
}

// putAttr is put for an extended attribute.
func (c *change) putAttr(h *cgfs.Handle, name, value string) error {
	old, err := h.OptionalAttr(name)
	if err != nil || old == value {
		return err
	}
	c.onRollBack(h.Node, func(h *cgfs.Handle) error { return h.SetOptionalAttr(name, old) })
	return h.SetOptionalAttr(name, value)
}

// onRollBack adds a step to the rollback, for which the cgroup is opened again unless
// it is one of the group's own.
func (c *change) onRollBack(n cgfs.Node, f func(*cgfs.Handle) error) {
	c.undo = append(c.undo, func() error {
		if h := c.handleOf(n); h != nil {
			return f(h)
		}
		return n.Do(f)
	})
}

// handleOf returns the cgroup's handle if the change holds it open, or else nil.
func (c *change) handleOf(n cgfs.Node) *cgfs.Handle {
	if i := slices.IndexFunc(c.opened, func(h *cgfs.Handle) bool { return h.Node == n }); i >= 0 {
		return c.opened[i]
	}
	return nil
}

// rollBack takes back all but the first keep writes. In reverse order it passes
// only through states that the kernel has accepted before.
func (c *change) rollBack(keep int) error {
	var failures []error
	for _, undo := range slices.Backward(c.undo[keep:]) {
		if err := cgfs.Undo(undo); err != nil && !errors.Is(err, ErrGone) {
			failures = append(failures, fmt.Errorf("restore: %w", err))
		}
	}
	c.undo = c.undo[:keep]
	return errs.Join(failures...)
}

// Limits reads the group's own limits back from the kernel. A field is zero if the
// group cannot have that limit.
func (g *Group) Limits() (Limits, error) {
	var l Limits
	for _, controller := range controllers {
		h, err := g.seam().Open(controller.Controller)
		if err == nil {
			err = controller.read(h, &l)
			h.Close()
		}
		if err != nil && !unavailable(err) {
			return Limits{}, g.seam().Wrap("read limits of", err)
		}
	}
	if err := g.seam().Exists(); err != nil {
		return Limits{}, g.seam().Wrap("read limits of", err)
	}
	return l, nil
}

// reader reads optional files and keeps the first failure.
type reader struct {
	h   *cgfs.Handle
	err error
}

// text returns "" for a missing file.
func (r *reader) text(file string) string {
	text, err := r.h.Read(file)
	if r.err == nil && !errors.Is(err, fs.ErrNotExist) {
		r.err = err
	}
	return text
}

// has reports whether the cgroup has a file.
func (r *reader) has(file string) bool {
	has, err := r.h.Exists(file)
	r.err = cmp.Or(r.err, err)
	return has
}

// limit returns the zero Limit for a missing file.
func (r *reader) limit(file string) Limit { return r.parse(file, r.text(file)) }

func (r *reader) parse(file, text string) Limit {
	switch text {
	case "":
		return Limit{}
	case "max":
		return Max(Unlimited)
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) && r.err == nil {
		r.err = fmt.Errorf("read %s/%s: %w", r.h.Dir(), file, err)
	}
	return Max(n)
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }
