package launch

import (
	"errors"
	"fmt"

	"github.com/corral/corral/internal/cgfs"
)

// A StepError says which step of a start failed.
type StepError struct {
	Step string
	Err  error
}

func (e *StepError) Error() string { return e.Step + ": " + e.Err.Error() }
func (e *StepError) Unwrap() error { return e.Err }

// The steps of a start that belong to no setting.
const (
	StepSpec       = "check spec"
	StepClone      = "launch"
	StepHelper     = "run helper"
	StepSupervisor = "run supervisor"
	StepState      = "keep state"
	StepJoin       = "join task"
)

// The steps of settings that package procstest names too, on any system.
const (
	StepStdio   = "set up input and output"
	StepCgroup  = "enter cgroup"
	StepNetNS   = "enter network namespace"
	StepRlimits = "set resource limits"
	StepSandbox = "enter sandbox"
)

// ErrDied means that a process ended on its way to the program, and did not say why.
var ErrDied = errors.New("it died before the program ran")

// ErrBusy marks a failure that is worth trying again soon.
var ErrBusy = errors.New("busy")

// Fail returns err as a failure of step, unless it is nil or has a step already.
func Fail(step string, err error) error {
	if _, named := err.(*StepError); named || err == nil { //nolint:errorlint // only the outermost counts
		return err
	}
	return &StepError{step, err}
}

// FailToEnter returns err, which must not be nil, as a failure to enter g.
func FailToEnter(g *cgfs.Group, err error) error {
	return &StepError{StepCgroup, fmt.Errorf("%s: %w", cgfs.Short(g.String()), err)}
}
