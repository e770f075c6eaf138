package procs

import (
	"context"
	"io"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/output"
)

// logs returns the logs by descriptor.
func (s *Spec) logs() [3]*Log { return [3]*Log{nil, s.StdoutLog, s.StderrLog} }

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
	told := launch.Log{Name: log.Name, MaxBytes: log.MaxBytes, MaxFiles: log.MaxFiles}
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

func (kernel) ReadLog(ctx context.Context, path string, w io.Writer, lines int, ended func() (bool, error)) error {
	return output.ReadLog(ctx, path, w, lines, ended)
}
