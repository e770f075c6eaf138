package sys

import (
	"time"

	"golang.org/x/sys/unix"
)

// nap blocks the thread for d, which may be shorter than the runtime's timers can be.
func nap(d time.Duration) {
	ts := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&ts, nil) // waking early is harmless
}
