package durable

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs"
)

// Errors match these with errors.Is. Bad input matches [fs.ErrInvalid].
var (
	// ErrNoTask means that no task has a record under the name. It also matches [fs.ErrNotExist].
	ErrNoTask = errs.Mark(errors.New("no such task"), fs.ErrNotExist)
	// ErrBadParent means that parent.json cannot be read. Tasks run on. To recover, delete
	// the file, and call [Tx.Parent] from the cgroup in which the first task was started.
	ErrBadParent = errors.New("the record of the parent cgroup is damaged")
)

// Config says where a [Store] keeps its files, and on what machine its tasks run.
type Config struct {
	// Dir is the state directory, which is made if it is missing. It must be empty at
	// first, and writable by no other user. It cannot be moved or copied.
	Dir string
	// Cgroups is from cgroupslib.Detect, or a fake.
	Cgroups *cgroupslib.Host
	// Procs is nil for this machine, or a fake.
	Procs *procs.Host
}

// A Store is a driver's tasks, each with a record of type R that is stored as JSON.
// A task's name is 1 to 64 letters, digits, _ and -, with no - first.
//
// A Store keeps nothing in memory and needs no Close. Many goroutines and processes may use
// one directory at once. Reading takes no lock, and changes are made in [Store.Update].
type Store[R any] struct{ state state }

// state is a Store, less the type of its records. Its Dir is absolute, with no symbolic link.
type state struct{ Config }

var errZero = errs.Invalidf("the Store is not from durable.Open")

// Open returns the Store in c.Dir. The error matches [fs.ErrPermission] if another user
// could write there, and so name what to kill. It matches [fs.ErrExist] if the directory
// holds other files, or is a Store's that has been moved or copied.
func Open[R any](c Config) (*Store[R], error) {
	if c.Dir == "" || c.Cgroups == nil {
		return nil, errs.Invalidf("open a state directory: want its path, and a host for cgroups")
	}
	dir, err := filepath.Abs(c.Dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if c.Dir, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, err
	}
	s := state{c}
	if err := checkPrivate(s.Dir); err != nil {
		return nil, err
	}
	if err := s.mark(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.taskDir(""), 0o700); err != nil {
		return nil, err
	}
	return &Store[R]{s}, nil
}

// mark makes an empty directory a Store's, and refuses any other that lacks the mark.
// A sweep would delete a stranger's files, and a copy would name the original's tasks.
func (s state) mark() error {
	entries, err := os.ReadDir(s.Dir)
	if err != nil {
		return err
	}
	mark := filepath.Join(s.Dir, s.id()+".driver")
	if len(entries) == 0 {
		return os.WriteFile(mark, nil, 0o600)
	}
	if _, err = os.Stat(mark); errors.Is(err, fs.ErrNotExist) {
		return errs.Mark(fmt.Errorf("%s holds other files, or was moved or copied: give a new or empty state directory", s.Dir), fs.ErrExist)
	}
	return err
}

// ID is a name of up to 53 letters, digits, _ and - that is derived from the directory's
// path. It names the parent cgroup. Use it as the owner of network namespaces too, so that
// drivers with different directories leave each other alone.
func (s *Store[R]) ID() string {
	if s.check() != nil {
		return ""
	}
	return s.state.id()
}

func (s state) id() string {
	hash := fnv.New64a()
	hash.Write([]byte(s.Dir))
	base := strings.Map(func(r rune) rune {
		if badInName(r) {
			return '_'
		}
		return r
	}, filepath.Base(s.Dir))
	return fmt.Sprintf("%.40s-%012x", base, hash.Sum64()>>16)
}

func badInName(r rune) bool {
	return r != '-' && r != '_' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
}

func checkName(name string) error {
	if name == "" || len(name) > 64 || name[0] == '-' || strings.ContainsFunc(name, badInName) {
		return fmt.Errorf("task name %.80q: %w: want 1 to 64 letters, digits, _ and -, and no - first", name, fs.ErrInvalid)
	}
	return nil
}

func (s *Store[R]) check() error {
	if s == nil || s.state.Dir == "" {
		return errZero
	}
	return nil
}

func (s state) taskDir(name string) string    { return filepath.Join(s.Dir, "tasks", name) }
func (s state) recordFile(name string) string { return filepath.Join(s.taskDir(name), "record.json") }
func (s state) procsDir(name string) string   { return filepath.Join(s.taskDir(name), "procs") }

// Dir returns where a task's directory is, or would be. It lasts from [Tx.Prepare] to
// [Tx.Remove], and is the place for logs. The names record.json* and procs are taken.
func (s *Store[R]) Dir(name string) (string, error) {
	if err := errs.Join(s.check(), checkName(name)); err != nil {
		return "", err
	}
	return s.state.taskDir(name), nil
}

// Names returns the sorted names of the tasks that have a record, even a damaged one.
func (s *Store[R]) Names() ([]string, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	wanted, _, err := s.state.list()
	return wanted, err
}

// list returns the tasks that have a record, and the directories that have none.
func (s state) list() (wanted, leftovers []string, err error) {
	entries, err := os.ReadDir(s.taskDir(""))
	for _, entry := range entries {
		switch name := entry.Name(); {
		case !entry.IsDir() || checkName(name) != nil: // not ours
		case s.recorded(name):
			wanted = append(wanted, name)
		default:
			leftovers = append(leftovers, name)
		}
	}
	return wanted, leftovers, err
}

// recorded is true unless the task is known to have no record.
func (s state) recorded(name string) bool {
	_, err := os.Stat(s.recordFile(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func noTask(name string) error { return errs.Mark(fmt.Errorf("no task is named %s", name), ErrNoTask) }

// Load returns a task's record, or [ErrNoTask].
func (s *Store[R]) Load(name string) (record R, err error) {
	if _, err := s.Dir(name); err != nil {
		return record, err
	}
	if err = readJSON(s.state.recordFile(name), &record); errors.Is(err, fs.ErrNotExist) {
		err = noTask(name)
	}
	return record, err
}

// Recover is procs.Recover for a task that has a readable record. Close the Task afterwards.
// The error matches [ErrNoTask] if there is none, as when another process is removing the
// task, and procs.ErrGone if it ended unseen, as in a reboot.
func (s *Store[R]) Recover(ctx context.Context, name string, opts ...procs.AttachOption) (*procs.Task, error) {
	if _, err := s.Load(name); err != nil {
		return nil, err
	}
	task, err := s.state.Procs.Recover(ctx, s.state.procsDir(name), opts...)
	if err != nil && !s.state.recorded(name) {
		return nil, noTask(name)
	}
	return task, err
}
