package cpuset

import (
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func threadAffinity(tid int) (Set, error) {
	mask := unix.NewCPUSet(MaxID + 1)
	if err := unix.SchedGetaffinityDynamic(tid, mask); err != nil {
		return Set{}, os.NewSyscallError("sched_getaffinity", err)
	}
	var b bitmap
	for i, word := range mask {
		for w := uint64(word); w != 0; w &= w - 1 {
			b = b.add(i*bits.UintSize + bits.TrailingZeros64(w))
		}
	}
	return b.set(), nil
}

func setThreadAffinity(tid int, cpus Set) error {
	mask := unix.NewCPUSet(MaxID + 1)
	for id := range cpus.All() {
		mask.Set(id)
	}
	return os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinityDynamic(tid, mask))
}

func threads(pid int) ([]int, error) {
	entries, err := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/task")
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := threadAffinity(pid); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("/proc hides its threads (see hidepid): %w", fs.ErrPermission)
	}
	var tids []int
	for _, entry := range entries {
		if tid, err := strconv.Atoi(entry.Name()); err == nil {
			tids = append(tids, tid)
		}
	}
	return tids, err
}
