// Package helper starts a program with everything in place before its first
// instruction.
//
// Go has no hook between fork and exec. [Clone] serves where a few plain system
// calls are enough. Otherwise [Spawn] re-executes the caller's binary, in which
// this package's init takes over, reads an order from an inherited socket, and
// either becomes the program or stays as its supervisor.
package helper

// A StepError says which step of a start failed.
type StepError struct {
	Step string
	Err  error
}

func (e *StepError) Error() string { return e.Step + ": " + e.Err.Error() }
func (e *StepError) Unwrap() error { return e.Err }

// The steps of a start.
const (
	StepSpec       = "check spec"
	StepClone      = "launch"
	StepHelper     = "run helper"
	StepSupervisor = "run supervisor"
	StepState      = "keep state"
	StepCgroup     = "enter cgroup"
	StepStdio      = "set up input and output"
	StepSignals    = "reset signals"
	StepScore      = "set OOM score"
	StepNetNS      = "enter network namespace"
	StepRlimits    = "set resource limits"
	StepSandbox    = "enter sandbox"
	StepUser       = "change user"
	StepDir        = "change directory"
	StepExec       = "exec"
)

// Fail returns err as a failure of step, unless it is nil or has a step already.
//
//go:noinline // a copy at each call adds kilobytes to a binary
func Fail(step string, err error) error {
	if _, named := err.(*StepError); named || err == nil { //nolint:errorlint // only the outermost counts
		return err
	}
	return &StepError{step, err}
}
