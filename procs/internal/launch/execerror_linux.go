package launch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
)

const notExecutable = "it is not marked executable"

// missingInterpreter explains ENOENT for a program that exists and begins with head.
func missingInterpreter(head []byte) error {
	if line, isScript := bytes.CutPrefix(head, []byte("#!")); isScript {
		name := bytes.TrimLeft(line, " \t")
		if end := bytes.IndexAny(name, " \t\n\x00"); end >= 0 {
			name = name[:end]
		}
		if bytes.HasSuffix(name, []byte("\r")) {
			return fmt.Errorf("its interpreter %q does not exist: the script has Windows line endings", name)
		}
		return fmt.Errorf("its interpreter %q does not exist, or lacks its own", name)
	}
	// An ELF file names its loader in a string near the start.
	for text := range bytes.SplitSeq(head, []byte{0}) {
		if start := bytes.IndexByte(text, '/'); start >= 0 && bytes.Contains(text, []byte("/ld")) {
			return fmt.Errorf("its interpreter, the dynamic loader %q, does not exist", text[start:])
		}
	}
	return errors.New("its interpreter or dynamic loader does not exist")
}

// explainExec names the cause behind the other errnos of execve.
func (p *Program) explainExec(path string, errno unix.Errno) error {
	switch errno {
	case unix.EACCES:
		return because(errno, p.whyDenied(path))
	case unix.ETXTBSY:
		return errs.Mark(because(errno, "it is open for writing"), ErrBusy)
	case unix.E2BIG:
		if cause := p.whyTooLong(); cause != "" {
			return because(errno, cause)
		}
		return errs.Mark(unix.ENOMEM, errno) // the kernel found no page to copy them to
	}
	return causes{
		unix.ENOEXEC: `it is neither a program for this machine nor a script that begins with "#!"`,
		unix.EAGAIN:  "the task's user has more processes than its nproc limit allows",
		unix.EPERM:   "it may have file capabilities that the task is not allowed",
		unix.ELOOP:   "a loop of links, or scripts that are one another's interpreters",
	}.explain(errno)
}

func (p *Program) whyDenied(path string) string {
	var st unix.Stat_t
	var mount unix.Statfs_t
	if path = p.fromDir(path); p.isolation() == nil && unix.Stat(path, &st) == nil && unix.Statfs(path, &mount) == nil {
		switch {
		case st.Mode&unix.S_IFMT == unix.S_IFDIR:
			return "it is a directory"
		case st.Mode&unix.S_IFMT != unix.S_IFREG:
			return "it is not a regular file"
		case st.Mode&0o111 == 0:
			return notExecutable
		case mount.Flags&unix.ST_NOEXEC != 0:
			return "its file system is mounted noexec"
		}
	}
	cause := "the task's user may not reach or execute it, or its interpreter"
	if p.policy().Paths != nil {
		cause = "Paths.Execute must list it, its interpreter and its libraries; or " + cause
	}
	return cause
}

// fromDir returns a path of the task's as this process must spell it.
func (p *Program) fromDir(path string) string {
	if p.Dir == "" || filepath.IsAbs(path) {
		return path
	}
	return string(p.Dir) + "/" + path
}

// whyTooLong returns "" if the arguments and the environment are within the limits
// of execve(2).
func (p *Program) whyTooLong() string {
	var stack unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_STACK, &stack) // cannot fail
	for _, l := range p.Rlimits {
		if l.Resource == "stack" {
			stack.Cur = l.Soft
		}
	}
	longest, size := 32*os.Getpagesize(), uint64(len(p.Path))
	for _, text := range slices.Concat(p.Argv, p.Env) {
		if size += uint64(len(text)) + 1 + 8; len(text) >= longest {
			return fmt.Sprintf("an argument or a variable may have at most %d bytes", longest-1)
		}
	}
	if room := min(max(stack.Cur/4, 128<<10), maxArgBytes, stack.Cur); size+uint64(os.Getpagesize()) > room {
		return fmt.Sprintf("arguments and environment take %d bytes, and the stack limit leaves room for %d", size, room)
	}
	return ""
}
