package cgfs

import (
	"errors"
	"io/fs"
)

// Exists reports whether the cgroup has a control file or a child. Unlike
// [Handle.Has] it does not take a failure to look, or a removed cgroup, for a no.
func (h *Handle) Exists(name string) (bool, error) {
	err := h.Explain("find", name, h.Raw.Access(name, false))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// OptionalAttr is Attr, but gives "" on a kernel whose cgroups have no attributes.
func (h *Handle) OptionalAttr(name string) (string, error) {
	value, err := h.Attr(name)
	if errors.Is(err, errors.ErrUnsupported) {
		return "", nil
	}
	return value, err
}

// SetOptionalAttr is SetAttr, but does nothing where the caller can have no
// attributes: before Linux 5.7 only root can.
func (h *Handle) SetOptionalAttr(name, value string) error {
	err := h.SetAttr(name, value)
	if Denied(err) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
