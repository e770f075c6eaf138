//go:build !linux

package main

import (
	"errors"
	"os"

	"github.com/corral/corral/backoff"
)

func tryLock(*os.File) error { return backoff.Permanent(errors.ErrUnsupported) }

func checkPrivate(string) error { return errors.ErrUnsupported }
