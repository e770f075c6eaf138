package sys

import (
	"os"
	"strings"
	"sync/atomic"
)

var bootID atomic.Pointer[string]

// BootID returns the kernel's random name for this boot. It remembers only
// success, since a failure may be a passing lack of descriptors.
func BootID() (string, error) {
	if id := bootID.Load(); id != nil {
		return *id, nil
	}
	data, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	id := strings.TrimSpace(string(data))
	bootID.Store(&id)
	return id, nil
}
