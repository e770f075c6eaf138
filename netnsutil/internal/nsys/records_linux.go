package nsys

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxRecord is one page, the most that a write changes all at once.
const maxRecord = 4096

// A slot's file is both the record and the name's lock, which the kernel
// releases when its holder dies.
type slot struct {
	fd   int
	path string
}

func (s *session) openRecord(name string, create bool) (*slot, error) {
	flags := unix.O_RDWR | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
	const dirFlags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	dir, err := unix.Open(s.recordDir, dirFlags, 0)
	if create {
		flags |= unix.O_CREAT
		if errors.Is(err, unix.ENOENT) {
			if err := os.MkdirAll(filepath.Dir(s.recordDir), 0o755); err != nil {
				return nil, err
			}
			if err := os.MkdirAll(s.recordDir, 0o700); err != nil {
				return nil, err
			}
			dir, err = unix.Open(s.recordDir, dirFlags, 0)
		}
	}
	if err != nil {
		return nil, pathError("open", s.recordDir, err)
	}
	defer closeFD(dir)
	// Whoever can write a record can have a namespace deleted.
	var st unix.Stat_t
	if err := unix.Fstat(dir, &st); err != nil {
		return nil, pathError("stat", s.recordDir, err)
	}
	if st.Uid != 0 && st.Uid != uint32(unix.Geteuid()) || st.Mode&unix.S_IWOTH != 0 {
		return nil, fmt.Errorf("record directory %s can be written by another user", s.recordDir)
	}
	path := filepath.Join(s.recordDir, name)
	fd, err := unix.Openat(dir, name, flags, 0o600)
	if err != nil {
		return nil, pathError("open", path, err)
	}
	return &slot{fd: fd, path: path}, nil
}

func (s *session) Peek(name string) ([]byte, error) {
	file, err := s.openRecord(name, false)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer closeFD(file.fd)
	return file.Read()
}

func (s *session) Lock(name string, create bool) (Slot, error) {
	for {
		file, err := s.openRecord(name, create)
		if err != nil {
			return nil, err
		}
		var st unix.Stat_t
		if err = tryLock(file.fd, file.path); err == nil {
			err = pathError("stat", file.path, unix.Fstat(file.fd, &st))
		}
		if err == nil && st.Nlink > 0 {
			return file, nil
		}
		unlock(file.fd)
		if err != nil {
			return nil, err
		}
		// The last holder removed the file between the open and the lock.
	}
}

func (s *slot) Read() ([]byte, error) {
	var buf [maxRecord]byte
	n, err := unix.Pread(s.fd, buf[:], 0)
	if n <= 0 {
		return nil, pathError("read", s.path, err)
	}
	return bytes.Clone(buf[:n]), nil
}

// Write cannot rename a new file into place, which would lose the lock. It
// covers all of the old record with one write, padded with spaces, so that the
// file is valid wherever the process dies.
func (s *slot) Write(data []byte) error {
	if len(data) > 0 {
		old, err := s.Read()
		if err != nil {
			return err
		}
		padded := bytes.Repeat([]byte{' '}, max(len(old), len(data)))
		copy(padded, data)
		n, err := unix.Pwrite(s.fd, padded, 0)
		if err == nil && n < len(padded) {
			err = io.ErrShortWrite
		}
		if err != nil {
			return pathError("write", s.path, err)
		}
	}
	return pathError("truncate", s.path, unix.Ftruncate(s.fd, int64(len(data))))
}

func (s *slot) Unlock() {
	var st unix.Stat_t
	if unix.Fstat(s.fd, &st) == nil && st.Size == 0 {
		_ = unix.Unlink(s.path) // an empty file means nothing, and the next pass retries
	}
	unlock(s.fd)
}

func tryLock(fd int, path string) error {
	err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrBusy
	}
	return pathError("lock", path, err)
}

// unlock does not leave it to close: a child between fork and exec shares fd.
func unlock(fd int) {
	_ = unix.Flock(fd, unix.LOCK_UN)
	closeFD(fd)
}
