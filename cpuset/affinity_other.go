//go:build !linux

package cpuset

import "errors"

func threadAffinity(int) (Set, error)  { return Set{}, errors.ErrUnsupported }
func setThreadAffinity(int, Set) error { return errors.ErrUnsupported }
func threads(int) ([]int, error)       { return nil, errors.ErrUnsupported }
