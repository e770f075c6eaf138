//go:build !linux

package sandbox

import (
	"errors"
	"fmt"
	"os/exec"
)

// Command needs Linux.
func Command(...string) (*exec.Cmd, error) {
	return nil, fmt.Errorf("network namespaces need Linux: %w", errors.ErrUnsupported)
}

// Enter finds no sandbox.
func Enter() (inside bool, err error) { return false, nil }
