// Package nsys is the system layer of netnsutil: names, record files, links and
// processes. It decides nothing about ownership. Its interfaces are the seam
// through which netnstest puts a fake behind a real Store.
package nsys

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/reconcile"
)

var (
	// ErrNotNamespace means that a file is no network namespace.
	ErrNotNamespace = errors.New("not a network namespace")
	// ErrBusy means that someone else holds a lock.
	ErrBusy = errors.New("locked by another operation")
	// ErrInUse means that a namespace holds processes that must not be killed.
	ErrInUse = reconcile.ErrInUse
)

// Config is what a Store's options set.
type Config struct {
	Dir       string
	RecordDir string
	Adopt     func(name string) bool
	TearDown  []func(ctx context.Context, path string) error
	// Begin starts one operation on the goroutine that asked for it.
	Begin func(dir, recordDir string) (Session, error)
}

// A Session is one operation's access to a directory of namespaces and its
// records. It is safe for concurrent use.
type Session interface {
	// Boot identifies the running kernel.
	Boot() string
	// Uptime is the time since boot.
	Uptime() time.Duration
	// Names lists what has a file or a record, in any order, with repeats.
	Names() ([]string, error)
	// Peek reads a record without its lock; nil if there is none.
	Peek(name string) ([]byte, error)
	// Lock takes a name's lock or fails with ErrBusy. Without create, it fails
	// with fs.ErrNotExist if the name has no record file.
	Lock(name string, create bool) (RecordFile, error)
	// Look says what is at a name, following no symbolic link.
	Look(name string) (Entry, error)
	// Prepare makes the directory fit for Bind, or fails with ErrBusy.
	Prepare() error
	// New makes a nameless namespace with loopback up.
	New() (Namespace, error)
	// Bind gives ns a name, or fails with fs.ErrExist and changes nothing.
	Bind(name string, ns Namespace) error
	// Unbind removes a name if it is a placeholder or bound to ns, which may
	// be nil. It leaves anything else there.
	Unbind(name string, ns Namespace) error
	Close()
}

// A RecordFile is the locked record file of one name.
type RecordFile interface {
	Read() ([]byte, error)
	// Write replaces the record in one step. Nil erases it.
	Write(data []byte) error
	// Unlock also removes the file if it is empty.
	Unlock()
}

// Kind is the sort of thing found at a name.
type Kind int

// The kinds of Entry.
const (
	Absent      Kind = iota
	Placeholder      // an empty regular file with nothing mounted on it
	Bound            // a network namespace
	Other            // a symbolic link, a directory, a file with content
)

// An Entry is what Look found.
type Entry struct {
	Kind Kind
	Age  time.Duration // by the file's own time stamp
	NS   Namespace     // if Kind is Bound; the caller closes it
}

// ID tells a namespace from every other of the same boot.
type ID struct {
	Inode  uint64 // reused as soon as a namespace is gone
	Cookie uint64 // never reused; 0 before Linux 5.14
	Ctime  int64  // of the inode, in ns; set only in place of a cookie
}

// An Identity tells a namespace from every other, of any boot. It is part of the
// records of package netnscni.
type Identity struct {
	Boot   string `json:"boot_id"`
	Inode  uint64 `json:"inode"`
	Cookie uint64 `json:"cookie,omitempty"`
	Ctime  int64  `json:"ctime_ns,omitempty"`
}

// A Namespace is an open network namespace.
type Namespace interface {
	ID() (ID, error)
	// IsHost reports whether it is the caller's own or the host's.
	IsHost() (bool, error)
	// Occupied reports whether any thread is inside.
	Occupied() (bool, error)
	// Aliased reports whether it is mounted on more than one file.
	Aliased() (bool, error)
	// Killable fails with ErrInUse if Kill would. It kills nothing.
	Killable() error
	// Kill ends the processes inside, or fails with ErrInUse.
	Kill(ctx context.Context) error
	// FreeLinks deletes virtual links and hands physical ones to the caller.
	FreeLinks(ctx context.Context) error
	Close()
}
