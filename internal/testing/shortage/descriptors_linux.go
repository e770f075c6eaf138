package shortage

import (
	"os"
	"sync"
	"testing"
	"unsafe"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

// LimitDescriptors leaves the process that many free descriptors until lift is
// called or the test ends. Lift may be called from any goroutine.
func LimitDescriptors(t testing.TB, free int) (lift func()) {
	t.Helper()
	// This also starts the runtime's poller, which would crash if it could not.
	open, err := os.ReadDir("/proc/self/fd")
	must.NoError(t, err)

	// The rest are used up, not forbidden, so that a child has some after its exec.
	const forChildren = 128
	var old unix.Rlimit
	must.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	must.NoError(t, setFileLimit(unix.Rlimit{Cur: min(old.Cur, uint64(len(open)+free+forChildren)), Max: old.Max}))
	var fillers []int
	lift = sync.OnceFunc(func() {
		_ = setFileLimit(old) // within the hard limit, so it cannot fail
		for _, fd := range fillers {
			unix.Close(fd)
		}
	})
	t.Cleanup(lift)
	for {
		fd, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			must.ErrorIs(t, err, unix.EMFILE)
			break
		}
		fillers = append(fillers, fd)
	}
	must.GreaterEq(t, free, len(fillers))
	for _, fd := range fillers[:free] {
		unix.Close(fd)
	}
	fillers = fillers[free:]
	return lift
}

// setFileLimit avoids unix.Setrlimit, after which Go no longer gives children the
// limit that the process started with.
func setFileLimit(limit unix.Rlimit) error {
	if _, _, errno := unix.RawSyscall6(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&limit)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
