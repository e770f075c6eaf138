package cgfs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/sys"
)

// kernelDir uses raw descriptors throughout. An os.File would register each one
// with the poller and make it non-blocking, which tells recent kernels to
// enforce a memory limit later rather than now.
type kernelDir struct {
	dirfd  int
	path   string
	info   Info
	locked bool
}

// uninterrupted repeats a system call that a signal cut short.
func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

func openat(dirfd int, name string, flags int) (int, error) {
	flags |= unix.O_CLOEXEC | unix.O_LARGEFILE
	var short [64]byte // spares a control file's name an allocation
	if len(name) >= len(short) || strings.IndexByte(name, 0) >= 0 {
		return uninterrupted(func() (int, error) { return unix.Openat(dirfd, name, flags, 0) })
	}
	copy(short[:], name)
	for {
		fd, _, errno := syscall.Syscall(unix.SYS_OPENAT, uintptr(dirfd), uintptr(unsafe.Pointer(&short)), uintptr(flags))
		if errno == 0 {
			return int(fd), nil
		} else if errno != unix.EINTR {
			return -1, errno
		}
	}
}

func openDir(at int, name, path string) (Dir, error) {
	fd, err := openat(at, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		unix.Close(fd)
		return nil, err
	}
	id := ID{Dev: uint64(st.Dev), Ino: st.Ino} //nolint:unconvert // narrower on some architectures
	return &kernelDir{dirfd: fd, path: path, info: Info{ID: id, Changed: time.Unix(st.Ctim.Unix())}}, nil
}

func (d *kernelDir) fd() int    { return d.dirfd }
func (d *kernelDir) Info() Info { return d.info }

func (d *kernelDir) Alive() bool {
	// Listing, even into no room, takes the directory's own lock, which a removal
	// holds from start to end.
	_, _ = unix.Getdents(d.dirfd, nil)
	return !vanished(d.Access("cgroup.procs", false))
}

func (d *kernelDir) OpenDir(name string) (Dir, error) { return openDir(d.dirfd, name, d.path+"/"+name) }
func (d *kernelDir) Mkdir(name string) error          { return unix.Mkdirat(d.dirfd, name, 0o755) }
func (d *kernelDir) Rmdir(name string) error          { return unix.Unlinkat(d.dirfd, name, unix.AT_REMOVEDIR) }

func (d *kernelDir) Children() ([]string, error) {
	// A directory has two links, and one more for each child.
	var st unix.Stat_t
	if err := unix.Fstat(d.dirfd, &st); err != nil || st.Nlink == 2 {
		return nil, err
	}
	if _, err := unix.Seek(d.dirfd, 0, unix.SEEK_SET); err != nil {
		return nil, err
	}
	var names []string
	buf := make([]byte, 8192)
	for {
		n, err := uninterrupted(func() (int, error) { return unix.Getdents(d.dirfd, buf) })
		if err != nil || n == 0 {
			return names, err
		}
		for rest := buf[:n]; len(rest) > 0; {
			var e unix.Dirent
			size := binary.NativeEndian.Uint16(rest[unsafe.Offsetof(e.Reclen):])
			name, _ := Cut(rest[unsafe.Offsetof(e.Name):size], 0)
			if rest[unsafe.Offsetof(e.Type)] == unix.DT_DIR && !bytes.Equal(name, []byte(".")) && !bytes.Equal(name, []byte("..")) {
				names = append(names, string(name))
			}
			rest = rest[size:]
		}
	}
}

func (d *kernelDir) Open(name string) (File, error) {
	fd, err := openat(d.dirfd, name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return kernelFile(fd), nil
}

func (d *kernelDir) Write(name, value string) error {
	fd, err := openat(d.dirfd, name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = uninterrupted(func() (int, error) { return unix.Write(fd, []byte(value)) })
	return err
}

func (d *kernelDir) openForWriting(name string) (*os.File, error) {
	fd, err := openat(d.dirfd, name, unix.O_WRONLY)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), d.path+"/"+name), nil
}

func (d *kernelDir) Access(name string, write bool) error {
	if !write {
		var st unix.Stat_t
		return unix.Fstatat(d.dirfd, name, &st, 0)
	}
	return unix.Faccessat(d.dirfd, name, unix.W_OK, unix.AT_EACCESS)
}

const maxAttr = 4096

func withAttr(name string, call func(name string) error) error {
	err := call(userAttr + name)
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = call(trustedAttr + name)
	}
	if errors.Is(err, unix.ENODATA) {
		return nil
	}
	return err
}

func (d *kernelDir) Attr(name string) (value string, err error) {
	err = withAttr(name, func(name string) error {
		var buf [maxAttr]byte
		n, err := unix.Fgetxattr(d.dirfd, name, buf[:])
		if err == nil {
			value = string(buf[:n])
		}
		return err
	})
	return value, err
}

func (d *kernelDir) SetAttr(name, value string) error {
	if len(value) > maxAttr {
		return unix.E2BIG
	}
	return withAttr(name, func(name string) error {
		if value == "" {
			return unix.Fremovexattr(d.dirfd, name)
		}
		return unix.Fsetxattr(d.dirfd, name, []byte(value), 0)
	})
}

func (d *kernelDir) TryLock() (_ bool, err error) {
	d.locked, err = sys.TryLock(d.dirfd)
	return d.locked, err
}

func (d *kernelDir) Close() {
	if d.dirfd < 0 {
		return
	}
	if d.locked {
		sys.Unlock(d.dirfd)
	}
	unix.Close(d.dirfd)
	d.dirfd = -1
}

type kernelFile int

// shortRead is a length below which a read that had more room has reached the
// end: the kernel stops early only when the next line would overflow its page.
const shortRead = 2048

func (f kernelFile) ReadAll(buf []byte) ([]byte, error) {
	buf = buf[:0]
	for {
		if len(buf) == cap(buf) {
			buf = slices.Grow(buf, max(len(buf), 512))
		}
		room := buf[len(buf):cap(buf)]
		n, err := uninterrupted(func() (int, error) { return unix.Pread(int(f), room, int64(len(buf))) })
		if err != nil {
			return buf[:0], err
		}
		resumed := len(buf) > 0
		buf = buf[:len(buf)+n]
		if n == 0 || !resumed && n < min(len(room), shortRead) {
			return buf, nil
		}
	}
}

func (f kernelFile) Close() { unix.Close(int(f)) }
