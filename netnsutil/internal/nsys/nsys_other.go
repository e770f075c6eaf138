//go:build !linux

package nsys

import (
	"errors"
	"fmt"
	"math"
	"os"
)

// ErrNeedsLinux is the result of whatever needs the kernel.
var ErrNeedsLinux = fmt.Errorf("network namespaces need Linux: %w", errors.ErrUnsupported)

// Begin needs Linux.
func Begin(_, _ string) (Session, error) { return nil, ErrNeedsLinux }

// Open needs Linux.
func Open(string) (*os.File, error) { return nil, ErrNeedsLinux }

// Do needs Linux.
func Do(string, func()) error { return ErrNeedsLinux }

// Procs needs Linux.
func Procs(string) ([]int, error) { return nil, ErrNeedsLinux }

func affordableWorkers() int { return math.MaxInt }
