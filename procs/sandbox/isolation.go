package sandbox

import (
	"errors"
	"fmt"
	"math"
	"path"
	"strings"

	"github.com/corral/corral/internal/errs"
)

const (
	maxMounts   = 256
	maxHostname = 64
	maxIDMaps   = 100 // the kernel takes a page of text
)

// Isolation gives a task namespaces of its own: at least one for mounts, so that no
// mount of the task's reaches the host or outlives the task. It is for the operator to
// set. A driver must not decode it from a job, since it can hand a task any file.
//
// The program, PATH, the working directory and [Paths] mean what they do inside. Users
// and groups are looked up on the host.
type Isolation struct {
	// PID hides all other processes, and brings a /proc of its own, in which what
	// reaches the whole machine is masked or read-only. PID 1 is a small init, not
	// the program, so signals and exit statuses are as they are on the host.
	PID bool `json:"pid,omitempty"`

	// IPC separates System V objects and POSIX message queues.
	IPC bool `json:"ipc,omitempty"`

	// UTS separates the host name.
	UTS bool `json:"uts,omitempty"`

	// Cgroup makes the task's cgroup the root of what /proc/self/cgroup shows.
	Cgroup bool `json:"cgroup,omitempty"`

	// Net is an unnamed network namespace with only loopback, which is up. It is
	// refused with Spec.NetNS. With either, a /sys that the task has is a read-only
	// one that shows that namespace's links.
	Net bool `json:"net,omitempty"`

	// UserNS, if not nil, gives a plain user all the rest.
	UserNS *UserNS `json:"user_ns,omitempty"`

	// Hostname, of at most 64 bytes, implies UTS.
	Hostname string `json:"hostname,omitempty"`

	// Root is a directory that becomes "/", with the mounts beneath it, and the
	// default working directory. It is nosuid. "" keeps the host's.
	Root string `json:"root,omitempty"`

	// ReadOnlyRoot makes all but Mounts and a new /proc read-only.
	ReadOnlyRoot bool `json:"read_only_root,omitempty"`

	// Mounts are made in order; there may be 256. A missing target is made, and
	// stays, if it is in Root or beneath an earlier mount that is writable.
	Mounts []Mount `json:"mounts,omitzero"`
}

// UserNS is a user namespace. The zero value maps the task's user and groups to
// themselves, or for a caller without privilege its user and primary group.
//
// The task's IDs are always those of the host that its Spec names, and the maps must
// hold them. They only say what those IDs are called inside: a task that is called 0
// has every capability there, unless [Capabilities] says otherwise, but none over the
// mounts and namespaces that it was given. A caller without privilege can map only its
// own user and group.
type UserNS struct {
	UIDs []IDMap `json:"uids,omitzero"`
	GIDs []IDMap `json:"gids,omitzero"`
}

// IDMap gives Count of the host's IDs, from Host up, the numbers from Inside up. There
// may be 100 of each kind.
type IDMap struct {
	Inside uint32 `json:"inside"`
	Host   uint32 `json:"host"`
	Count  uint32 `json:"count"`
}

// Mount is a file system of the task's. It is nosuid, and nodev unless it is [Dev] or
// Source is a device.
//
// Paths must be absolute, valid UTF-8 and at most 4,095 bytes long. Links in Target are
// followed as the task would follow them, so never out of its root. Those in Source are
// followed on the host: name none that a task can replace.
type Mount struct {
	// Type is "" to bind Source, a file or a directory with the mounts beneath it.
	Type   MountType `json:"type,omitempty"`
	Source string    `json:"source,omitempty"`
	Target string    `json:"target"`

	// ReadOnly holds all the way down.
	ReadOnly bool `json:"read_only,omitempty"`

	// Size bounds a Tmpfs, in bytes; 0 is half the machine's memory. What it holds
	// counts towards the task's memory limit.
	Size int64 `json:"size,omitempty"`
}

// MountType is a kind of [Mount] that has no Source.
type MountType string

const (
	// Tmpfs is an empty directory in memory, with mode 1777.
	Tmpfs MountType = "tmpfs"

	// Dev is a minimal /dev: null, zero, full, random, urandom and tty, a pts and a
	// shm of its own, and the usual links.
	Dev MountType = "dev"
)

func (i *Isolation) validate() error {
	switch {
	case i == nil:
		return nil
	case len(i.Hostname) > maxHostname || strings.ContainsFunc(i.Hostname, func(r rune) bool { return r <= ' ' || r > '~' }):
		return fmt.Errorf("host name %.80q is not up to %d visible ASCII characters", i.Hostname, maxHostname)
	case len(i.Mounts) > maxMounts:
		return fmt.Errorf("%d mounts are more than %d", len(i.Mounts), maxMounts)
	}
	if i.Root != "" {
		if err := checkPath(i.Root); err != nil {
			return fmt.Errorf("root: %w", err)
		}
	}
	for n, m := range i.Mounts {
		if err := m.validate(); err != nil {
			return fmt.Errorf("mount %d: %w", n, err)
		}
	}
	if i.UserNS == nil {
		return nil
	}
	return errs.Join(checkIDMaps("UIDs", i.UserNS.UIDs), checkIDMaps("GIDs", i.UserNS.GIDs))
}

func (m Mount) validate() error {
	if err := checkPath(m.Target); err != nil {
		return fmt.Errorf("target: %w", err)
	}
	switch {
	case path.Clean(m.Target) == "/":
		return errors.New(`the target is "/": use Root`)
	case m.Type != "" && m.Type != Tmpfs && m.Type != Dev:
		return fmt.Errorf("type %.32q is not %q, %q or, for a bind mount, empty", m.Type, Tmpfs, Dev)
	case m.Size < 0 || m.Size > 0 && m.Type != Tmpfs:
		return fmt.Errorf("size %d is negative, or not that of a tmpfs", m.Size)
	case m.Type != "" && m.Source != "":
		return fmt.Errorf("a %s has no source", m.Type)
	case m.Type == "":
		if err := checkPath(m.Source); err != nil {
			return fmt.Errorf("source: %w", err)
		}
	}
	return nil
}

func checkIDMaps(name string, maps []IDMap) error {
	if len(maps) > maxIDMaps {
		return fmt.Errorf("%s: %d maps are more than %d", name, len(maps), maxIDMaps)
	}
	for n, m := range maps {
		if m.Count == 0 || max(m.Inside, m.Host) > math.MaxUint32-m.Count {
			return fmt.Errorf("%s[%d] maps no ID, or goes past the last", name, n)
		}
		for _, other := range maps[:n] {
			if m.Inside < other.Inside+other.Count && other.Inside < m.Inside+m.Count || m.Host < other.Host+other.Count && other.Host < m.Host+m.Count {
				return fmt.Errorf("%s[%d] overlaps an earlier map", name, n)
			}
		}
	}
	return nil
}
