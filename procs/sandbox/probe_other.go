//go:build !linux

package sandbox

import (
	"errors"
	"fmt"
	"runtime"
)

func probe() (Support, error) {
	return Support{}, fmt.Errorf("sandbox: on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}
