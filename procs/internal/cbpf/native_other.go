//go:build !linux

package cbpf

import (
	"errors"
	"fmt"
	"runtime"
)

// CheckStart refuses every filter, since only Linux has seccomp.
func (p Program) CheckStart() error {
	return fmt.Errorf("system call filters on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}
