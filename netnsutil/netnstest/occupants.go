package netnstest

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"syscall"
)

// enter is the host's nsfake.EnterFunc.
func (h *Host) enter(name string, kill func()) (leave func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	ns := h.names[name]
	if ns == nil {
		return nil, &fs.PathError{Op: "open", Path: filepath.Join(h.dir, name), Err: syscall.ENOENT}
	}
	ns.occupants[&kill] = true
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(ns.occupants, &kill)
	}, nil
}

// killOccupants must be called without the host's lock.
func (n *namespace) killOccupants() {
	n.host.mu.Lock()
	n.occupied = false
	kills := slices.Collect(maps.Keys(n.occupants))
	n.host.mu.Unlock()
	for _, kill := range kills {
		(*kill)()
	}
}
