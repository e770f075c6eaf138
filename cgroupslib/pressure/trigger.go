package pressure

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Resource is something that tasks wait for.
type Resource string

// The resources.
const (
	CPU    Resource = "cpu"
	Memory Resource = "memory"
	IO     Resource = "io"
)

// Trigger says how much waiting is worth an event.
type Trigger struct {
	Resource Resource
	// Full counts only the time in which all the group's busy tasks were waiting,
	// and not that in which some were. For CPU it needs Linux 5.13.
	Full bool
	// Stall is how long they must have waited within a Window, which is at most
	// 10 s. Both are rounded down to microseconds.
	Stall, Window time.Duration
}

const (
	maxWindow = 10 * time.Second
	// Every kernel takes a multiple of this from every user.
	plainWindow = 2 * time.Second
)

func (t Trigger) validate() error {
	switch {
	case t.Resource != CPU && t.Resource != Memory && t.Resource != IO:
		return errs.Invalidf("Resource is %.20q: want %q, %q or %q", t.Resource, CPU, Memory, IO)
	case t.Window < time.Microsecond || t.Window > maxWindow:
		return errs.Invalidf("Window is %v: want 1µs to %v, such as %v", t.Window, maxWindow, plainWindow)
	case t.Stall < time.Microsecond || t.Stall > t.Window:
		return errs.Invalidf("Stall is %v: want 1µs to the Window, %v", t.Stall, t.Window)
	}
	return nil
}

func (t Trigger) file() string { return string(t.Resource) + ".pressure" }

// kind is the kernel's word for what is counted.
func (t Trigger) kind() string {
	if t.Full {
		return "full"
	}
	return "some"
}

// text is what the kernel is given.
func (t Trigger) text() string {
	return fmt.Sprint(t.kind(), " ", t.Stall.Microseconds(), " ", t.Window.Microseconds(), "\n")
}

// total finds the stall so far in a pressure file, whose lines are such as
// "some avg10=0.12 avg60=0.00 avg300=0.00 total=1234".
func (t Trigger) total(data []byte) (time.Duration, error) {
	_, text, _ := bytes.Cut(cgfs.Value(data, t.kind()), []byte(" total="))
	text, _ = cgfs.Cut(text, ' ')
	micros, ok := cgfs.ParseUint(text)
	if !ok {
		return 0, cgfs.Unavailablef("this kernel's %s has no total for %q", t.file(), t.kind())
	}
	return time.Duration(micros) * time.Microsecond, nil
}

// explain names the cause of a failure to read the pressure file or arm the trigger.
func (t Trigger) explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.EOPNOTSUPP):
		// Not wrapped: it must not read as "the cgroup does not exist".
		return cgfs.Unavailablef("pressure is not measured here (see the psi=1 boot parameter, and cgroup.pressure): %v", err)
	case cgfs.Denied(err):
		return fmt.Errorf("%w (%w)", cgfs.ErrNotDelegated, err)
	case errors.Is(err, syscall.EINVAL) && t.Window%plainWindow != 0:
		return cgfs.Unavailablef("the kernel refuses a window of %v: it takes multiples of %v from anyone, "+
			"but others may need CAP_SYS_RESOURCE, or to be at least 500ms: %w", t.Window, plainWindow, err)
	}
	return err
}
