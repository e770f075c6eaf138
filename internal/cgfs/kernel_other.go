//go:build !linux

package cgfs

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/corral/corral/internal/errs"
)

var errNotLinux = errs.Mark(fmt.Errorf("cgroups on %s: %w", runtime.GOOS, errors.ErrUnsupported), ErrUnavailable)

// Detect fails: only Linux has cgroups.
func Detect(string, Controller) (*Host, error) { return nil, errNotLinux }

// BlockDevice fails: only Linux has cgroups.
func BlockDevice(string) (major, minor uint32, err error) { return 0, 0, errNotLinux }

// No stored reference is from this boot.
func bootID() (string, error) { return "", nil }

func attachKernel(*Hierarchy) error { return errNotLinux }

func descriptorsFree(*Handle) bool { return true }
