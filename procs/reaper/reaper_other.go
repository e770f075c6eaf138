//go:build !linux

package reaper

import "errors"

func start() (stop func() error, err error) { return nil, errors.ErrUnsupported }
