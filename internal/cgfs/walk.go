package cgfs

import (
	"cmp"
	"errors"
	"io/fs"

	"github.com/corral/corral/internal/sys"
)

// errStop ends a walk early.
var errStop = errors.New("stop")

// Walk calls f for h and every cgroup beneath it, parents first. It opens at most three
// descriptors, however deep the tree is, so a handle is valid only during its call.
//
// Descendants that are removed meanwhile are passed over. Another failure does not keep the
// walk from the rest of the tree, unless descriptors have run out; the first is returned.
func (h *Handle) Walk(f func(*Handle) error) error {
	return (&walker{top: h, enter: f}).run()
}

type walker struct {
	top *Handle
	// enter is called before a cgroup's children, and leave after them. Leave is not
	// called for the top. Either may be nil.
	enter func(h *Handle) error
	leave func(parent *Handle, name string) error
	// failure is the first that the walk has gone past.
	failure error
}

func (w *walker) run() error { return cmp.Or(w.visit(w.top, nil), w.failure) }

// note records a failure at h, and returns it if it ends the walk.
func (w *walker) note(h *Handle, err error) error {
	switch {
	case err == nil, h != w.top && errors.Is(err, ErrGone):
		return nil
	case errors.Is(err, errStop), errors.Is(err, ErrGone), sys.OutOfDescriptors(err):
		return err
	}
	w.failure = cmp.Or(w.failure, err)
	return nil
}

// visit closes the parent while it is beneath h, and then opens it again through h.
func (w *walker) visit(h, parent *Handle) error {
	if w.enter != nil {
		if err := w.note(h, w.enter(h)); err != nil {
			return err
		}
	}
	names, err := h.Children()
	if err != nil || len(names) == 0 {
		return w.note(h, err)
	}
	if parent != nil && parent != w.top {
		parent.Close()
	}
	for _, name := range names {
		if err := w.visitChild(h, name); err != nil {
			return err
		}
	}
	if parent == nil || parent == w.top {
		return nil
	}
	// This leads to the parent even if either cgroup has been removed.
	dir, err := h.Raw.OpenDir("..")
	if err != nil {
		return &fs.PathError{Op: "open", Path: Short(parent.Dir()), Err: err}
	}
	parent.Raw = dir
	return nil
}

func (w *walker) visitChild(h *Handle, name string) error {
	child, err := h.Child(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return w.note(h, err)
	}
	err = w.visit(child, h)
	child.Close()
	if err != nil || w.leave == nil {
		return err
	}
	return w.note(h, w.leave(h, name))
}

// EachChild calls f for every child that is not removed meanwhile.
func (h *Handle) EachChild(f func(*Handle) error) error {
	names, err := h.Children()
	if err != nil {
		return err
	}
	for _, name := range names {
		child, err := h.Child(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		err = f(child)
		child.Close()
		if IgnoreGone(err) != nil {
			return err
		}
	}
	return nil
}
