//go:build !linux

package devices

import (
	"errors"

	"github.com/corral/corral/internal/cgfs"
)

func supported() error                 { return errors.ErrUnsupported }
func stat(string) (Rule, error)        { return Rule{}, errors.ErrUnsupported }
func allowV2(*cgfs.Handle, list) error { return errors.ErrUnsupported }
