package taskstate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
)

const tempSuffix = ".tmp"

// A Dir is an open state directory that only the caller's user can write.
type Dir struct {
	path   string
	fd     int
	locked bool

	// Created reports whether [Lock] made the directory.
	Created bool
}

// Open opens a state directory. It refuses a symbolic link, and a directory in
// which another user could plant a record that names any process.
func Open(path string) (*Dir, error) { return OpenAt(unix.AT_FDCWD, filepath.Clean(path), path) }

// OpenAt is Open for a name in the directory at. Errors call it path.
func OpenAt(at int, name, path string) (*Dir, error) {
	fd, err := unix.Openat(at, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		if err = checkPrivate(fd); err == nil {
			return &Dir{path: path, fd: fd}, nil
		}
		unix.Close(fd)
	}
	return nil, &fs.PathError{Op: "open state directory", Path: path, Err: err}
}

// checkPrivate also covers access lists, whose mask shows as the group's bits.
func checkPrivate(fd int) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	if st.Uid != uint32(os.Geteuid()) || st.Mode&0o022 != 0 {
		return fmt.Errorf("another user can write it (owner %d, mode %#o): %w", st.Uid, st.Mode&0o7777, fs.ErrPermission)
	}
	return nil
}

// Lock opens a state directory, once no start or removal is under way in it,
// and keeps others out until Close.
func Lock(ctx context.Context, path string, create bool) (d *Dir, err error) {
	if pollErr := sys.Poll(ctx, func() (bool, error) {
		d, err = tryLock(path, create)
		return d != nil || err != nil, nil
	}); pollErr != nil {
		return nil, &fs.PathError{Op: "lock state directory", Path: path, Err: pollErr}
	}
	return d, err
}

// tryLock returns nil, nil if it is worth trying again.
func tryLock(path string, create bool) (*Dir, error) {
	path = filepath.Clean(path) // as Open does, or the two could mean different places
	created := false
	if create {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return nil, err
		}
		err := os.Mkdir(path, 0o700)
		if created = err == nil; !created && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	d, err := Open(path)
	if create && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		if created {
			_ = unix.Rmdir(path) // err says more
		}
		return nil, err
	}
	locked, err := sys.TryLock(d.fd)
	var st unix.Stat_t
	if locked {
		err = unix.Fstat(d.fd, &st)
	}
	if st.Nlink > 0 { // else the last holder removed it
		d.locked, d.Created = true, created
		return d, nil
	}
	d.Close()
	if err == nil {
		return nil, nil
	}
	return nil, &fs.PathError{Op: "lock state directory", Path: path, Err: err}
}

// FD returns the descriptor. A process that is sent it shares the lock, and
// keeps it if the sender dies.
func (d *Dir) FD() int { return d.fd }

// Close releases the directory and its lock.
func (d *Dir) Close() {
	if d.locked {
		sys.Unlock(d.fd)
	}
	unix.Close(d.fd)
}

// Task reads the task's record. If there is none, the error is fs.ErrNotExist.
func (d *Dir) Task() (*Task, error) {
	data, err := d.read(TaskFile)
	if err != nil {
		return nil, d.fail("read", TaskFile, err)
	}
	t, err := ParseTask(data)
	if err == nil && t.Supervisor == nil {
		err = fmt.Errorf("%w: it names no supervisor", ErrFormat)
	}
	if err != nil {
		return nil, d.fail("read", TaskFile, err)
	}
	return t, nil
}

// Exit reads how the task id ended. If that is not recorded, the error is
// fs.ErrNotExist.
func (d *Dir) Exit(id string) (Exit, error) {
	data, err := d.read(ExitFile)
	if err != nil {
		return Exit{}, d.fail("read", ExitFile, err)
	}
	e, err := ParseExit(data)
	if err == nil && e.ID != id {
		return Exit{}, d.fail("read", ExitFile, fs.ErrNotExist)
	}
	return e, d.fail("read", ExitFile, err)
}

// Clear removes the records, and nothing else.
func (d *Dir) Clear() error {
	commands, err := d.commandFiles()
	if err != nil {
		return err
	}
	for _, name := range append(commands, TaskFile, ExitFile, TaskFile+tempSuffix, ExitFile+tempSuffix) {
		if err := unix.Unlinkat(d.fd, name, 0); err != nil && !errors.Is(err, unix.ENOENT) {
			return d.fail("remove", name, err)
		}
	}
	return nil
}

// Remove removes the records, and the directory if that leaves it empty.
func (d *Dir) Remove() error {
	if err := d.Clear(); err != nil {
		return err
	}
	err := unix.Rmdir(d.path)
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return d.fail("remove", "", err)
}

func (d *Dir) fail(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: filepath.Join(d.path, name), Err: err}
}

func (d *Dir) open(name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(d.fd, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (d *Dir) read(name string) ([]byte, error) {
	f, err := d.open(name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := checkPrivate(int(f.Fd())); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(f, MaxSize+1))
}
