package output

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
)

// A logReader moves from file to file of a log that may be rotating. It has one open.
type logReader struct {
	dir   int
	name  string
	file  *os.File
	id    unix.Stat_t // of file
	index int         // where file was last seen; it only ever moves up
	buf   []byte
}

// ReadLog copies a log to w: its last lines, or all if lines is negative. It goes on for
// as long as ended says no.
func ReadLog(ctx context.Context, path string, w io.Writer, lines int, ended func() (bool, error)) error {
	dirPath, name := filepath.Split(path)
	dir, err := OpenDir(dirPath + ".")
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	r := &logReader{dir: dir, name: name, buf: make([]byte, bufferSize)}
	defer func() { r.file.Close() }()
	if err := r.openNewest(ctx); err != nil {
		return err
	}
	if err := r.rewind(ctx, lines); err != nil {
		return err
	}
	for done := false; !done && err == nil; {
		// Each call of Poll begins with short pauses, so a busy log is followed closely.
		err = sys.Poll(ctx, func() (copied bool, err error) {
			if done, err = ended(); err != nil {
				return false, err
			}
			copied, err = r.copyAll(ctx, w)
			return copied || done, err
		})
	}
	return err
}

// openNewest allows for the moment of a rotation in which the log's own name is free.
func (r *logReader) openNewest(ctx context.Context) (err error) {
	const rotationTimeout = 100 * time.Millisecond
	_, pollErr := sys.PollFor(ctx, rotationTimeout, func() (bool, error) {
		for index := range 2 {
			var moved bool
			if moved, err = r.moveTo(index, func() bool { return true }); moved || err != nil {
				return true, nil
			}
		}
		err = unix.ENOENT
		return false, nil
	})
	return cmp.Or(pollErr, err)
}

// moveTo opens the file at index, and makes it the current one if right still says yes
// once it is open.
func (r *logReader) moveTo(index int, right func() bool) (moved bool, err error) {
	fd, err := openPlain(r.dir, Nth(r.name, index), unix.O_RDONLY)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, errReplaced) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if !right() {
		return false, unix.Close(fd)
	}
	r.file.Close()
	r.file, r.index = os.NewFile(uintptr(fd), Nth(r.name, index)), index
	return true, unix.Fstat(fd, &r.id)
}

// inPlace reports whether the current file is still where it was last seen.
func (r *logReader) inPlace() bool {
	var st unix.Stat_t
	return unix.Fstatat(r.dir, Nth(r.name, r.index), &st, unix.AT_SYMLINK_NOFOLLOW) == nil && sameFile(&st, &r.id)
}

// locate finds the current file, and reports false if it is no longer part of the log.
func (r *logReader) locate() bool {
	for ; r.index < MaxFiles; r.index++ {
		if r.inPlace() {
			return true
		}
		if st := new(unix.Stat_t); unix.Fstat(int(r.file.Fd()), st) == nil && st.Nlink == 0 {
			break
		}
	}
	return false
}

func (r *logReader) has(index int) bool { return exists(r.dir, Nth(r.name, index)) }

// older moves to the file before the current one, if there is one. A rotation that is
// under way leaves a gap of one.
func (r *logReader) older(ctx context.Context) (moved bool, err error) {
	for !moved && err == nil && r.locate() {
		if next := r.index + 1; r.has(next) {
			moved, err = r.moveTo(next, r.inPlace)
		} else if r.has(next + 1) {
			moved, err = r.moveTo(next+1, func() bool { return !r.has(next) && r.inPlace() })
		} else if r.inPlace() {
			break
		}
		err = cmp.Or(err, ctx.Err())
	}
	return moved, err
}

// newer moves to the file after the current one, if there is one.
func (r *logReader) newer(ctx context.Context) (moved bool, err error) {
	for !moved && err == nil {
		if !r.locate() { // then all the files that are left are newer
			if err := r.openNewest(ctx); errors.Is(err, unix.ENOENT) {
				return false, nil
			} else if err != nil {
				return false, err
			}
			return true, r.rewind(ctx, -1)
		}
		next := r.nextBelow()
		if next >= 0 {
			moved, err = r.moveTo(next, func() bool { return r.nextBelow() == next && r.inPlace() })
		} else if r.inPlace() {
			break
		}
		err = cmp.Or(err, ctx.Err())
	}
	return moved, err
}

// nextBelow returns the highest index below the current one that has a file, or -1.
func (r *logReader) nextBelow() int {
	index := r.index - 1
	for index >= 0 && !r.has(index) {
		index--
	}
	return index
}

// rewind goes back from the end of the current file by so many lines, or all the way.
func (r *logReader) rewind(ctx context.Context, lines int) error {
	if lines == 0 {
		_, err := r.file.Seek(0, io.SeekEnd)
		return err
	}
	last := true // the log's last byte ends a line, whatever it is
	for {
		for end := r.id.Size; lines > 0 && end > 0; {
			start := max(0, end-int64(len(r.buf)))
			n, err := r.file.ReadAt(r.buf[:end-start], start)
			if err != nil && !errors.Is(err, io.EOF) {
				return err
			}
			for i := n - 1; i >= 0; i, last = i-1, false {
				if r.buf[i] != '\n' || last {
					continue
				}
				if lines--; lines == 0 {
					_, err := r.file.Seek(start+int64(i)+1, io.SeekStart)
					return err
				}
			}
			if end = start; ctx.Err() != nil {
				return ctx.Err()
			}
		}
		if moved, err := r.older(ctx); !moved || err != nil {
			return err
		}
	}
}

// copyAll copies up to the end of the newest file, and reports whether there was anything.
func (r *logReader) copyAll(ctx context.Context, w io.Writer) (copied bool, err error) {
	for ctx.Err() == nil {
		// A file gets nothing more once it has been rotated, so ask before reading.
		newest := r.index == 0 && r.inPlace()
		n, err := r.file.Read(r.buf)
		switch {
		case n > 0:
			_, err = w.Write(r.buf[:n])
			copied = true
		case !errors.Is(err, io.EOF):
		case newest:
			return copied, nil
		default:
			var moved bool
			if moved, err = r.newer(ctx); !moved {
				return copied, err
			}
		}
		if err != nil {
			return copied, err
		}
	}
	return copied, ctx.Err()
}
