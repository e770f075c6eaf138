package launch

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/vfork"
)

// StepExec is the step of finding and executing the program.
const StepExec = "exec"

const maxArgBytes = 6 << 20 // the most that any kernel takes

var (
	// The caller searches PATH, unless only the child can see what is there.
	searchPathStep = step{StepExec, (*Program).findProgram, (*Program).searchPath}

	execStep = step{name: StepExec, calls: (*Program).execute}
)

// pack ends each string with a NUL, as /proc/PID/environ does.
func pack(list []string) (packed []byte) {
	for _, s := range list {
		packed = append(append(packed, s...), 0)
	}
	return packed
}

// Unpack splits the content of /proc/PID/environ, or of a file like it.
func Unpack(packed []byte) []string {
	if len(packed) == 0 {
		return nil
	}
	return strings.Split(string(bytes.TrimSuffix(packed, []byte{0})), "\x00")
}

// SetCommand sets the arguments and the environment. Of two values for a name, the
// last wins.
func (p *Program) SetCommand(argv, env []string) error {
	if len(argv) == 0 || argv[0] == "" {
		return Fail(StepSpec, errs.Invalidf("Argv is empty"))
	}
	size := 0
	for _, text := range slices.Concat(argv, env) {
		if size += len(text) + 1; size > maxArgBytes {
			return Fail(StepSpec, fmt.Errorf("arguments and environment take more than %d bytes: %w", maxArgBytes, unix.E2BIG))
		}
		if strings.Contains(text, "\x00") {
			return Fail(StepSpec, errs.Invalidf("Argv or Env holds a NUL")) // no quote: it may be a secret
		}
	}
	if len(argv[0]) >= unix.PathMax {
		return Fail(StepExec, unix.ENAMETOOLONG)
	}
	seen := make(map[string]bool, len(env))
	p.Argv, p.Env = argv, make([]string, 0, len(env))
	for _, entry := range slices.Backward(env) {
		if name, _, _ := strings.Cut(entry, "="); !seen[name] {
			seen[name] = true
			p.Env = append(p.Env, entry)
		}
	}
	slices.Reverse(p.Env)
	return nil
}

// candidates lists where the program may be: in the task's PATH, or else the caller's.
func (p *Program) candidates() (paths []string) {
	if strings.Contains(p.Argv[0], "/") {
		return p.Argv[:1]
	}
	dirs := os.Getenv("PATH")
	for _, entry := range p.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			dirs = value
		}
	}
	for dir := range strings.SplitSeq(dirs, ":") {
		if filepath.IsAbs(dir) {
			paths = append(paths, strings.TrimSuffix(dir, "/")+"/"+p.Argv[0])
		}
	}
	return paths
}

var errNotInPath = errs.Mark(exec.ErrNotFound, fs.ErrNotExist)

// checkProgram says why a file is passed over in a search of PATH.
func checkProgram(path string) error {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return errNotInPath
	}
	if st.Mode&0o111 == 0 {
		return fmt.Errorf("%s: %w", path, because(unix.EACCES, notExecutable))
	}
	return nil
}

func (p *Program) findProgram() error {
	if p.Path = p.Argv[0]; strings.Contains(p.Argv[0], "/") {
		return nil
	}
	if p.isolation() != nil {
		if p.Search = p.candidates(); len(p.Search) == 0 {
			return errNotInPath
		}
		return nil
	}
	failure := errNotInPath
	for _, path := range p.candidates() {
		if err := checkProgram(path); err == nil {
			p.Path = path
			return nil
		} else if errors.Is(err, unix.EACCES) {
			failure = err
		}
	}
	return failure
}

// searchPath has the child look in each place, and notes them in s.found.
func (p *Program) searchPath(s *script) error {
	for _, path := range p.Search {
		found := new(int64(1))
		exists := s.call(path, unix.SYS_FACCESSAT, unix.AT_FDCWD, path, unix.F_OK).tolerate(anyErrno)
		access := s.call(path, unix.SYS_FACCESSAT, unix.AT_FDCWD, path, unix.X_OK).tolerate(anyErrno)
		access.into((*int32)(at(found)))
		s.open(path, unix.O_PATH|unix.O_DIRECTORY).tolerate(anyErrno).into((*int32)(at(found)))
		exists.onErrorSkipToHere()
		access.onErrorSkipToHere()
		s.found = append(s.found, candidate{path, access, found})
	}
	return nil
}

// A candidate is a place where the child has looked for the program.
type candidate struct {
	path   string
	access op
	unfit  *int64 // 0 if the program is there
}

func (p *Program) execute(s *script) error {
	argv, err := syscall.SlicePtrFromStrings(p.Argv)
	if err != nil {
		return err
	}
	env, err := syscall.SlicePtrFromStrings(p.Env)
	if err != nil {
		return err
	}
	if len(s.found) == 0 {
		p.executeAt(s, p.Path, argv, env)
		return nil
	}
	for _, c := range s.found {
		unfit := s.call(c.path, vfork.Compare, at(c.unfit), at(new(int64))).tolerate(vfork.Differ)
		p.executeAt(s, c.path, argv, env)
		unfit.onErrorSkipToHere()
	}
	s.fail("inside", func() error {
		for _, c := range s.found {
			if c.access.errno() == unix.EACCES {
				return fmt.Errorf("%s: %w", c.path, because(unix.EACCES, p.whyDenied(c.path)))
			}
		}
		return errNotInPath
	})
	return nil
}

func (p *Program) executeAt(s *script, path string, argv, env []*byte) {
	execve := s.call(path, unix.SYS_EXECVE, path, at(&argv[0]), at(&env[0])).tolerate(unix.ENOENT).explain(func(errno unix.Errno) error {
		return p.explainExec(path, errno)
	})
	if p.endUnderFilter(s, execve) {
		return
	}

	// What is missing may be the interpreter. The child looks, since only it sees the
	// files as the task would.
	head := s.head[:]
	open := s.open(path, unix.O_RDONLY).tolerate(anyErrno)
	s.call("read", unix.SYS_READ, open.result(), at(&head[0]), len(head)).tolerate(anyErrno)
	open.onErrorSkipToHere()
	s.fail(path, func() error {
		if open.errno() == unix.ENOENT {
			return unix.ENOENT
		}
		return errs.Mark(missingInterpreter(head), unix.ENOENT)
	})
}
