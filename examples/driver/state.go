package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/corral/corral/backoff"
)

// A stateDir is the absolute path of all that the driver remembers:
//
//	ID.driver                the directory is a driver's, and has not moved
//	parent.json              where the parent cgroup is
//	tasks/NAME/record.json   the task is wanted
//	tasks/NAME/stdout        and stderr, with older output in stdout.1 and so on
//	tasks/NAME/procs/        its supervisor's
type stateDir string

func openStateDir(dir string) (stateDir, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return "", err
	}
	if err := checkPrivate(dir); err != nil {
		return "", err
	}
	s := stateDir(dir)
	if err := s.own(); err != nil {
		return "", err
	}
	return s, os.MkdirAll(s.path("", ""), 0o700)
}

// own marks an empty directory as the driver's, and refuses any other that lacks
// the mark: GC would delete a stranger's files, and a copy names the original's tasks.
func (s stateDir) own() error {
	entries, err := os.ReadDir(string(s))
	if err != nil {
		return err
	}
	mark := filepath.Join(string(s), s.id()+".driver")
	if len(entries) == 0 {
		return os.WriteFile(mark, nil, 0o600)
	}
	if _, err = os.Stat(mark); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s holds other files, or was moved or copied: give a new or empty state directory", s)
	}
	return err
}

// id names the parent cgroup and owns the namespaces, so that drivers with
// different state directories leave each other alone.
func (s stateDir) id() string {
	hash := fnv.New64a()
	hash.Write([]byte(s))
	base := strings.Map(func(r rune) rune {
		if !nameRune(r) {
			return '_'
		}
		return r
	}, filepath.Base(string(s)))
	return fmt.Sprintf("%.40s-%012x", base, hash.Sum64()>>16)
}

func (d *Driver) netnsName(task string) string { return d.state.id() + "-" + task }

func nameRune(r rune) bool {
	return r == '-' || r == '_' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

func checkName(name string) error {
	if name == "" || len(name) > 64 || name[0] == '-' || strings.ContainsFunc(name, func(r rune) bool { return !nameRune(r) }) {
		return fmt.Errorf("task name %q: %w: want 1 to 64 letters, digits, _ and -, and no - first", name, fs.ErrInvalid)
	}
	return nil
}

func (s stateDir) path(task, file string) string {
	return filepath.Join(string(s), "tasks", task, file)
}

func (s stateDir) parentFile() string            { return filepath.Join(string(s), "parent.json") }
func (s stateDir) recordFile(task string) string { return s.path(task, "record.json") }
func (s stateDir) procsDir(task string) string   { return s.path(task, "procs") }

// lock waits for other invocations. The kernel lets go of it if the holder dies.
func (s stateDir) lock(ctx context.Context) (unlock func(), err error) {
	dir, err := os.Open(string(s))
	if err != nil {
		return nil, err
	}
	policy := backoff.Policy{Base: time.Millisecond, Limit: 50 * time.Millisecond, Jitter: 0.5}
	if err := policy.Retry(ctx, func(context.Context) error { return tryLock(dir) }); err != nil {
		dir.Close()
		return nil, fmt.Errorf("lock %s: %w", s, err)
	}
	return func() { dir.Close() }, nil
}

// names lists the tasks that have a record, and the leftovers that have none.
func (s stateDir) names() (wanted, unwanted []string, err error) {
	entries, err := os.ReadDir(s.path("", ""))
	for _, entry := range entries {
		if !entry.IsDir() || checkName(entry.Name()) != nil {
			continue // not ours
		}
		if _, err := os.Stat(s.recordFile(entry.Name())); errors.Is(err, fs.ErrNotExist) {
			unwanted = append(unwanted, entry.Name())
		} else {
			wanted = append(wanted, entry.Name())
		}
	}
	return wanted, unwanted, err
}

// noTaskError matches fs.ErrNotExist.
type noTaskError string

func (e noTaskError) Error() string { return "no task is named " + string(e) }
func (e noTaskError) Unwrap() error { return fs.ErrNotExist }

func (s stateDir) record(task string) (r Record, err error) {
	if err := checkName(task); err != nil {
		return r, err
	}
	if err = readJSON(s.recordFile(task), &r); errors.Is(err, fs.ErrNotExist) {
		err = noTaskError(task)
	}
	r.Name = task
	return r, err
}

func (s stateDir) save(r Record) error { return writeJSON(s.recordFile(r.Name), r) }

// forget makes a task unwanted, if it is not so already.
func (s stateDir) forget(task string) error {
	if err := checkName(task); err != nil {
		return err
	}
	return removeJSON(s.recordFile(task))
}

func readJSON(path string, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// writeJSON replaces a file whole or not at all. The caller holds the lock.
func writeJSON(path string, v any) error {
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(f).Encode(v), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

func removeJSON(path string) error {
	return errors.Join(ignore(os.Remove(path+".new"), fs.ErrNotExist), ignore(os.Remove(path), fs.ErrNotExist))
}
