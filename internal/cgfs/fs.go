package cgfs

import (
	"syscall"
	"time"
)

// FS is what this module needs from a kernel. Failures are bare errnos; a
// [Handle] adds the operation and the object.
type FS interface {
	// BootID tells this boot of the machine from all others. An [ID] means nothing in another.
	BootID() (string, error)
	// OpenDir opens a cgroup by its file system path.
	OpenDir(path string) (Dir, error)
	// Stat describes a cgroup, and Rmdir removes one. Neither needs a descriptor.
	Stat(path string) (Info, error)
	Rmdir(path string) error
	// Self returns the caller's cgroups as /proc/self/cgroup spells them.
	Self() (v1 map[string]string, v2 string, err error)
	// CgroupsOf is Self for the main thread of any process.
	CgroupsOf(pid int) (v1 map[string]string, v2 string, err error)
	// Halted reports whether a thread that the v2 freezer has asked to stop has done so.
	Halted(tid int) (bool, error)
	// Pin returns a reference to whichever process has this PID now.
	Pin(pid int) (Process, error)
	// ProcessOf returns the process that a thread belongs to.
	ProcessOf(tid int) (int, error)
	// JoinedByChild returns those of the nodes that a new process enters by itself, before
	// its program runs. Started is called with all of them once it does run.
	JoinedByChild(nodes []Node) []Node
	Started(pid int, nodes []Node) error
	// HasSwap reports whether anything can be swapped out at all.
	HasSwap() (bool, error)
	// OnOOMKill calls wake soon after any OOM kill on the machine.
	OnOOMKill(wake func()) (stop func())
}

// Dir is an open cgroup directory. It stays with its cgroup: once that is
// removed, its files give ENOENT, whatever is made under the same name.
type Dir interface {
	// Info describes the directory as it was when opened.
	Info() Info
	// FD returns a descriptor for the system calls that take a cgroup, if there is one.
	// It is valid until Close.
	FD() (fd int, ok bool)
	// Alive reports whether the cgroup still exists. It waits for a removal
	// that is under way, during which files vanish one by one.
	Alive() bool

	// OpenDir opens a child or, with "..", the parent.
	OpenDir(name string) (Dir, error)
	// Children lists child cgroups. It allocates nothing if there are none.
	Children() ([]string, error)
	Mkdir(name string) error
	Rmdir(name string) error

	// Open opens a control file for reading.
	Open(name string) (File, error)
	Write(name, value string) error
	// Access checks that a file exists and, if asked, that the caller may write
	// it. The name "." stands for the directory.
	Access(name string, write bool) error

	// Attr returns an extended attribute, or "" if it is not set.
	Attr(name string) (string, error)
	// SetAttr sets an extended attribute; "" removes it.
	SetAttr(name, value string) error
	// TryLock takes an exclusive advisory lock, which Close releases.
	TryLock() (bool, error)

	// OnChange calls wake when the cgroup is removed, or when the named file (if
	// not "") is written or announces a change. Wake must not block. The
	// subscription outlives the Dir.
	OnChange(file string, wake func()) (stop func(), err error)
	// OnCount calls wake when a counter in a v2 events file changes, and at once if it is not
	// 0. Unlike OnChange it takes a descriptor of its own, but no inotify instance, of which a
	// user gets too few for each supervisor to have one. Wake must not block.
	OnCount(file, key string, wake func()) (stop func(), err error)
	// OnEvent registers for a v1 memory event. Wake may be nil, and must not
	// block. The registration outlives the Dir.
	OnEvent(file, args string, wake func()) (Events, error)
	// OnPressure writes a trigger to a v2 pressure file, and calls notify with the
	// file's content each time it fires, or with an error when it is cancelled.
	// Notify must not block. The trigger outlives the Dir.
	OnPressure(file, trigger string, notify func([]byte, error)) (stop func(), err error)

	Close()
}

// File is an open control file.
type File interface {
	// ReadAll reads the current content into buf, growing it only if needed.
	ReadAll(buf []byte) ([]byte, error)
	Close()
}

// Events counts v1 notifications.
type Events interface {
	// Count returns a number that rises by one with each notification.
	Count() uint64
	Close()
}

// Process is a reference to a process that cannot come to mean another.
type Process interface {
	Signal(sig syscall.Signal) error
	Close()
}

// ID tells cgroups apart within one boot.
type ID struct{ Dev, Ino uint64 }

// Info describes a cgroup directory.
type Info struct {
	ID ID
	// Changed is never before the cgroup was made, but may be later: the kernel
	// keeps no birth time.
	Changed time.Time
	// HasChildren is set only by [FS.Stat].
	HasChildren bool
}
