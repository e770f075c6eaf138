package cgfs

import (
	"os"

	"golang.org/x/sys/unix"
)

func (d *kernelDir) OnCount(file, key string, wake func()) (stop func(), err error) {
	fd, err := openat(d.dirfd, file, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), file)
	conn, _ := f.SyscallConn() // fails only for a nil file
	go func() {
		var buf [256]byte
		var last uint64
		// The runtime's poller calls this at each change of the file, until it is closed.
		_ = conn.Read(func(fd uintptr) bool {
			size, _ := unix.Pread(int(fd), buf[:], 0)
			if count, ok := ParseUint(Value(buf[:max(size, 0)], key)); ok && count != last {
				last = count
				wake()
			}
			return false
		})
	}()
	return func() { f.Close() }, nil
}
