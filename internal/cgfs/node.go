package cgfs

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/errs"
)

// Node is one cgroup in one hierarchy.
type Node struct {
	Hierarchy *Hierarchy
	// Path is clean and relative to the mount, with a leading slash.
	Path string
	ID   ID
	// Owned nodes may be removed.
	Owned bool
	// A Shared node is joined by the group's tasks along with strangers. It is
	// never counted, signalled, frozen or removed through the group.
	Shared bool
	// An Added node is one that cgroupslib's Extend gave to a group. It is owned, but is the
	// primary only if no other can be, so that a borrowed group stays borrowed.
	Added bool
}

// V2 reports whether the node is in the unified hierarchy.
func (n Node) V2() bool { return n.Hierarchy.V2 }

// Dir returns the node's file system path.
func (n Node) Dir() string {
	if n.Path == "/" {
		return n.Hierarchy.Mount
	}
	return n.Hierarchy.Mount + n.Path
}

// Parent returns the node's parent, borrowed. The top of a mount has none.
func (n Node) Parent() (Node, error) {
	if n.Path == "/" {
		return Node{}, fmt.Errorf("parent of %s: %w", n.Dir(), fs.ErrNotExist)
	}
	return n.Hierarchy.Lookup(path.Dir(n.Path))
}

// Open opens the node. The error is ErrGone if its cgroup was removed, even if
// another has taken its name.
func (n Node) Open() (*Handle, error) {
	dir, err := n.Hierarchy.FS.OpenDir(n.Dir())
	if err != nil {
		return nil, n.pathError("open", err)
	} else if dir.Info().ID != n.ID {
		dir.Close()
		return nil, ErrGone
	}
	return &Handle{Node: n, Raw: dir}, nil
}

// stat describes the node, or fails as Open does. It needs no descriptor.
func (n Node) stat() (Info, error) {
	info, err := n.Hierarchy.FS.Stat(n.Dir())
	if err == nil && info.ID != n.ID {
		return Info{}, ErrGone
	}
	return info, n.pathError("open", err)
}

// pathError turns the failure of a call on the node's path into ErrGone, or an error
// that names the path.
func (n Node) pathError(op string, err error) error {
	switch {
	case err == nil:
		return nil
	case vanished(err):
		return ErrGone
	}
	return &fs.PathError{Op: op, Path: Short(n.Dir()), Err: err}
}

// child finds a child, which is owned if n is. It needs no descriptor.
func (n Node) child(name string) (Node, error) {
	child, err := n.Hierarchy.Lookup(path.Join(n.Path, name))
	// If n is still there, its path cannot have meant another cgroup.
	if _, err := n.stat(); err != nil {
		return Node{}, err
	}
	child.Owned = n.Owned
	return child, err
}

// Do calls f with the node open.
func (n Node) Do(f func(*Handle) error) error {
	h, err := n.Open()
	if err != nil {
		return err
	}
	defer h.Close()
	return f(h)
}

// vanished reports whether err is an errno that the kernel gives for a removed cgroup.
func vanished(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENODEV)
}

// Handle is an open Node. Its methods return ErrGone once the cgroup is
// removed, and an error matching fs.ErrNotExist for a file that it does not have.
type Handle struct {
	Node
	Raw  Dir
	lent bool // Raw belongs to a Hold
}

// Close releases the handle, and its lock if it has one. A second call does nothing.
func (h *Handle) Close() {
	if !h.lent {
		h.Raw.Close()
	}
}

// Explain turns a failure of Raw into ErrGone or an error that names the file.
func (h *Handle) Explain(op, file string, err error) error {
	switch {
	case err == nil:
		return nil
	case vanished(err) && !h.Raw.Alive():
		return ErrGone
	}
	return &fs.PathError{Op: op, Path: Short(path.Join(h.Dir(), file)), Err: err}
}

// ReadInto reads a control file into buf, which it may grow.
func (h *Handle) ReadInto(file string, buf []byte) ([]byte, error) {
	f, err := h.Raw.Open(file)
	if err == nil {
		buf, err = f.ReadAll(buf)
		f.Close()
	}
	return buf, h.Explain("read", file, err)
}

// Read returns a control file's content, without surrounding white space.
func (h *Handle) Read(file string) (string, error) {
	data, err := h.ReadInto(file, make([]byte, 0, 256))
	return strings.TrimSpace(string(data)), err
}

// Key returns one number from a file of "key value" lines. The error matches
// fs.ErrNotExist if the file or the key is missing.
func (h *Handle) Key(file, key string) (uint64, error) {
	data, err := h.ReadInto(file, make([]byte, 0, 256))
	if err != nil {
		return 0, err
	}
	text := Value(data, key)
	if text == nil {
		return 0, fmt.Errorf("read %s/%s: key %s: %w", Short(h.Dir()), file, key, fs.ErrNotExist)
	}
	n, ok := ParseUint(text)
	if !ok {
		return 0, fmt.Errorf("read %s/%s: %s is %q, not a number", h.Dir(), file, key, text)
	}
	return n, nil
}

// Write writes a control file and waits for the kernel to act on it. An empty
// value is written as a newline, since the kernel ignores a write of no bytes.
func (h *Handle) Write(file, value string) error {
	data := value
	if data == "" {
		data = "\n"
	}
	if err := h.Raw.Write(file, data); err != nil {
		return h.Explain("write "+strconv.Quote(Short(value))+" to", file, err)
	}
	return nil
}

// Has reports whether the cgroup has a control file.
func (h *Handle) Has(file string) bool { return h.Raw.Access(file, false) == nil }

// CanWrite checks that the caller may write a file, or with "." make children.
func (h *Handle) CanWrite(file string) error {
	return h.Explain("write", file, h.Raw.Access(file, true))
}

// Attr returns one of this module's extended attributes, or "" if it is not set.
func (h *Handle) Attr(name string) (string, error) {
	value, err := h.Raw.Attr(name)
	return value, h.Explain("read attribute "+name+" of", "", err)
}

// SetAttr sets one of this module's extended attributes; "" removes it.
func (h *Handle) SetAttr(name, value string) error {
	return h.Explain("set attribute "+name+" of", "", h.Raw.SetAttr(name, value))
}

// Children returns the names of the child cgroups, in no order.
func (h *Handle) Children() ([]string, error) {
	names, err := h.Raw.Children()
	return names, h.Explain("list", "", err)
}

// Child opens a child cgroup, which is owned if h is.
func (h *Handle) Child(name string) (*Handle, error) {
	dir, err := h.Raw.OpenDir(name)
	if err != nil {
		if errors.Is(err, syscall.ENODEV) {
			err = syscall.ENOENT
		}
		return nil, h.Explain("open", name, err)
	}
	child := &Handle{Node: Node{Hierarchy: h.Hierarchy, Path: childPath(h.Path, name), ID: dir.Info().ID, Owned: h.Owned}, Raw: dir}
	if child.ID.Dev != h.ID.Dev {
		dir.Close()
		return nil, errs.Invalidf("another file system is mounted on %s", Short(child.Dir()))
	}
	return child, nil
}

// childPath joins a clean path and a name. A path that is too long to be opened serves
// only in errors, and stops growing, or a deep tree would cost the square of its depth.
func childPath(dir, name string) string {
	if len(dir) > maxPath {
		return dir
	}
	return strings.TrimSuffix(dir, "/") + "/" + name
}
