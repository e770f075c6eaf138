//go:build !linux

package nsys

import (
	"errors"
	"fmt"
	"os"
)

var errNoNamespaces = fmt.Errorf("network namespaces need Linux: %w", errors.ErrUnsupported)

// Begin needs Linux.
func Begin(_, _ string) (Session, error) { return nil, errNoNamespaces }

// Open needs Linux.
func Open(string) (*os.File, error) { return nil, errNoNamespaces }

// Do needs Linux.
func Do(string, func()) error { return errNoNamespaces }

// Procs needs Linux.
func Procs(string) ([]int, error) { return nil, errNoNamespaces }
