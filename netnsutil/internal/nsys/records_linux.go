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

	"github.com/corral/corral/internal/sys"
)

// maxRecord is one page, the most that a write changes all at once.
const maxRecord = 4096

// A recordFile's file is both the record and the name's lock, which the kernel
// releases when its holder dies.
type recordFile struct {
	fd   int
	path string
}

func (s *session) openRecord(name string, flags int) (*recordFile, error) {
	const dirFlags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	dir, err := unix.Open(s.recordDir, dirFlags, 0)
	if errors.Is(err, unix.ENOENT) && flags&unix.O_CREAT != 0 {
		if err := MakeRecordDir(s.recordDir); err != nil {
			return nil, err
		}
		dir, err = unix.Open(s.recordDir, dirFlags, 0)
	}
	if err != nil {
		return nil, pathError("open", s.recordDir, err)
	}
	defer closeFD(dir)
	if err := CheckRecordDir(dir, s.recordDir); err != nil {
		return nil, err
	}
	path := filepath.Join(s.recordDir, name)
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, pathError("open", path, err)
	}
	return &recordFile{fd: fd, path: path}, nil
}

// MakeRecordDir makes a private directory, and any missing parents as usual ones.
func MakeRecordDir(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.MkdirAll(path, 0o700)
}

// CheckRecordDir refuses a directory that another user can write. Whoever can write
// a record can have a namespace deleted, or a CNI plugin run.
func CheckRecordDir(fd int, path string) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return pathError("stat", path, err)
	}
	if st.Uid != 0 && st.Uid != uint32(unix.Geteuid()) || st.Mode&(unix.S_IWGRP|unix.S_IWOTH) != 0 {
		return fmt.Errorf("record directory %s can be written by another user (owner %d, mode %04o)", path, st.Uid, st.Mode&0o7777)
	}
	return nil
}

func (s *session) Peek(name string) ([]byte, error) {
	file, err := s.openRecord(name, unix.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer closeFD(file.fd)
	return file.Read()
}

func (s *session) Lock(name string, create bool) (RecordFile, error) {
	flags := unix.O_RDWR
	if create {
		flags |= unix.O_CREAT
	}
	for {
		file, err := s.openRecord(name, flags)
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

func (f *recordFile) Read() ([]byte, error) {
	var buf [maxRecord]byte
	n, err := unix.Pread(f.fd, buf[:], 0)
	if n <= 0 {
		return nil, pathError("read", f.path, err)
	}
	return bytes.Clone(buf[:n]), nil
}

// Write cannot rename a new file into place, which would lose the lock. It
// covers all of the old record with one write, padded with spaces, so that the
// file is valid wherever the process dies.
func (f *recordFile) Write(data []byte) error {
	if len(data) > 0 {
		old, err := f.Read()
		if err != nil {
			return err
		}
		padded := bytes.Repeat([]byte{' '}, max(len(old), len(data)))
		copy(padded, data)
		n, err := unix.Pwrite(f.fd, padded, 0)
		if err == nil && n < len(padded) {
			err = io.ErrShortWrite
		}
		if err != nil {
			return pathError("write", f.path, err)
		}
	}
	return pathError("truncate", f.path, unix.Ftruncate(f.fd, int64(len(data))))
}

func (f *recordFile) Unlock() {
	var st unix.Stat_t
	if unix.Fstat(f.fd, &st) == nil && st.Size == 0 {
		_ = unix.Unlink(f.path) // an empty file means nothing, and the next pass retries
	}
	unlock(f.fd)
}

func tryLock(fd int, path string) error {
	locked, err := sys.TryLock(fd)
	if err == nil && !locked {
		err = ErrBusy
	}
	return pathError("lock", path, err)
}

func unlock(fd int) {
	sys.Unlock(fd)
	closeFD(fd)
}
