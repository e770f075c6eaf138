package procstest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/output"
)

const appendFlags = os.O_WRONLY | os.O_APPEND | os.O_CREATE

// logFiles writes and reads the logs of a Host, which are real files. No file stays open,
// so they can be renamed and removed on Windows too.
type logFiles struct {
	mu      sync.Mutex
	written map[string]int // bytes so far, by clean path
}

func prepareLog(path string, undo *rollback) error {
	if _, err := os.Lstat(path); err != nil {
		undo.add(func() { _ = os.Remove(path) }) // an empty file does no harm
	}
	return appendTo(path, nil)
}

func appendTo(path string, b []byte) error {
	f, err := os.OpenFile(path, appendFlags, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(b)
	return errors.Join(err, f.Close())
}

// write returns how much of b it could write.
func (l *logFiles) write(log procs.Log, b []byte) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for n < len(b) {
		room := log.MaxBytes
		if info, err := os.Stat(log.Path); err == nil {
			room -= info.Size()
		}
		if room <= 0 {
			if room = log.MaxBytes; rotate(log) != nil {
				break
			}
		}
		part := b[n : n+int(min(room, int64(len(b)-n)))]
		if appendTo(log.Path, part) != nil {
			break
		}
		n += len(part)
	}
	if l.written == nil {
		l.written = map[string]int{}
	}
	l.written[filepath.Clean(log.Path)] += n
	return n
}

func rotate(log procs.Log) error {
	err := os.Remove(output.Nth(log.Path, log.MaxFiles-1))
	for n := log.MaxFiles - 1; n > 0 && (err == nil || errors.Is(err, fs.ErrNotExist)); n-- {
		err = os.Rename(output.Nth(log.Path, n-1), output.Nth(log.Path, n))
	}
	return err
}

// read returns what is left of the output since the count of bytes was seen, or all if that
// is negative, and the count now.
func (l *logFiles) read(path string, seen int) (data []byte, written int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if written = l.written[filepath.Clean(path)]; written == seen {
		return nil, written, nil
	}
	for n := range output.MaxFiles {
		older, err := os.ReadFile(output.Nth(path, n))
		if n > 0 && errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return nil, written, err
		}
		data = append(older, data...)
	}
	if seen >= 0 {
		data = data[max(0, len(data)-(written-seen)):]
	}
	return data, written, nil
}

func (m machine) ReadLog(ctx context.Context, path string, w io.Writer, lines int, ended func() (bool, error)) error {
	const pause = 20 * time.Millisecond
	for seen := -1; ; lines = -1 {
		done, err := ended()
		if err != nil {
			return err
		}
		var data []byte
		if data, seen, err = m.h.logs.read(path, seen); err != nil {
			return err
		}
		if lines >= 0 {
			all := slices.Collect(bytes.Lines(data))
			data = bytes.Join(all[max(0, len(all)-lines):], nil)
		}
		if len(data) > 0 {
			_, err = w.Write(data)
		}
		if done || err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (machine) OpenLog(path string) (*os.File, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return nil, errors.New("it is a symbolic link")
	}
	return os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
}
