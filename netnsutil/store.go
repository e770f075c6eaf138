package netnsutil

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hashicorp/go-multierror"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

const maxName = 255

// A Store manages one owner's named network namespaces. It holds no descriptor
// and needs no Close. Any number of goroutines and processes may use Stores of
// the same or different owners on one directory.
//
// A name is 1 to 255 bytes without a slash or NUL, and neither "." nor "..".
// Bad input gives an error that matches [fs.ErrInvalid].
type Store struct {
	owner  string
	config config
}

// NewStore returns the Store of owner, which is 1 to 255 bytes of UTF-8 and
// stays the same across restarts: a driver's name, say. Two programs that want
// different namespaces must be different owners. NewStore changes nothing and
// needs no privilege.
func NewStore(owner string, opts ...Option) (*Store, error) {
	c := config{Dir: "/run/netns", Begin: nsys.Begin}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	err := checkOwner(owner)
	if err == nil {
		err = resolveDirs(&c)
	}
	if err != nil {
		return nil, opError("new store", owner, err)
	}
	return &Store{owner: owner, config: c}, nil
}

func resolveDirs(c *config) (err error) {
	if c.Dir == "" || strings.ContainsRune(c.Dir+c.RecordDir, 0) {
		return invalid("directory is empty or contains NUL")
	}
	if c.Dir, err = filepath.Abs(c.Dir); err != nil {
		return err
	}
	// Stores that reach one directory by different paths must share its records.
	target := c.Dir
	if resolved, err := filepath.EvalSymlinks(c.Dir); err == nil {
		target = resolved
	}
	if target == filepath.Dir(target) {
		return invalid("directory is the root")
	}
	if c.RecordDir == "" {
		c.RecordDir = filepath.Dir(target)
	}
	// A directory of their own, because a pass clears away what is no record.
	c.RecordDir = filepath.Join(c.RecordDir, filepath.Base(target)+".owners")
	if c.RecordDir, err = filepath.Abs(c.RecordDir); err != nil {
		return err
	}
	for _, dir := range []string{c.Dir, target} {
		if rel, err := filepath.Rel(dir, c.RecordDir); err == nil && filepath.IsLocal(rel) {
			return invalid("record directory is inside the directory of names")
		}
	}
	return nil
}

func checkOwner(owner string) error {
	if owner == "" || len(owner) > maxName || !utf8.ValidString(owner) {
		return invalid("an owner is 1 to 255 bytes of UTF-8")
	}
	return nil
}

func checkName(name string) error {
	if name == "" || len(name) > maxName || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return invalid(`a name is 1 to 255 bytes without slash or NUL, and not "." or ".."`)
	}
	return nil
}

func checkContext(ctx context.Context) error {
	if ctx == nil {
		return invalid("nil context")
	}
	return ctx.Err()
}

var errZeroStore = invalid("Store is not from NewStore")

// Path returns where the namespace called name is, or would be.
func (s *Store) Path(name string) (string, error) {
	if s == nil || s.owner == "" {
		return "", opError("locate", name, errZeroStore)
	}
	if err := checkName(name); err != nil {
		return "", opError("locate", name, err)
	}
	return s.path(name), nil
}

func (s *Store) path(name string) string { return filepath.Join(s.config.Dir, name) }

// Create makes a namespace with loopback up and returns its path. If the name
// is taken, the error matches [fs.ErrExist]. An empty file that a crash or
// reboot left at the name is replaced. A failed Create leaves nothing behind.
func (s *Store) Create(ctx context.Context, name string) (path string, err error) {
	if err := s.withName(ctx, name, (*site).create); err != nil {
		return "", opError("create", name, withHint(err))
	}
	return s.path(name), nil
}

// Ensure is Create, except that it accepts a namespace of this owner's that is
// already there, and starts its grace period again. One that an interrupted
// delete left is replaced, as its links may be gone. If something else has the
// name, the error matches both [ErrNotOwned] and [fs.ErrExist].
func (s *Store) Ensure(ctx context.Context, name string) (path string, created bool, err error) {
	err = s.withName(ctx, name, func(t *site, ctx context.Context) error {
		if t.halfDeleted() {
			if err := t.remove(ctx); err != nil {
				return err
			}
			if err := t.inspect(); err != nil {
				return err
			}
		}
		switch {
		case t.owned():
			return t.claim()
		case t.taken():
			return fmt.Errorf("%w: %w", fs.ErrExist, t.notOwned())
		}
		created = true
		return t.create(ctx)
	})
	if err != nil {
		return "", false, opError("ensure", name, withHint(err))
	}
	return s.path(name), created, nil
}

// Delete deletes a namespace's virtual links, moves its physical ones to the
// caller's namespace, and then drops the name. The links are free on return even
// if a process or descriptor keeps the namespace itself alive; Delete kills
// nothing. A physical link whose name is taken comes back as "dev" and a number.
// One that the kernel will not move, such as a wireless card, returns to the
// host when the namespace ends.
//
// Delete returns nil if the name is already gone. It leaves another owner's or
// tool's namespace, a symbolic link and any other stranger alone, with an error
// that matches [ErrNotOwned]; see [WithAdoption]. If the namespace is the
// caller's or the host's own, only the name goes.
//
// Delete gives up when ctx ends, or after a minute. Calling it again or
// [Store.Reconcile] finishes the job.
func (s *Store) Delete(ctx context.Context, name string) error {
	err := s.withName(ctx, name, func(t *site, ctx context.Context) error {
		switch {
		case t.owned():
			return t.remove(ctx)
		case t.taken():
			refusal := t.notOwned()
			if err := t.dropStaleRecord(); err != nil {
				return multierror.Append(refusal, err)
			}
			return refusal
		case t.othersRecord():
			return nil // what is left is for that owner's next pass
		case t.unreadable != nil && t.record.Version > recordVersion:
			return t.unreadable
		}
		return t.clear()
	})
	return opError("delete", name, withHint(err))
}

// Info describes a named namespace.
type Info struct {
	Name string
	Path string
	// Owner is empty if no Store has a readable record of the namespace.
	Owner string
	// Age is the time since it was created or last ensured.
	Age time.Duration
}

// List returns the namespaces in the Store's directory, whoever made them,
// sorted by name.
func (s *Store) List(ctx context.Context) ([]Info, error) {
	infos, err := s.list(ctx)
	return infos, opError("list for", s.name(), withHint(err))
}

func (s *Store) list(ctx context.Context) ([]Info, error) {
	sys, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer sys.Close()
	names, err := sys.Names()
	if err != nil {
		return nil, err
	}
	var infos []Info
	for _, name := range sortedSet(names) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		t := &site{store: s, sys: sys, name: name}
		if err := t.inspect(); err != nil {
			return nil, err
		}
		if t.entry.Kind == nsys.Bound {
			info := Info{Name: name, Path: s.path(name), Age: t.age()}
			if t.recorded {
				info.Owner = t.record.Owner
			}
			infos = append(infos, info)
		}
		t.close()
	}
	return infos, nil
}

// name is the Store in an error message.
func (s *Store) name() string {
	if s == nil {
		return ""
	}
	return s.owner
}

func (s *Store) begin(ctx context.Context) (nsys.Session, error) {
	if s == nil || s.owner == "" {
		return nil, errZeroStore
	}
	if err := checkContext(ctx); err != nil {
		return nil, err
	}
	return s.config.Begin(s.config.Dir, s.config.RecordDir)
}

// withName calls f with the name locked and inspected.
func (s *Store) withName(ctx context.Context, name string, f func(*site, context.Context) error) error {
	if err := checkName(name); err != nil {
		return err
	}
	sys, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer sys.Close()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	t := &site{store: s, sys: sys, name: name}
	defer t.close()
	if err := whileBusy(ctx, func() error { return t.lock(true) }); err != nil {
		return err
	}
	if err := t.inspect(); err != nil {
		return err
	}
	if err := t.settle(ctx); err != nil {
		return err
	}
	return f(t, ctx)
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
