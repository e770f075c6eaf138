package testenv

import (
	"encoding/binary"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

// CountOpens returns how often any process opened a file while f ran. Each execve of a
// binary opens it.
func CountOpens(t testing.TB, path string, f func()) (opens int) {
	t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	must.NoError(t, err)
	defer unix.Close(fd)
	// The kernel merges an event into one just like it, so the reads are asked for too.
	_, err = unix.InotifyAddWatch(fd, path, unix.IN_OPEN|unix.IN_ACCESS)
	must.NoError(t, err)
	f()
	var event [unix.SizeofInotifyEvent]byte
	for _, err := unix.Read(fd, event[:]); err == nil; _, err = unix.Read(fd, event[:]) {
		if binary.NativeEndian.Uint32(event[4:])&unix.IN_OPEN != 0 {
			opens++
		}
	}
	return opens
}
