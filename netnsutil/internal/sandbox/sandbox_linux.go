package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/netnsutil/internal/nsys"
)

// marker tells a process that Command started it. It holds the starter's mount
// namespace until Enter has run, and then ready.
const (
	marker = "CORRAL_NETNSTEST_SANDBOX"
	ready  = "ready"
)

// Command prepares to run this binary with args in a sandbox. The process dies
// with the thread that starts it, so lock that thread until it has ended.
func Command(args ...string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	mounts, err := os.Readlink("/proc/self/ns/mnt")
	if err != nil {
		return nil, err
	}
	// The binary's own path may be out of this user's reach.
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Args[0] = self
	cmd.Env = append(os.Environ(), marker+"="+mounts)
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	if nsys.CheckPrivilege() != nil || os.Geteuid() != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	cmd.SysProcAttr = attr
	return cmd, nil
}

// Enter reports whether this process is in a sandbox, and sets up its mounts and
// loopback the first time.
func Enter() (inside bool, err error) { return enter() }

var enter = sync.OnceValues(func() (bool, error) {
	outer := os.Getenv(marker)
	if outer == "" || outer == ready {
		return outer == ready, nil
	}
	// A stray variable must not get the real /run covered.
	own, err := os.Readlink("/proc/self/ns/mnt")
	if err != nil || own == outer || !strings.HasPrefix(outer, "mnt:[") {
		return true, fmt.Errorf("%s is set outside a sandbox", marker)
	}
	if err := unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return true, fmt.Errorf("make mounts private: %w", err)
	}
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return true, fmt.Errorf("mount /run: %w", err)
	}
	// It may have been beneath /run.
	if err := os.MkdirAll(os.TempDir(), 0o700); err != nil {
		return true, err
	}
	if err := nsys.LoopbackUp(); err != nil {
		return true, err
	}
	return true, os.Setenv(marker, ready)
})
