//go:build !linux

package systemd

import (
	"context"
	"errors"

	"github.com/corral/corral/cgroupslib"
)

func supported(*cgroupslib.Host) error { return errors.ErrUnsupported }

func claim(context.Context, *cgroupslib.Host, string, config) (*cgroupslib.Group, error) {
	return nil, errors.ErrUnsupported
}

func release(context.Context, *cgroupslib.Host, string) error { return errors.ErrUnsupported }
