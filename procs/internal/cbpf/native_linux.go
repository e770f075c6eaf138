package cbpf

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
)

// native is the architecture that seccomp sees in this binary's calls, or 0.
var native = map[string]uint32{
	"amd64": unix.AUDIT_ARCH_X86_64,
	"386":   unix.AUDIT_ARCH_I386,
	"arm64": unix.AUDIT_ARCH_AARCH64,
	"arm":   unix.AUDIT_ARCH_ARM,
}[runtime.GOARCH]

// AllowsNative is [Program.Allows] for calls that this binary makes.
func (p Program) AllowsNative(numbers ...uint32) bool {
	for _, number := range numbers {
		if !p.Allows(native, number) {
			return false
		}
	}
	return true
}

// CheckStart refuses a filter under which no program could be started, or a failed
// start could not end.
func (p Program) CheckStart() error {
	const needed = "the filter must allow %s on %s with any arguments, since %s"
	switch {
	case native == 0:
		return fmt.Errorf("system call filters on %s: %w", runtime.GOARCH, errors.ErrUnsupported)
	case !p.AllowsNative(unix.SYS_EXECVE):
		return errs.Invalidf(needed, "execve", runtime.GOARCH, "that starts the program")
	case !p.AllowsNative(unix.SYS_EXIT_GROUP):
		return errs.Invalidf(needed, "exit_group", runtime.GOARCH, "that ends a process")
	}
	return nil
}
