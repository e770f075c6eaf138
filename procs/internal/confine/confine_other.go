//go:build !linux

package confine

import "errors"

type pending struct{}

func (*pending) begin(*Config) error { return errors.ErrUnsupported }
func (*pending) finish() error       { return errors.ErrUnsupported }
