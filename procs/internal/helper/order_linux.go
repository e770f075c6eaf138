package helper

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/confine"
	"github.com/corral/corral/procs/internal/taskstate"
)

// protocol changes with any change to an order or a reply. A dedicated helper
// binary may have been built from another version than its caller.
const protocol = 1

// A Program is what to run, and how.
type Program struct {
	Path          string   `json:"-"`
	Argv, Env     []string `json:"-"`
	Dir           string
	OOMScoreAdj   *int // nil: unchanged
	User          *taskstate.User
	Rlimits       []taskstate.Rlimit
	Confine       *confine.Config
	Terminal      bool // standard input becomes the controlling terminal
	DieWithParent bool
}

// Files are the descriptors that a program starts with. All are above 2, so a
// zero is an absent one.
type Files struct {
	Stdio    [3]int
	NetNS    int
	StateDir int
	Join     []int // "0" is written to each, to join a cgroup
}

// each visits the descriptors that are present, in a fixed order.
func (f *Files) each(visit func(fd *int)) {
	all := []*int{&f.Stdio[0], &f.Stdio[1], &f.Stdio[2], &f.NetNS, &f.StateDir}
	for i := range f.Join {
		all = append(all, &f.Join[i])
	}
	for _, fd := range all {
		if *fd != 0 {
			visit(fd)
		}
	}
}

// An order without a Program means: join the cgroup, start afresh so that every
// thread is in it, and read the next order.
type order struct {
	Protocol  int
	Files     Files
	Program   *Program
	Supervise *taskstate.Task

	// The program's strings, packed, as JSON would change those not in UTF-8.
	Path, Argv, Env []byte
}

// Pack ends each string with a NUL, as /proc/PID/environ does.
func Pack(list []string) []byte {
	var packed []byte
	for _, s := range list {
		packed = append(append(packed, s...), 0)
	}
	return packed
}

// Unpack undoes Pack.
func Unpack(packed []byte) []string {
	if len(packed) == 0 {
		return nil
	}
	return strings.Split(string(bytes.TrimSuffix(packed, []byte{0})), "\x00")
}

func newOrder(p *Program, files Files) *order {
	return &order{Files: files, Program: p, Path: []byte(p.Path), Argv: Pack(p.Argv), Env: Pack(p.Env)}
}

// A reply without a Step is a success. The errno of a failure is in its frame.
type reply struct {
	Step, Text string
	Task       *taskstate.Task `json:",omitempty"`
}

func failure(err error) (reply, syscall.Errno) {
	step := &StepError{StepHelper, err}
	errors.As(err, &step)
	var errno syscall.Errno
	switch {
	case errors.As(err, &errno):
	case errors.Is(err, fs.ErrPermission):
		errno = syscall.EPERM
	case errors.Is(err, errors.ErrUnsupported):
		errno = syscall.ENOTSUP
	case errors.Is(err, proc.ErrGone):
		errno = syscall.ESRCH
	}
	return reply{Step: step.Step, Text: step.Err.Error()}, errno
}

func (r reply) err(errno syscall.Errno) error {
	switch {
	case r.Step == "":
		return nil
	case errno == 0:
		return &StepError{r.Step, errors.New(r.Text)}
	}
	text := strings.TrimSuffix(strings.TrimSuffix(r.Text, errno.Error()), ": ")
	if text == "" {
		return &StepError{r.Step, errno}
	}
	return &StepError{r.Step, fmt.Errorf("%s: %w", text, errno)}
}
