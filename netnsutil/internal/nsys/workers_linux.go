package nsys

import (
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// affordableWorkers keeps a pass to half of the caller's descriptors, at 8 for each
// worker, and to half of the threads that it may still start. A worker can block a
// thread, and the runtime dies if it cannot start another.
func affordableWorkers() int {
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // fails only for an unknown resource
	return min(int(min(files.Cur, math.MaxInt32))/8, spareThreads()) / 2
}

// spareThreads returns how many more threads the caller's pids cgroups allow. It is a
// precaution, not a limit to rely on: it looks only at the usual mount points, and
// takes what it cannot read for no limit.
func spareThreads() int {
	spare := math.MaxInt
	membership, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(membership)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 || fields[1] != "pids" && fields[1] != "" { // "" is cgroup v2
			continue
		}
		mount := path.Join("/sys/fs/cgroup", fields[1])
		for dir := path.Join(mount, fields[2]); strings.HasPrefix(dir, mount); dir = path.Dir(dir) {
			if limit, ok := readInt(dir + "/pids.max"); ok {
				current, _ := readInt(dir + "/pids.current")
				spare = min(spare, limit-current)
			}
		}
	}
	return spare
}

func readInt(file string) (n int, ok bool) {
	text, _ := os.ReadFile(file) // "" is no number either
	n, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return n, err == nil
}
