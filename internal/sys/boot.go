package sys

import (
	"errors"
	"io/fs"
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
	if errors.Is(err, fs.ErrNotExist) {
		return "", whyNoBootID()
	} else if err != nil {
		return "", err
	}
	id := strings.TrimSpace(string(data))
	bootID.Store(&id)
	return id, nil
}

// whyNoBootID explains a missing boot_id. Nothing else can stand in for it: a record
// with another name for this boot would make a running task look long dead. The
// error does not match fs.ErrNotExist, which callers take to mean "already gone".
func whyNoBootID() error {
	if _, err := os.Lstat("/proc/self"); err != nil {
		return errors.New("read the boot ID: /proc is not mounted")
	}
	return errors.New("read the boot ID: /proc/sys/kernel/random/boot_id is hidden, as by systemd's ProcSubset=pid or the mount option subset=pid")
}
