package helper

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/taskstate"
)

var resources = map[string]int{
	"as": unix.RLIMIT_AS, "core": unix.RLIMIT_CORE, "cpu": unix.RLIMIT_CPU, "data": unix.RLIMIT_DATA,
	"fsize": unix.RLIMIT_FSIZE, "locks": unix.RLIMIT_LOCKS, "memlock": unix.RLIMIT_MEMLOCK,
	"msgqueue": unix.RLIMIT_MSGQUEUE, "nice": unix.RLIMIT_NICE, "nofile": unix.RLIMIT_NOFILE,
	"nproc": unix.RLIMIT_NPROC, "rss": unix.RLIMIT_RSS, "rtprio": unix.RLIMIT_RTPRIO,
	"rttime": unix.RLIMIT_RTTIME, "sigpending": unix.RLIMIT_SIGPENDING, "stack": unix.RLIMIT_STACK,
}

// IsResource reports whether name, such as "nofile", can be limited.
func IsResource(name string) bool {
	_, ok := resources[name]
	return ok
}

// raiseLimits does the half of setting limits that needs privilege. Lowering
// them waits for the finale, as the helper itself might not fit.
func raiseLimits(limits []taskstate.Rlimit) error {
	// Go raised the soft limit on open files, and only an attempt at
	// syscall.Exec puts the old one back.
	_ = syscall.Exec("", nil, nil)

	for _, l := range limits {
		var now unix.Rlimit
		err := unix.Prlimit(0, resources[l.Resource], nil, &now)
		if err == nil {
			err = unix.Prlimit(0, resources[l.Resource], &unix.Rlimit{Cur: max(now.Cur, l.Soft), Max: max(now.Max, l.Hard)}, nil)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", l.Resource, err)
		}
	}
	return nil
}
