package launch

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// causes says what the errnos of a call mean, where their own text would mislead.
type causes map[unix.Errno]string

func (c causes) explain(errno unix.Errno) error { return because(errno, c[errno]) }

// because adds a cause, unless that is empty, to an error.
func because(err error, cause string) error {
	if cause == "" {
		return err
	}
	return fmt.Errorf("%w (%s)", err, cause)
}
