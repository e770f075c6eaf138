//go:build !linux

package procs

import (
	"errors"
	"os"
	"syscall"
)

func lookupSignal(string) (syscall.Signal, error) { return 0, errors.ErrUnsupported }

func forwardable([]os.Signal) ([]os.Signal, error) { return nil, errors.ErrUnsupported }
