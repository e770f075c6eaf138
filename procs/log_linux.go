package procs

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/output"
	"github.com/corral/corral/procs/internal/taskstate"
)

const defaultLogBytes, defaultLogFiles = 10 << 20, 10

// logs returns the logs by descriptor.
func (s *Spec) logs() [3]*Log { return [3]*Log{nil, s.StdoutLog, s.StderrLog} }

// checkLogs replaces the logs with complete copies, and with one if they are the same.
func (s *Spec) checkLogs() (err error) {
	if s.StdoutLog != nil && !isNull(s.Stdout) || s.StderrLog != nil && !isNull(s.Stderr) {
		return invalid("a stream has both a writer and a Log")
	}
	if s.StdoutLog, err = s.StdoutLog.complete(); err != nil {
		return fmt.Errorf("StdoutLog: %w", err)
	}
	if s.StderrLog, err = s.StderrLog.complete(); err != nil {
		return fmt.Errorf("StderrLog: %w", err)
	}
	out, errLog := s.StdoutLog, s.StderrLog
	if out == nil || errLog == nil || filepath.Clean(out.Path) != filepath.Clean(errLog.Path) {
		return nil
	}
	if out.MaxBytes != errLog.MaxBytes || out.MaxFiles != errLog.MaxFiles {
		return invalid("StdoutLog and StderrLog have the same Path, but different bounds")
	}
	s.StderrLog = out
	return nil
}

func (l *Log) complete() (*Log, error) {
	if l == nil {
		return nil, nil
	}
	if l.MaxBytes < 0 || l.MaxFiles < 0 || l.MaxFiles > output.MaxFiles {
		return nil, invalid("MaxBytes (%d) is negative, or MaxFiles (%d) is not from 0 to %d", l.MaxBytes, l.MaxFiles, output.MaxFiles)
	}
	path, err := logPath(l.Path)
	return &Log{path, cmp.Or(l.MaxBytes, defaultLogBytes), cmp.Or(l.MaxFiles, defaultLogFiles)}, err
}

func logPath(path string) (string, error) {
	if _, name := filepath.Split(path); name == "" || name == "." || name == ".." {
		return "", invalid("the path %.64q names no file", path)
	}
	return launch.Absolute(path)
}

// logDirs returns the directories that the logs are in.
func (s *Spec) logDirs() (dirs []string) {
	for _, log := range s.logs() {
		if log != nil {
			dir, _ := filepath.Split(log.Path)
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// prepareLog makes the log's file, and returns its open directory.
func (s *streams) prepareLog(l *Log) (log output.Log, dir int, err error) {
	dirPath, name := filepath.Split(l.Path)
	log = output.Log{Name: name, MaxBytes: l.MaxBytes, MaxFiles: l.MaxFiles}
	if dir, err = output.OpenDir(dirPath); err == nil {
		var created bool
		if created, err = log.Prepare(dir); created {
			s.newLogs = append(s.newLogs, l.Path)
		}
		if err == nil {
			return log, dir, nil
		}
		unix.Close(dir)
	}
	return log, 0, &fs.PathError{Op: "open log", Path: l.Path, Err: err}
}

// pipeToLog returns the task's end of a pipe that the supervisor or the caller copies.
func (s *streams) pipeToLog(p *launch.Program, l *Log, supervised bool) (launch.FD, error) {
	log, dir, err := s.prepareLog(l)
	if err != nil {
		return 0, err
	}
	theirs, pipe, err := openPipe(p, 1)
	if err != nil {
		unix.Close(dir)
		return 0, err
	}
	// A task that changes its user by itself may reopen the pipe as /dev/stderr too. Only
	// those who can trace a holder of the pipe have a path to it.
	_ = pipe.Chmod(0o622)
	if !supervised {
		s.outputs = append(s.outputs, log.Copier(pipe, dir))
		return theirs, nil
	}
	defer pipe.Close()
	told := launch.Log{Name: taskstate.Text(log.Name), MaxBytes: log.MaxBytes, MaxFiles: log.MaxFiles}
	if told.Dir, err = p.Files.Take(dir); err != nil {
		return 0, err
	}
	if told.Pipe, err = p.Files.Dup(int(pipe.Fd())); err != nil {
		return 0, err
	}
	p.Files.Lasting = append(p.Files.Lasting, told.Dir, told.Pipe)
	s.supervised = append(s.supervised, told)
	return theirs, nil
}

func readLog(ctx context.Context, path string, w io.Writer, o logOptions) error {
	path, err := logPath(path)
	if err != nil {
		return err
	}
	if !o.tail {
		o.lines = -1
	}
	return output.ReadLog(ctx, path, w, o.lines, func() (bool, error) {
		if !o.follow || isClosed(o.task.judged) {
			return true, nil
		}
		return false, o.task.check()
	})
}
