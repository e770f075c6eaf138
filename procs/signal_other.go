//go:build !linux

package procs

import (
	"errors"
	"syscall"
)

func lookupSignal(string) (syscall.Signal, error) { return 0, errors.ErrUnsupported }
