package cgfs

import (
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
	mode   uint32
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
	return &kernelDir{dirfd: fd, path: path, info: infoOf(&st), mode: st.Mode}, nil
}

func infoOf(st *unix.Stat_t) Info {
	return Info{ID: ID{Dev: uint64(st.Dev), Ino: st.Ino}, Changed: time.Unix(st.Ctim.Unix())} //nolint:unconvert // narrower on some architectures
}

// hasChildren counts links: a directory has two, and one more for each child.
func hasChildren(st *unix.Stat_t) bool { return st.Nlink != 2 }

func (d *kernelDir) FD() (int, bool) { return d.dirfd, true }
func (d *kernelDir) Info() Info      { return d.info }

func (d *kernelDir) Alive() bool {
	// Listing, even into no room, takes the directory's own lock, which a removal
	// holds from start to end.
	_, _ = unix.Getdents(d.dirfd, nil)
	return !vanished(d.Access("cgroup.procs", false))
}

func (d *kernelDir) OpenDir(name string) (Dir, error) {
	return openDir(d.dirfd, name, childPath(d.path, name))
}

func (d *kernelDir) Mkdir(name string) error { return unix.Mkdirat(d.dirfd, name, 0o755) }
func (d *kernelDir) Rmdir(name string) error { return unix.Unlinkat(d.dirfd, name, unix.AT_REMOVEDIR) }

func (d *kernelDir) Children() ([]string, error) {
	var st unix.Stat_t
	if err := unix.Fstat(d.dirfd, &st); err != nil || !hasChildren(&st) {
		return nil, err
	}
	fd, err := openat(d.dirfd, ".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), ".")
	defer dir.Close()
	entries, err := dir.ReadDir(0)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, errors.Unwrap(err) // the errno in a PathError
}

// restoreAccess gives the owner back the use of the children, and of the files that a
// kill needs. It leaves alone what the caller can use already, or does not own.
func (d *kernelDir) restoreAccess() error {
	grant := func(name string, need uint32) {
		var st unix.Stat_t
		if unix.Fstatat(d.dirfd, name, &st, 0) == nil && uint64(st.Dev) == d.info.ID.Dev && st.Mode>>6&need != need { //nolint:unconvert // narrower on some architectures
			_ = unix.Fchmodat(d.dirfd, name, st.Mode&0o7777|need<<6, 0)
		}
	}
	grant("cgroup.procs", unix.R_OK)
	grant("cgroup.threads", unix.R_OK)
	grant("freezer.self_freezing", unix.R_OK)
	grant("freezer.state", unix.R_OK|unix.W_OK)
	names, err := d.Children()
	for _, name := range names {
		grant(name, unix.R_OK|unix.W_OK|unix.X_OK)
	}
	return err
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
		buf := make([]byte, 256) // a larger one would grow the stack of every caller
		n, err := unix.Fgetxattr(d.dirfd, name, buf)
		for errors.Is(err, unix.ERANGE) && len(buf) < maxAttr {
			buf = make([]byte, min(4*len(buf), maxAttr))
			n, err = unix.Fgetxattr(d.dirfd, name, buf)
		}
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
