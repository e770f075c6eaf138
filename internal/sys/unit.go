package sys

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Capabilities is a set of Linux capabilities, as a mask.
type Capabilities uint64

// The capabilities that operations of this module need.
const (
	CapSetGID   Capabilities = 1 << 6
	CapSetUID   Capabilities = 1 << 7
	CapNetAdmin Capabilities = 1 << 12
	CapSysAdmin Capabilities = 1 << 21
)

// NameUnitSetting adds to the error of a systemd service the hardening settings
// that can have caused it, since the errno alone misleads whoever runs as root.
// Needs is what the failed operation takes. Other errors are returned as they are.
func NameUnitSetting(err error, needs Capabilities) error {
	if err == nil || os.Getenv("INVOCATION_ID") == "" { // systemd sets it for every service
		return err
	}
	switch {
	case errors.Is(err, syscall.EROFS):
		return fmt.Errorf("%w; see the service's ProtectSystem= and ReadWritePaths=", err)
	case errors.Is(err, syscall.EAFNOSUPPORT) && ownStatus("Seccomp") == "2":
		return fmt.Errorf("%w; see the service's RestrictAddressFamilies=", err)
	case !errors.Is(err, syscall.EPERM):
		return err
	case lacks(needs):
		return fmt.Errorf("%w; the service lacks a capability: see its User=, DynamicUser= and CapabilityBoundingSet=", err)
	case inUserNamespace():
		return fmt.Errorf("%w; the service is in a user namespace: see its PrivateUsers=", err)
	case ownStatus("Seccomp") == "2":
		return fmt.Errorf("%w; the service's system calls are filtered: see its SystemCallFilter= and RestrictNamespaces=", err)
	}
	return err
}

// ownStatus returns a field of /proc/self/status, or "" if it cannot be read.
func ownStatus(key string) string {
	data, _ := os.ReadFile("/proc/self/status")
	return StatusField(data, key)
}

func lacks(needs Capabilities) bool {
	effective, err := strconv.ParseUint(ownStatus("CapEff"), 16, 64)
	return err == nil && needs&^Capabilities(effective) != 0
}

// inUserNamespace relies on only the first namespace having every ID mapped.
func inUserNamespace() bool {
	data, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !strings.Contains(string(data), "4294967295")
}
