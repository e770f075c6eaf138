package cpuset

import (
	"errors"
)

var (
	// ErrNotAllowed means that a CPU is offline, outside the cpuset that
	// applies, or kept out for the system.
	ErrNotAllowed = errors.New("CPU is offline or not allowed")

	// ErrTooFew means that fewer CPUs are free than were asked for.
	ErrTooFew = errors.New("too few free CPUs")
)
