package cgfake

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
)

// dir implements cgfs.Dir.
type dir struct{ c *cgroup }

func (d *dir) Info() cgfs.Info { return d.c.info }

func (*dir) FD() (int, bool) { return -1, false }

func (d *dir) Alive() bool {
	defer d.c.k.lock()()
	return !d.c.removed
}

func (d *dir) OpenDir(name string) (cgfs.Dir, error) {
	defer d.c.k.lock()()
	if child := d.c.children[name]; child != nil {
		return &dir{child}, nil
	} else if name == ".." && d.c.parent != nil {
		return &dir{d.c.parent}, nil
	}
	return nil, syscall.ENOENT
}

func (d *dir) Children() ([]string, error) {
	defer d.c.k.lock()()
	return slices.Collect(maps.Keys(d.c.children)), nil
}

func (d *dir) Mkdir(name string) error {
	c := d.c
	defer c.k.lock()()
	switch {
	case c.removed:
		return syscall.ENOENT
	case c.children[name] != nil || c.control(name) != nil:
		return syscall.EEXIST
	}
	if err := c.k.refusal(OpMkdir, name); err != nil {
		return err
	}
	c.k.newCgroup(c, name)
	return nil
}

func (d *dir) Rmdir(name string) error {
	defer d.c.k.lock()()
	child := d.c.children[name]
	if child == nil {
		return syscall.ENOENT
	}
	if err := d.c.k.refusal(OpRmdir, name); err != nil {
		return err
	}
	if len(child.children) > 0 || child.populated() {
		return syscall.EBUSY
	}
	child.remove()
	return nil
}

func (c *cgroup) remove() {
	c.removed = true
	delete(c.parent.children, c.name)
	for w := range c.watches {
		w.fire()
	}
}

// control returns a control file, or nil if the cgroup has none of that name.
func (c *cgroup) control(name string) *control {
	f := filesV1[name]
	if c.k.V2 {
		f = filesV2[name]
	}
	if f == nil || c.removed || f.controller&c.offered() == 0 ||
		f.where == belowRoot && c.parent == nil || f.where == rootOnly && c.parent != nil {
		return nil
	}
	return f
}

// get returns what a file reads as, without the final newline.
func (c *cgroup) get(name string) string {
	f := c.control(name)
	switch value, ok := c.values[name]; {
	case f == nil:
		return ""
	case f.read != nil:
		return f.read(c)
	case ok:
		return value
	}
	return f.initial
}

type file struct {
	c    *cgroup
	name string
}

func (d *dir) Open(name string) (cgfs.File, error) {
	defer d.c.k.lock()()
	if d.c.control(name) == nil {
		return nil, syscall.ENOENT
	}
	return file{d.c, name}, nil
}

func (f file) ReadAll(buf []byte) ([]byte, error) {
	defer f.c.k.lock()()
	if f.c.control(f.name) == nil {
		return buf[:0], syscall.ENODEV
	}
	if err := f.c.k.refusal(OpRead, f.name); err != nil {
		return buf[:0], err
	}
	if text := f.c.get(f.name); text != "" {
		return append(append(buf[:0], text...), '\n'), nil
	}
	return buf[:0], nil
}

func (file) Close() {}

func (d *dir) Write(name, value string) error {
	c := d.c
	defer c.k.lock()()
	f := c.control(name)
	if f == nil {
		return syscall.ENOENT
	}
	if err := c.k.refusal(OpWrite, name); err != nil {
		return err
	}
	if f.write == nil {
		return syscall.EINVAL
	}
	value = strings.TrimSpace(value)
	if err := f.write(c, name, value); err != nil {
		return err
	}
	c.k.writes = append(c.k.writes, Write{c.path(), name, value})
	c.changed(name)
	return nil
}

func (d *dir) Access(name string, write bool) error {
	c := d.c
	defer c.k.lock()()
	switch {
	case name != "." && c.children[name] == nil && c.control(name) == nil:
		return syscall.ENOENT
	case write && c.k.Unprivileged:
		return syscall.EACCES
	}
	return nil
}

func (d *dir) Attr(name string) (string, error) {
	defer d.c.k.lock()()
	return d.c.attrs[name], nil
}

func (d *dir) SetAttr(name, value string) error {
	defer d.c.k.lock()()
	if d.c.k.Unprivileged {
		return syscall.EACCES
	}
	d.c.attrs[name] = value
	return nil
}

func (d *dir) TryLock() (bool, error) {
	defer d.c.k.lock()()
	if d.c.lockedBy == nil {
		d.c.lockedBy = d
	}
	return d.c.lockedBy == d, nil
}

func (d *dir) Close() {
	defer d.c.k.lock()()
	if d.c.lockedBy == d {
		d.c.lockedBy = nil
	}
}

// watch is a subscription to a file, or a v1 event registration. Removal fires both.
type watch struct {
	c    *cgroup
	file string
	// event marks a v1 registration; one on the usage has a threshold.
	event     bool
	threshold uint64
	count     uint64
	wake      func()
}

func (w *watch) fire() {
	if w.count++; w.wake != nil {
		w.wake()
	}
}

func (w *watch) Count() uint64 {
	defer w.c.k.lock()()
	return w.count
}

func (w *watch) Close() {
	defer w.c.k.lock()()
	delete(w.c.watches, w)
}

func (c *cgroup) changed(file string) {
	for w := range c.watches {
		if w.file == file && !w.event {
			w.fire()
		}
	}
}

func (d *dir) add(w *watch) error {
	defer d.c.k.lock()()
	if d.c.removed || w.file != "" && d.c.control(w.file) == nil {
		return syscall.ENOENT
	}
	d.c.watches[w] = struct{}{}
	return nil
}

func (d *dir) OnChange(file string, wake func()) (stop func(), err error) {
	w := &watch{c: d.c, file: file, wake: wake}
	return w.Close, d.add(w)
}

func (d *dir) OnCount(file, key string, wake func()) (stop func(), err error) {
	var last uint64
	w := &watch{c: d.c, file: file, wake: func() {
		if count, ok := cgfs.ParseUint(cgfs.Value([]byte(d.c.get(file)), key)); ok && count != last {
			last = count
			wake()
		}
	}}
	if err := d.add(w); err != nil {
		return nil, err
	}
	defer d.c.k.lock()()
	w.fire()
	return w.Close, nil
}

func (d *dir) OnEvent(file, args string, wake func()) (cgfs.Events, error) {
	w := &watch{c: d.c, file: file, event: true, wake: wake}
	w.threshold, _ = strconv.ParseUint(args, 10, 64)
	return w, d.add(w)
}
