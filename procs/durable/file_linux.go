package durable

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/corral/corral/internal/sys"
)

// lock takes a flock on the directory, which the kernel releases if the holder dies.
func lock(ctx context.Context, dir string) (unlock func(), err error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	fd := int(f.Fd())
	if err := sys.Poll(ctx, func() (bool, error) { return sys.TryLock(fd) }); err != nil {
		f.Close()
		return nil, err
	}
	return func() {
		sys.Unlock(fd)
		f.Close()
	}, nil
}

func checkPrivate(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if info.Sys().(*syscall.Stat_t).Uid != uint32(os.Geteuid()) || info.Mode()&0o022 != 0 {
		return fmt.Errorf("another user can write the state directory %s: %w", dir, fs.ErrPermission)
	}
	return nil
}

// excludeFileAccess has nothing to do: Linux can replace or remove a file that is open.
func excludeFileAccess() (end func()) { return func() {} }
