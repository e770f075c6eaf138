//go:build !linux

package seccomp

import (
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/corral/corral/procs/sandbox"
)

var errNotLinux = unsupportedf("only Linux has seccomp")

func defaultProfile() ([]byte, error) { return nil, errNotLinux }

func resolve([]byte, *sandbox.Capabilities) (*specs.LinuxSeccomp, map[string]bool, error) {
	return nil, nil, errNotLinux
}
