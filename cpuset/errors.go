package cpuset

import (
	"errors"
	"fmt"
)

// Errors match these with errors.Is. Bad input matches [io/fs.ErrInvalid], and a
// host or user that cannot have cpusets gives cgroupslib.ErrUnavailable.
var (
	// ErrNotAllowed means that a CPU is offline, outside the cpuset that
	// applies, or kept out for the system.
	ErrNotAllowed = errors.New("CPU is offline or not allowed")
	// ErrTooFew means that fewer CPUs are free than were asked for.
	ErrTooFew = errors.New("too few free CPUs")
	// ErrReserved means that a task holds a CPU. The error is a [*ReservedError].
	ErrReserved = errors.New("CPU is reserved")
	// ErrLastShared means that the shared pool would have, or has, no CPU.
	ErrLastShared = errors.New("no CPU is left for the shared pool")
)

// ReservedError names the task that holds some of the CPUs that were asked for.
type ReservedError struct {
	Holder string
	CPUs   Set // those that Holder has, of the ones asked for
}

// Error names the CPUs and their holder.
func (e *ReservedError) Error() string {
	if e == nil {
		return ErrReserved.Error()
	}
	return fmt.Sprintf("CPUs %s are reserved by %q", e.CPUs, e.Holder)
}

// Unwrap returns [ErrReserved].
func (e *ReservedError) Unwrap() error { return ErrReserved }
