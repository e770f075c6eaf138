package sandbox

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sysfilter"
	"github.com/corral/corral/procs/internal/capset"
)

func probe() (Support, error) {
	caps, err := capset.Grantable()
	if err != nil {
		return Support{}, fmt.Errorf("sandbox: probe capabilities: %w", err)
	}
	s := Support{
		NoNewPrivs:   unix.Prctl(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == nil,
		Capabilities: (caps & capset.Named).Names(),
	}
	if safe, err := sysfilter.Survives(unix.SYS_LANDLOCK_CREATE_RULESET); err != nil {
		return Support{}, fmt.Errorf("sandbox: probe Landlock: %w", err)
	} else if !safe {
		return s, nil
	}
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	switch errno {
	case 0:
		s.Landlock, s.Truncate = int(abi), abi >= 3
	case unix.ENOSYS, unix.EOPNOTSUPP, unix.EPERM: // EPERM comes from seccomp filters
	default:
		return Support{}, fmt.Errorf("sandbox: probe Landlock: %w", errno)
	}
	return s, nil
}
