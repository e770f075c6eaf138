package seccomp

import (
	"fmt"
	"runtime"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/cbpf"
	"github.com/corral/corral/procs/sandbox"
)

// Default returns Docker's default profile, for a task that has caps. It allows what
// ordinary programs need. The rest, such as new namespaces, mounts, keyrings and
// io_uring, fails with EPERM, unless the profile opens it for a kept capability.
func Default(caps *sandbox.Capabilities) (*sandbox.Filter, error) {
	profile, err := defaultProfile()
	if err != nil {
		return nil, fmt.Errorf("seccomp: default profile: %w", err)
	}
	return Parse(profile, caps)
}

// Parse compiles a profile in the JSON that Docker's --security-opt seccomp= takes, of
// at most 1 MiB, for a task that has caps. The seccomp section of an OCI runtime
// configuration is such a profile too.
//
// The error matches [io/fs.ErrInvalid] for a malformed profile, one with an unknown
// field, and one that does not allow execve and exit_group. It matches
// [errors.ErrUnsupported] for a profile that cannot be enforced exactly:
//
//   - SCMP_ACT_NOTIFY, or a listener;
//   - two rules with different actions that can match the same call, or one rule that
//     compares an argument twice, since runtimes do not read these as they are written;
//   - a constant of more than 32 bits, in a rule for a 32-bit entry point;
//   - where the default action lets calls run, a rule against a call with an unknown
//     name, or against arguments that socketcall or ipc would hide;
//   - more than the kernel's 4,096 instructions.
//
// Other unknown names are passed over, since profiles list the calls of every
// architecture. Where the default action is SCMP_ACT_ERRNO, calls that are newer than
// both Linux 5.0 and all that the profile names fail with ENOSYS, much as under Docker,
// so that a C library falls back to older ones.
func Parse(profile []byte, caps *sandbox.Capabilities) (*sandbox.Filter, error) {
	spec, builtFor, err := resolve(profile, caps)
	if err != nil {
		return nil, fmt.Errorf("seccomp: profile: %w", err)
	}
	filter, err := build(spec, builtFor)
	if err != nil {
		return nil, fmt.Errorf("seccomp: profile: %w", err)
	}
	return filter, nil
}

// Deny returns a filter under which the named system calls fail with EPERM, and all
// others run. A name covers the call's 32-bit forms: "chown" denies chown32 too, and
// "umount" and "umount2" each other. It does not cover other calls with the same
// purpose, such as fchownat.
//
// The error matches [io/fs.ErrInvalid] for execve, exit_group, and a name that is no
// system call on x86 or ARM.
func Deny(names ...string) (*sandbox.Filter, error) {
	spec, err := denyProfile(names)
	if err != nil {
		return nil, fmt.Errorf("seccomp: deny: %w", err)
	}
	filter, err := build(spec, nil)
	if err != nil {
		return nil, fmt.Errorf("seccomp: deny: %w", err)
	}
	return filter, nil
}

func denyProfile(names []string) (*specs.LinuxSeccomp, error) {
	rule := specs.LinuxSyscall{Action: specs.ActErrno}
	for _, name := range names {
		if !known(name) {
			return nil, errs.Invalidf("unknown system call %.40q", name)
		}
		rule.Names = append(rule.Names, forms(name)...)
	}
	return &specs.LinuxSeccomp{
		DefaultAction: specs.ActAllow,
		Architectures: []specs.Arch{specs.ArchX86_64, specs.ArchX86, specs.ArchX32, specs.ArchAARCH64, specs.ArchARM},
		Syscalls:      []specs.LinuxSyscall{rule},
	}, nil
}

// build compiles a profile for this host.
func build(spec *specs.LinuxSeccomp, builtFor map[string]bool) (*sandbox.Filter, error) {
	flags, err := parseFlags(spec)
	if err != nil {
		return nil, err
	}
	program, err := compile(spec, runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	if err := program.CheckStart(); err != nil {
		return nil, err
	}
	return (*sandbox.Filter)(cbpf.NewFilter(program, flags, builtFor)), nil
}
