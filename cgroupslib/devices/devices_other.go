//go:build !linux

package devices

import (
	"errors"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

func supported() error { return errs.Mark(errors.ErrUnsupported, cgfs.ErrUnavailable) }

func stat(string) (Rule, error)        { return Rule{}, errors.ErrUnsupported }
func allowV2(*cgfs.Handle, list) error { return errors.ErrUnsupported }
