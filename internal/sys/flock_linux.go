package sys

import (
	"errors"

	"golang.org/x/sys/unix"
)

// TryLock takes an exclusive flock on fd, unless another holds it. To wait for the
// lock, pass it to [Poll]: a blocking flock would ignore the context.
func TryLock(fd int) (bool, error) {
	err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EINTR) {
		return false, nil
	}
	return err == nil, err
}

// Unlock releases the flock on fd. Closing fd is not enough while a child that has
// yet to exec holds a copy of it.
func Unlock(fd int) {
	_ = unix.Flock(fd, unix.LOCK_UN) // fails only if fd is not open
}
