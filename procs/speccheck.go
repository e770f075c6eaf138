package procs

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/output"
)

var streamNames = [3]string{"Stdin", "Stdout", "Stderr"}

// check refuses the fields that say how to start the program, if they could never
// work. It makes their paths absolute.
func (s *Spec) check() (err error) {
	for _, path := range []*string{&s.StateDir, &s.Helper} {
		if *path, err = launch.Absolute(*path); err != nil {
			return err
		}
	}
	if err := cmp.Or(s.checkTimeLimits(), s.checkLogs()); err != nil {
		return err
	}
	switch {
	case s.IfOccupied < Refuse || s.IfOccupied > Share:
		return invalid("IfOccupied is %d", s.IfOccupied)
	case s.StateDir != "":
		return s.checkSupervised()
	case s.SupervisorCgroup != nil:
		return invalid("SupervisorCgroup needs StateDir")
	}
	return nil
}

func (s *Spec) checkSupervised() error {
	if s.DieWithCaller || s.Terminal != nil {
		return invalid("with StateDir a task outlives the caller, so it cannot have DieWithCaller or a Terminal")
	}
	for i, stream := range []any{s.Stdin, s.Stdout, s.Stderr} {
		if _, isFile := stream.(*os.File); !isFile && !isNull(stream) {
			return invalid("%s is a %T, which cannot outlive the caller: with StateDir use an *os.File or a Log", streamNames[i], stream)
		}
	}
	for _, outer := range (*cgfs.Group)(s.Cgroup).Nodes() {
		for _, inner := range (*cgfs.Group)(s.SupervisorCgroup).Nodes() {
			if !outer.Shared && strings.HasPrefix(inner.Dir()+"/", outer.Dir()+"/") {
				return invalid("SupervisorCgroup is within the task's cgroup")
			}
		}
	}
	return nil
}

func (s *Spec) checkTimeLimits() error {
	if s.Timeout < 0 || s.CPUTime < 0 || s.TimeLimitGrace < 0 {
		return invalid("Timeout (%v), CPUTime (%v) and TimeLimitGrace (%v) must not be negative", s.Timeout, s.CPUTime, s.TimeLimitGrace)
	}
	if s.TimeLimitSignal != nil {
		if _, err := checkSignal(s.TimeLimitSignal); err != nil {
			return fmt.Errorf("TimeLimitSignal: %w", err)
		} else if s.TimeLimitGrace == 0 {
			return invalid("TimeLimitSignal needs a TimeLimitGrace")
		}
	}
	return nil
}

const defaultLogBytes, defaultLogFiles = 10 << 20, 10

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

// isNull is true for io.Discard, and for nil even inside a pointer type.
func isNull(stream any) bool {
	v := reflect.ValueOf(stream)
	return stream == nil || v.Kind() == reflect.Pointer && v.IsNil() || same(stream, io.Discard)
}

func same(a, b any) bool { return reflect.ValueOf(a).Comparable() && a == b }
