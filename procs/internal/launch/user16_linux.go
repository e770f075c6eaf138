//go:build 386 || arm

package launch

import "golang.org/x/sys/unix"

// Here the calls with the plain names take 16-bit IDs.
const (
	sysSetgroups = unix.SYS_SETGROUPS32
	sysSetresgid = unix.SYS_SETRESGID32
	sysSetresuid = unix.SYS_SETRESUID32
)
