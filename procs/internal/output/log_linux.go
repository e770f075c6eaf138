package output

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
)

// A Log is a file that rotates: older output is in Name.1, Name.2 and so on.
type Log struct {
	Name     string // in its directory
	MaxBytes int64
	MaxFiles int
}

// OpenDir opens a log's directory. All later calls go through it, so they cannot be led
// elsewhere by renaming it.
func OpenDir(path string) (int, error) {
	return unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
}

var errReplaced = errors.New("it was replaced while it was being opened")

// openPlain opens a file in a directory that a task may be able to write. It refuses
// whatever could stand for a file elsewhere: a link of either kind, a device or a FIFO.
func openPlain(dir int, name string, flags int) (int, error) {
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return -1, err
	}
	// The links are counted through the name, as a second one may have been removed since.
	var opened, named unix.Stat_t
	switch err = unix.Fstat(fd, &opened); {
	case err != nil:
	case unix.Fstatat(dir, name, &named, unix.AT_SYMLINK_NOFOLLOW) != nil || !sameFile(&opened, &named):
		err = errReplaced
	case named.Mode&unix.S_IFMT != unix.S_IFREG || named.Nlink > 1:
		err = fmt.Errorf("it is not a regular file, or has a second hard link: %w", fs.ErrInvalid)
	case named.Nlink == 0:
		err = errReplaced
	default:
		return fd, nil
	}
	unix.Close(fd)
	return -1, err
}

func sameFile(a, b *unix.Stat_t) bool { return a.Dev == b.Dev && a.Ino == b.Ino }

func exists(dir int, name string) bool {
	var st unix.Stat_t
	return unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil
}

const appendFlags = unix.O_WRONLY | unix.O_APPEND | unix.O_CREAT

// Prepare checks that the log can be written and rotated, and reports whether it made the file.
func (l Log) Prepare(dir int) (created bool, err error) {
	if len(Nth(l.Name, l.MaxFiles-1)) > unix.NAME_MAX {
		return false, unix.ENAMETOOLONG
	}
	if err := unix.Faccessat(dir, ".", unix.W_OK, unix.AT_EACCESS); err != nil {
		return false, fmt.Errorf("its directory must be writable, to rotate it: %w", err)
	}
	created = !exists(dir, l.Name)
	fd, err := openPlain(dir, l.Name, appendFlags)
	if err != nil {
		return false, err
	}
	return created, unix.Close(fd)
}

// Copier returns a Copier from a pipe or a terminal to the log. It takes over dir.
func (l Log) Copier(from *os.File, dir int) *Copier {
	w := &logWriter{Log: l, dir: dir, file: -1}
	c := NewCopier(from, w)
	c.log = w
	return c
}

// A logWriter never fails. It counts what it cannot write, and tries again with the next.
type logWriter struct {
	Log
	dir     int
	file    int // -1 until there is something to write, as an earlier task may still rotate it
	dropped atomic.Int64
}

func (w *logWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		room, err := w.makeRoom()
		n := 0
		if err == nil {
			n, err = unix.Write(w.file, rest[:min(room, int64(len(rest)))])
		}
		if n > 0 {
			rest = rest[n:]
		} else if !errors.Is(err, unix.EINTR) {
			w.dropped.Add(int64(len(rest)))
			break
		}
	}
	return len(p), nil
}

// splice moves output from a pipe that holds much, with one copy less than Write needs. It
// returns how much it took, or 0 if it leaves the output for Write.
func (w *logWriter) splice(pipe int) int {
	waiting, err := unix.IoctlGetUint32(pipe, unix.TIOCINQ)
	if err != nil || waiting < bufferSize {
		return 0
	}
	room, err := w.makeRoom()
	if err != nil {
		return 0
	}
	// A pipe is locked while it is spliced to a file, which would hold the task up. So its
	// pages first move to another, which copies nothing.
	var relay [2]int
	if unix.Pipe2(relay[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return 0
	}
	defer unix.Close(relay[0])
	_, _ = unix.FcntlInt(uintptr(relay[1]), unix.F_SETPIPE_SZ, bigPipe) // it works at any size
	moved, _ := unix.Splice(pipe, nil, relay[1], nil, int(min(room, int64(waiting))), unix.SPLICE_F_NONBLOCK)
	if unix.Close(relay[1]); moved <= 0 {
		return 0
	}
	// The kernel does not splice to a file that appends. Neither fcntl can fail, unless the
	// file is append-only, and then splice does too.
	_, _ = unix.FcntlInt(uintptr(w.file), unix.F_SETFL, 0)
	end := w.MaxBytes - room
	written, _ := unix.Splice(relay[0], nil, w.file, &end, int(moved), unix.SPLICE_F_NONBLOCK)
	_, _ = unix.FcntlInt(uintptr(w.file), unix.F_SETFL, unix.O_APPEND)
	if written < moved {
		w.writeRest(relay[0])
	}
	return int(moved)
}

// writeRest empties a pipe that does not block through Write, which counts what it drops.
func (w *logWriter) writeRest(pipe int) {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for {
		n, _ := unix.Read(pipe, buf[:])
		if n <= 0 {
			return
		}
		_, _ = w.Write(buf[:n]) // it never fails
	}
}

// makeRoom opens the newest file, rotates it if it is full, and returns how much it can take.
func (w *logWriter) makeRoom() (int64, error) {
	if room := w.room(); room > 0 {
		return room, nil
	}
	// The name may have a new file by now, from another writer or after a removal.
	err := w.reopen()
	if err == nil && w.room() <= 0 {
		w.closeFile()
		if err = w.rotate(); err == nil {
			err = w.reopen()
		}
	}
	if room := w.room(); room > 0 {
		return room, nil
	}
	return 0, cmp.Or(err, errReplaced)
}

// room asks for the size each time, since others may truncate the file or append to it.
func (w *logWriter) room() int64 {
	var st unix.Stat_t
	if w.file < 0 || unix.Fstat(w.file, &st) != nil || st.Nlink == 0 {
		return 0
	}
	return w.MaxBytes - st.Size
}

func (w *logWriter) reopen() error {
	w.closeFile()
	return cgfs.Undo(func() (err error) {
		w.file, err = openPlain(w.dir, w.Name, appendFlags)
		return err
	})
}

// rotate moves each file up by one, from the oldest down, which readers count on. It never
// renames over a file, as that has ext4 write the renamed one out at once.
func (w *logWriter) rotate() error {
	free := 0
	for free < w.MaxFiles-1 && exists(w.dir, Nth(w.Name, free)) {
		free++
	}
	if free == w.MaxFiles-1 {
		// Any beyond the last are from a task that kept more.
		for n := free; n < MaxFiles && unix.Unlinkat(w.dir, Nth(w.Name, n), 0) == nil; {
			n++
		}
	}
	for n := free; n > 0; n-- {
		if err := unix.Renameat(w.dir, Nth(w.Name, n-1), w.dir, Nth(w.Name, n)); err != nil {
			return err
		}
	}
	return nil
}

func (w *logWriter) closeFile() {
	if w.file >= 0 {
		unix.Close(w.file)
		w.file = -1
	}
}

func (w *logWriter) close() {
	w.closeFile()
	unix.Close(w.dir)
}
