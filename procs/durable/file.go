package durable

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/corral/corral/internal/errs"
)

// tempSuffix is that of a file's next version, while it is being written.
const tempSuffix = ".new"

func readJSON(path string, v any) error {
	defer excludeFileAccess()()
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
	data, err := json.Marshal(v)
	if err != nil {
		return errs.Invalidf("write %s: %w", path, err)
	}
	f, err := os.OpenFile(path+tempSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(append(data, '\n'))
	if err := errs.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	defer excludeFileAccess()()
	return os.Rename(f.Name(), path)
}

// removeJSON removes a file, and what an interrupted writeJSON left of it.
func removeJSON(path string) error {
	defer excludeFileAccess()()
	return errs.Join(ignore(os.Remove(path+tempSuffix), fs.ErrNotExist), ignore(os.Remove(path), fs.ErrNotExist))
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
