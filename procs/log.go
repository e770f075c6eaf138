package procs

import (
	"context"
	"io"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// A Log is a set of files that takes a task's output and rotates by size. It never
// holds more than MaxBytes times MaxFiles, and serves one task at a time; the next
// one appends. A file is cut when it is full, even in the middle of a line.
//
// The files have mode 0600. Their directory must exist. A task that can write it
// can spoil its own log, but cannot turn the writes on another file: only a regular
// file with a single link is ever written or read.
//
// What cannot be written, as on a full disk, is dropped and counted in
// [Exit.LogDropped], and the task runs on.
type Log struct {
	Path     string // the newest output; older output is in Path.1, Path.2 and so on
	MaxBytes int64  // of each file; 0 is 10 MiB
	MaxFiles int    // Path included, and at most 1,000; 0 is 10
}

// A LogOption changes what [ReadLog] does.
type LogOption func(*logOptions)

type logOptions struct {
	tail, follow bool
	lines        int
	task         *Task
}

// ended reports whether there is no more output to wait for.
func (o logOptions) ended() (bool, error) {
	if !o.follow || isClosed(o.task.inner.Logged()) {
		return true, nil
	}
	return false, o.task.check()
}

// Tail begins with the last so many lines.
func Tail(lines int) LogOption { return func(o *logOptions) { o.tail, o.lines = true, lines } }

// Follow goes on until the task's main process has ended, and all that was written
// before then has been read. New output takes up to 100 ms to arrive. Closing the Task
// first ends ReadLog with an error.
func Follow(task *Task) LogOption { return func(o *logOptions) { o.follow, o.task = true, task } }

// ReadLog copies the [Log] at path to w, oldest output first. The log may rotate
// meanwhile; a reader so slow that files are removed before it gets to them goes on with
// the oldest that is left. The context does not interrupt a Write of w.
func ReadLog(ctx context.Context, path string, w io.Writer, opts ...LogOption) error {
	return new(Host).ReadLog(ctx, path, w, opts...)
}

// ReadLog is the function [ReadLog], on h.
func (h *Host) ReadLog(ctx context.Context, path string, w io.Writer, opts ...LogOption) error {
	var o logOptions
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	absolute, pathErr := logPath(path)
	err := errs.CheckContext(ctx)
	switch {
	case err != nil:
	case w == nil || o.lines < 0:
		err = invalid("the writer is nil, or the number of lines is negative")
	case o.follow && o.task.isZero():
		err = errNoTask
	case pathErr != nil:
		err = pathErr
	case o.tail:
		err = h.machine().ReadLog(ctx, absolute, w, o.lines, o.ended)
	default:
		err = h.machine().ReadLog(ctx, absolute, w, -1, o.ended)
	}
	return wrap("read log", cgfs.Short(path), err)
}
