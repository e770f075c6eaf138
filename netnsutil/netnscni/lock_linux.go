package netnscni

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/netnsutil/internal/nsys"
)

// lock locks a namespace's directory and returns its path, or "" if mode says to skip
// it. Unlocking removes the directory if it is empty.
func (r *Runtime) lock(ctx context.Context, key string, mode lockMode) (dir string, unlock func(), err error) {
	if err := r.checkDir(mode == createIfAbsent); errors.Is(err, fs.ErrNotExist) && mode != createIfAbsent {
		return "", nil, nil
	} else if err != nil {
		return "", nil, err
	}
	dir = filepath.Join(r.dir, key)
	var f *os.File
	err = sys.Poll(ctx, func() (done bool, err error) {
		if mode == createIfAbsent {
			if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
				return false, err
			}
		}
		if f, err = tryLockDir(dir); errors.Is(err, fs.ErrNotExist) {
			return mode != createIfAbsent, nil
		}
		return f != nil || mode == skipIfLocked, err
	})
	if err != nil {
		return "", nil, fmt.Errorf("lock its records: %w", err)
	} else if f == nil {
		return "", nil, nil
	}
	return dir, func() {
		_ = os.Remove(dir) // fails while it has attachments
		sys.Unlock(int(f.Fd()))
		f.Close()
	}, nil
}

func (r *Runtime) checkDir(create bool) error {
	if create {
		if err := nsys.MakeRecordDir(r.dir); err != nil {
			return err
		}
	}
	f, err := os.Open(r.dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return nsys.CheckRecordDir(int(f.Fd()), r.dir)
}

// tryLockDir returns nil if another has the lock, or has just replaced the directory.
func tryLockDir(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	locked, err := sys.TryLock(int(f.Fd()))
	if locked {
		var held, named fs.FileInfo
		if held, err = f.Stat(); err == nil {
			named, err = os.Stat(dir)
		}
		if err == nil && os.SameFile(held, named) {
			return f, nil
		}
	}
	f.Close()
	return nil, err
}
