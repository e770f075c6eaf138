package cgroupslib

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// onlineStamp returns a number that is higher the later a CPU came online, or 0 if that is
// not known. The kernel makes a CPU's topology directory anew each time, and sysfs numbers
// its inodes in order.
func onlineStamp(cpu int) uint64 {
	var st unix.Stat_t
	if unix.Stat("/sys/devices/system/cpu/cpu"+strconv.Itoa(cpu)+"/topology", &st) != nil {
		return 0
	}
	return st.Ino
}

// markedDelegated reports whether systemd has marked a unit's cgroup on a hybrid host as delegated.
func markedDelegated(unit string) bool {
	_, err := unix.Getxattr("/sys/fs/cgroup/unified"+unit, "user.delegate", nil)
	return err == nil
}
