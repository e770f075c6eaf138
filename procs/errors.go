package procs

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/taskstate"
)

var (
	// ErrGone means that a task or process has ended, or that its PID now
	// belongs to another. It also matches [os.ErrProcessDone] and
	// [syscall.ESRCH]. A cgroup that is gone gives cgroupslib.ErrGone.
	ErrGone = proc.ErrGone

	// ErrOccupied means that the cgroup holds processes, or that the state
	// directory belongs to a task that still has some. See [Occupancy].
	ErrOccupied = errors.New("occupied")

	// ErrBadHandle means that a handle or a state file is empty, damaged, or
	// from a later version of this package. In the last case the error also
	// matches [errors.ErrUnsupported].
	ErrBadHandle = taskstate.ErrFormat
)

// StepExec is the [StartError.Step] of finding and executing the program. The
// error matches [fs.ErrNotExist] if it, or its interpreter, is missing.
const StepExec = "exec"

// StepOOMScore is the [StartError.Step] of setting [Spec.OOMScoreAdj]. The error
// matches [fs.ErrPermission] if the caller may not set it that low.
const StepOOMScore = "set OOM score"

// A StartError is every error of [Start] and [Task.Exec] on Linux.
type StartError struct {
	Program string
	Step    string // what failed: StepExec, StepOOMScore, or a phrase for people
	Err     error  // the cause, and whatever else failed in the rollback
}

// startError makes a StartError of a failed step.
func startError(argv []string, err error) error {
	step, ok := errors.AsType[*launch.StepError](err)
	if !ok {
		return err
	}
	e := &StartError{Step: step.Step, Err: step.Err}
	if len(argv) > 0 {
		e.Program = argv[0]
	}
	return e
}

// Error names the program, the step and the cause.
func (e *StartError) Error() string {
	if e == nil {
		return "<nil>"
	}
	return fmt.Sprintf("procs: start %.256q: %s: %v", e.Program, e.Step, brief{e.Err})
}

// Unwrap returns the cause.
func (e *StartError) Unwrap() error {
	if e == nil {
		return nil
	}
	return e.Err
}

var errNoTask = invalid("no task")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), fs.ErrInvalid)
}

// wrap names an operation and its object in err, if that is not nil.
func wrap(op string, object any, err error) error {
	if err == nil {
		return nil
	}
	if name, ok := object.(string); ok {
		object = cgfs.Short(name)
	}
	if len(err.Error()) > maxErrorText {
		err = brief{err}
	}
	return fmt.Errorf("procs: %s %v: %w", op, object, err)
}

const maxErrorText = 2000

// brief leaves out the middle of a text that some huge input has made too long for a log.
type brief struct{ error }

func (b brief) Unwrap() error { return b.error }

func (b brief) Error() string {
	const half = maxErrorText / 2
	text := fmt.Sprint(b.error)
	if len(text) <= maxErrorText {
		return text
	}
	return strings.ToValidUTF8(text[:half]+"..."+text[len(text)-half:], "")
}

// checkPathLength refuses at once what the kernel would refuse.
func checkPathLength(path string) error {
	const pathMax = 4096
	if len(path) < pathMax {
		return nil
	}
	return errs.Mark(errs.Invalidf("the path has %d bytes, and may have %d", len(path), pathMax-1), syscall.ENAMETOOLONG)
}
