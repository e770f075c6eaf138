package netnscni

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"unicode/utf8"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

// The files in an attachment's directory. docs/formats-netns.md describes them.
const (
	recordFile   = "record.json"
	resultFile   = "result.json"
	deletingFile = "deleting.json"
)

const recordVersion = 1

// A record has all that DEL needs.
type record struct {
	Version int    `json:"version"`
	Path    string `json:"path"`
	nsys.Identity
	ContainerID string   `json:"container_id"`
	PluginDirs  []string `json:"plugin_dirs"`
	Plugins     int      `json:"plugins"` // how many of the list's, from the first, need DEL
	request
}

// checkStorable refuses text that is not UTF-8, which JSON would change. With a changed path
// a live namespace would count as gone, and lose its lease to the next Reconcile.
func checkStorable(path string, pluginDirs []string, req request) error {
	texts := append([]string{path, req.Interface}, pluginDirs...)
	for _, arg := range req.Args {
		texts = append(texts, arg[:]...)
	}
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return errs.Invalidf("%.100q is not UTF-8, and so cannot be recorded", text)
		}
	}
	return nil
}

// keyOf names the directory that has the attachments of the namespace at path.
func keyOf(path string) string {
	sum := sha256.Sum256([]byte(path))
	return hex.EncodeToString(sum[:16])
}

var keyPattern = regexp.MustCompile(`^[0-9a-f]{32}$`)

func (r *Runtime) keys() (keys []string, err error) {
	entries, err := os.ReadDir(r.dir)
	for _, entry := range entries {
		if entry.IsDir() && keyPattern.MatchString(entry.Name()) {
			keys = append(keys, entry.Name())
		}
	}
	return keys, ignoreAbsent(err)
}

// A lockMode says what to do about a namespace's directory that is absent or locked.
type lockMode int

const (
	createIfAbsent lockMode = iota
	skipIfAbsent
	skipIfLocked // or absent
)

// eachOf locks a namespace's directory, and calls f for each attachment in it.
func (r *Runtime) eachOf(ctx context.Context, key string, mode lockMode, f func(*attachment) error) error {
	dir, unlock, err := r.lock(ctx, key, mode)
	if dir == "" {
		return err
	}
	defer unlock()
	entries, err := os.ReadDir(dir)
	failures := []error{err}
	for _, entry := range entries {
		a := &attachment{runtime: r, dir: filepath.Join(dir, entry.Name())}
		found, err := a.load()
		if found {
			err = f(a)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", entry.Name(), err))
		}
	}
	return errs.Join(failures...)
}

func (a *attachment) file(name string) string { return filepath.Join(a.dir, name) }

// load reads the record. Without one no plugin is owed a DEL, so it removes the directory.
func (a *attachment) load() (found bool, err error) {
	data, err := os.ReadFile(a.file(recordFile))
	if errors.Is(err, os.ErrNotExist) {
		return false, os.RemoveAll(a.dir)
	} else if err != nil {
		return false, err
	}
	err = json.Unmarshal(data, &a.record)
	switch {
	case a.Version > recordVersion:
		return false, fmt.Errorf("%s has version %d, not %d: %w", a.file(recordFile), a.Version, recordVersion, errors.ErrUnsupported)
	case err != nil || a.Version < 1 || a.Path == "" || a.Boot == "" || a.ContainerID == "" || a.Interface == "":
		return false, a.damaged()
	}
	return true, nil
}

func (a *attachment) damaged() error { return fmt.Errorf("%s is damaged", a.file(recordFile)) }

// create stores a new record so that it survives a power cut, as a lease may.
func (a *attachment) create() error {
	if err := os.Mkdir(a.dir, 0o700); err != nil {
		return err
	}
	if err := a.save(); err != nil {
		return err
	}
	for _, dir := range []string{a.dir, filepath.Dir(a.dir), a.runtime.dir} {
		f, err := os.Open(dir)
		if err != nil {
			return err
		}
		if err := errs.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (a *attachment) save() error {
	data, err := json.Marshal(a.record)
	if err != nil {
		return err
	}
	return writeFile(a.file(recordFile), append(data, '\n'))
}

func (a *attachment) forget() error { return os.RemoveAll(a.dir) }

// writeFile replaces a file whole or not at all.
func writeFile(path string, data []byte) error {
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errs.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
