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

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/osthread"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

const maxName, maxPath = 255, 4095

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
	osthread.Prepare()
	return &Store{owner: owner, config: c}, nil
}

func resolveDirs(c *config) (err error) {
	if c.Dir == "" || max(len(c.Dir), len(c.RecordDir)) > maxPath || strings.ContainsRune(c.Dir+c.RecordDir, 0) {
		return errs.Invalidf("a directory is 1 to %d bytes without NUL", maxPath)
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
		return errs.Invalidf("directory is the root")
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
			return errs.Invalidf("record directory is inside the directory of names")
		}
	}
	return nil
}

func checkOwner(owner string) error {
	if owner == "" || len(owner) > maxName || !utf8.ValidString(owner) {
		return errs.Invalidf("an owner is 1 to 255 bytes of UTF-8")
	}
	return nil
}

func checkName(name string) error {
	if name == "" || len(name) > maxName || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return errs.Invalidf(`a name is 1 to 255 bytes without slash or NUL, and not "." or ".."`)
	}
	return nil
}

var errZeroStore = errs.Invalidf("Store is not from NewStore")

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
	if err := s.withName(ctx, name, (*nameState).create); err != nil {
		return "", opError("create", name, withHint(err))
	}
	return s.path(name), nil
}

// Ensure is Create, except that it accepts a namespace of this owner's that is
// already there, and starts its grace period again. One that an interrupted
// delete left is replaced, as its links may be gone. If something else has the
// name, the error matches both [ErrNotOwned] and [fs.ErrExist].
func (s *Store) Ensure(ctx context.Context, name string) (path string, created bool, err error) {
	err = s.withName(ctx, name, func(n *nameState, ctx context.Context) error {
		if n.halfDeleted() {
			if err := n.remove(ctx); err != nil {
				return err
			}
			if err := n.inspect(); err != nil {
				return err
			}
		}
		switch {
		case n.owned():
			return n.claim()
		case n.taken():
			return fmt.Errorf("%w: %w", fs.ErrExist, n.notOwned())
		}
		created = true
		return n.create(ctx)
	})
	if err != nil {
		return "", false, opError("ensure", name, withHint(err))
	}
	return s.path(name), created, nil
}

// Delete deletes a namespace's virtual links, moves its physical ones to the
// caller's namespace, and then drops the name. The links are free on return even
// if a process or descriptor keeps the namespace itself alive; Delete kills
// nothing. A physical link whose name is taken comes back as "dev" and a number,
// and it loses those of its alternative names that are taken.
// One that the kernel will not move, such as a wireless card, returns to the
// host when the namespace ends.
//
// Delete returns nil if the name is already gone. It leaves another owner's or
// tool's namespace, a symbolic link and any other stranger alone, with an error
// that matches [ErrNotOwned]; see [WithAdoption]. If the namespace is the
// caller's or the host's own, only the name goes.
//
// The hooks of [WithStoreTearDown] run first.
//
// Delete gives up when ctx ends, or after a minute. Calling it again or
// [Store.Reconcile] finishes the job.
func (s *Store) Delete(ctx context.Context, name string) error {
	locked := false
	err := s.withName(ctx, name, func(n *nameState, ctx context.Context) error {
		locked = true
		switch {
		case n.owned():
			return n.remove(ctx)
		case n.taken():
			refusal := n.notOwned()
			if err := n.dropStaleRecord(); err != nil {
				return errs.Join(refusal, err)
			}
			return refusal
		case n.othersRecord():
			return nil // what is left is for that owner's next pass
		case n.unreadable != nil && n.record.Version > recordVersion:
			return n.unreadable
		}
		return n.removeRemains(ctx)
	})
	if !locked && s.nothingToDelete(ctx, name, err) {
		return nil
	}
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
// sorted by name. If some cannot be inspected, it returns the rest and an error
// that names them.
func (s *Store) List(ctx context.Context) ([]Info, error) {
	infos, err := s.list(ctx)
	return infos, opError("list for", s.name(), withHint(err))
}

func (s *Store) list(ctx context.Context) ([]Info, error) {
	session, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	names, err := session.Names()
	if err != nil {
		return nil, err
	}
	var infos []Info
	var failures []error
	for _, name := range sortedSet(names) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		n := &nameState{store: s, session: session, name: name}
		if err := n.inspect(); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", name, err))
			continue
		}
		if n.entry.Kind == nsys.Bound {
			info := Info{Name: name, Path: s.path(name), Age: n.age()}
			if n.recorded {
				info.Owner = n.record.Owner
			}
			infos = append(infos, info)
		}
		n.close()
	}
	return infos, errs.Join(failures...)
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
	if err := errs.CheckContext(ctx); err != nil {
		return nil, err
	}
	return s.config.Begin(s.config.Dir, s.config.RecordDir)
}

// withName calls f with the name locked and inspected.
func (s *Store) withName(ctx context.Context, name string, f func(*nameState, context.Context) error) error {
	if err := checkName(name); err != nil {
		return err
	}
	session, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	ctx, cancel := context.WithTimeout(ctx, nameTimeout)
	defer cancel()
	n := &nameState{store: s, session: session, name: name}
	defer n.close()
	if err := whileBusy(ctx, func() error { return n.lock(true) }); err != nil {
		return err
	}
	if err := n.inspect(); err != nil {
		return err
	}
	if err := n.awaitMount(ctx); err != nil {
		return err
	}
	return f(n, ctx)
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
