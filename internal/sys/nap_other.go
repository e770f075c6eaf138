//go:build !linux

package sys

import "time"

func nap(d time.Duration) { time.Sleep(d) }
