package netnscni

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

const maxPath = 4095

// A Runtime runs CNI plugins for network namespaces, which it knows by their paths.
// It holds no descriptor and needs no Close. Any number of goroutines and processes
// may use Runtimes on one directory. Bad input gives an error that matches
// [fs.ErrInvalid].
type Runtime struct {
	dir        string
	pluginDirs []string

	rollbackTimeout time.Duration // for each plugin's DEL after a failed Add
	orphanTimeout   time.Duration // from its start, for a plugin whose caller has died
}

// An Option changes how [New] sets up a Runtime.
type Option func(*Runtime)

// WithPluginDirs says where the plugins are. The default is /opt/cni/bin,
// /usr/lib/cni and /usr/libexec/cni, in that order. DEL also looks where ADD did.
func WithPluginDirs(dirs ...string) Option {
	return func(r *Runtime) { r.pluginDirs = slices.Clone(dirs) }
}

// New returns a Runtime that keeps its records in dir. That must survive a reboot, as
// the plugins' leases do, hold nothing else, and be writable by no other user. It is
// made when first needed: New changes nothing and needs no privilege.
func New(dir string, opts ...Option) (*Runtime, error) {
	r := &Runtime{
		pluginDirs:      []string{"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"},
		rollbackTimeout: 5 * time.Second,
		orphanTimeout:   10 * time.Second,
	}
	for _, opt := range opts {
		if opt != nil {
			opt(r)
		}
	}
	var err error
	if r.dir, err = absolute(dir); err != nil {
		return nil, opError("keep records in", dir, err)
	}
	if len(r.pluginDirs) == 0 {
		return nil, opError("keep records in", dir, errs.Invalidf("no plugin directory"))
	}
	for i, dir := range r.pluginDirs {
		if r.pluginDirs[i], err = absolute(dir); err == nil && strings.ContainsRune(dir, filepath.ListSeparator) {
			err = errs.Invalidf("give each directory by itself, without %q", filepath.ListSeparator)
		}
		if err != nil {
			return nil, opError("look for plugins in", dir, err)
		}
	}
	return r, nil
}

// Add runs ADD for the network namespace at path.
//
// If a plugin fails, the error has its message. If ctx ends, the plugin is killed.
// Either way Add then runs DEL, for which each plugin gets five more seconds. If that
// fails too, the error says so, and [Runtime.Delete] or [Runtime.Reconcile] tries again.
//
// Calling Add again with the same c returns the same Result and runs no plugin. What
// a crash interrupted, or an earlier namespace at path left, is released first. The
// error matches [fs.ErrExist] if the namespace has some other link of that name, and
// [fs.ErrNotExist] if it or a plugin is missing. The host's own namespace is refused,
// and so is a path or other text that is not UTF-8.
func (r *Runtime) Add(ctx context.Context, path string, c Config) (Result, error) {
	result, err := r.add(ctx, path, c)
	return result, opError("add", path, err)
}

// Check runs CHECK for each attachment of the namespace at path. The error matches
// [fs.ErrNotExist] if it has none or an incomplete one, and [errors.ErrUnsupported]
// if a list's cniVersion is below 0.4.0. A list with disableCheck always passes.
func (r *Runtime) Check(ctx context.Context, path string) error {
	found := false
	err := r.each(ctx, path, func(a *attachment) error {
		state, err := a.state()
		if err != nil || state == stale {
			return err
		}
		if found = true; state == incomplete {
			return errs.Mark(errors.New("an add or a delete did not finish"), fs.ErrNotExist)
		}
		return a.check(ctx)
	})
	if err == nil && !found {
		err = errs.Mark(errors.New("the namespace has no attachment"), fs.ErrNotExist)
	}
	return opError("check", path, err)
}

// Delete runs DEL for each attachment of the namespace that is or was at path, with
// the configuration that Add had. It returns nil if there is none. If a plugin fails,
// or is killed because ctx ends, the record stays for the next attempt.
func (r *Runtime) Delete(ctx context.Context, path string) error {
	return opError("delete", path, r.each(ctx, path, func(a *attachment) error { return a.delete(ctx) }))
}

// Reconcile runs DEL for the attachments of namespaces that are gone, as after a
// reboot, and for those that a crash left incomplete. It returns the sorted paths of
// the namespaces concerned. It leaves complete attachments of live namespaces, and
// those that another call is working on.
//
// It handles eight namespaces at a time, for at most a minute each. One failure does
// not stop the rest; the error holds them all.
func (r *Runtime) Reconcile(ctx context.Context) (released []string, err error) {
	if err := r.checkCall(ctx); err != nil {
		return nil, fmt.Errorf("netnscni: reconcile: %w", err)
	}
	keys, err := r.keys()
	paths, failures := make([][]string, len(keys)), make([]error, len(keys))
	nsys.Each(len(keys), 8, func(i int) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		failures[i] = r.eachOf(ctx, keys[i], skipIfLocked, func(a *attachment) error {
			state, err := a.state()
			if err == nil && state != complete {
				if err = a.delete(ctx); err == nil {
					paths[i] = append(paths[i], a.Path)
				}
			}
			if err != nil {
				return fmt.Errorf("%s: %w", a.Path, err)
			}
			return nil
		})
		return failures[i]
	})
	released = slices.Concat(paths...)
	slices.Sort(released)
	return slices.Compact(released), opError("reconcile", r.dir, errs.Join(append(failures, err)...))
}

// each calls f for the attachments at path, with their lock held.
func (r *Runtime) each(ctx context.Context, path string, f func(*attachment) error) error {
	if err := r.checkCall(ctx); err != nil {
		return err
	}
	path, err := canonical(path)
	if err != nil {
		return err
	}
	return r.eachOf(ctx, keyOf(path), skipIfAbsent, f)
}

func (r *Runtime) checkCall(ctx context.Context) error {
	if r == nil || r.dir == "" {
		return errs.Invalidf("Runtime is not from New")
	}
	return errs.CheckContext(ctx)
}

func opError(op, object string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("netnscni: %s %.300q: %w", op, object, err)
}

func absolute(path string) (string, error) {
	if path == "" || len(path) > maxPath || strings.ContainsRune(path, 0) {
		return "", errs.Invalidf("a path is 1 to %d bytes without NUL", maxPath)
	}
	return filepath.Abs(path)
}

// canonical resolves the symbolic links in as much of path's directory as exists, so
// that /var/run/netns/a and /run/netns/a are one, even after a reboot.
func canonical(path string) (string, error) {
	path, err := absolute(path)
	if err != nil {
		return "", err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) && filepath.Dir(path) != path {
		dir, err = canonical(filepath.Dir(path))
	}
	return filepath.Join(dir, filepath.Base(path)), err
}
