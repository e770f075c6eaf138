package nsys

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/osthread"
	"github.com/corral/corral/internal/sysfilter"
)

// Prepare makes the directory a shared mount, under the lock that iproute2
// takes for the same step: two racing binds would multiply the mounts.
func (s *session) Prepare() error {
	if err := checkCall(unix.SYS_MOUNT); err != nil {
		return pathError("share mount", s.dir, err)
	}
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return err
	}
	fd, err := unix.Open(s.dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return pathError("open", s.dir, err)
	}
	if err := tryLock(fd, s.dir); err != nil {
		closeFD(fd)
		return err
	}
	defer unlock(fd)
	share := func() error { return unix.Mount("", s.dir, "", unix.MS_SHARED|unix.MS_REC, "") }
	err = share()
	if errors.Is(err, unix.EINVAL) { // not a mount point yet
		if err = unix.Mount(s.dir, s.dir, "", unix.MS_BIND|unix.MS_REC, ""); err == nil {
			err = share()
		}
	}
	return pathError("share mount", s.dir, err)
}

func (s *session) Look(name string) (Entry, error) {
	path := filepath.Join(s.dir, name)
	// Everything is read from this one descriptor, whatever the name does meanwhile.
	at, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return Entry{Kind: Absent}, nil
	} else if err != nil {
		return Entry{}, pathError("open", path, err)
	}
	defer closeFD(at)
	var st unix.Stat_t
	var fs unix.Statfs_t
	if err := errs.Join(unix.Fstat(at, &st), unix.Fstatfs(at, &fs)); err != nil {
		return Entry{}, pathError("stat", path, err)
	}
	entry := Entry{Kind: Other, Age: max(0, time.Since(time.Unix(st.Mtim.Unix())))}
	switch {
	case fs.Type == unix.NSFS_MAGIC:
		fd, err := openNS(fdPath(at))
		if errors.Is(err, ErrNotNamespace) {
			break
		} else if err != nil {
			return Entry{}, pathError("open", path, err)
		}
		entry.Kind, entry.NS = Bound, &namespace{&Handle{fd: fd, stat: st}, s}
	case st.Mode&unix.S_IFMT == unix.S_IFREG && st.Size == 0:
		entry.Kind = Placeholder
	}
	return entry, nil
}

func (s *session) Bind(name string, ns Namespace) error {
	path := filepath.Join(s.dir, name)
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0)
	if err != nil {
		return pathError("create", path, err)
	}
	defer closeFD(fd)
	err = pathError("mount", path, unix.Mount(fdPath(ns.(*namespace).FD()), fdPath(fd), "", unix.MS_BIND, ""))
	if err != nil {
		return errs.Join(err, s.Unbind(name, nil))
	}
	return nil
}

func (s *session) Unbind(name string, ns Namespace) error {
	path := filepath.Join(s.dir, name)
	if ns, ok := ns.(*namespace); ok {
		// The same namespace can be mounted there more than once.
		var st unix.Stat_t
		for unix.Lstat(path, &st) == nil && ns.is(&st) {
			err := checkCall(unix.SYS_UMOUNT2)
			if err == nil {
				err = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
			}
			if err != nil && unix.Lstat(path, &st) == nil && ns.is(&st) {
				return pathError("unmount", path, err)
			}
		}
	}
	if ok, err := s.isPlaceholder(name); !ok {
		return err
	}
	err := unix.Unlink(path)
	if errors.Is(err, unix.EBUSY) {
		if ok, err := s.isPlaceholder(name); !ok {
			return err
		}
		err = s.unlinkCovered(name)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return pathError("remove", path, err)
}

func (s *session) isPlaceholder(name string) (bool, error) {
	entry, err := s.Look(name)
	if entry.NS != nil {
		entry.NS.Close()
	}
	return entry.Kind == Placeholder, err
}

// unlinkCovered removes a name that was mounted before the directory was bound
// onto itself. Its first mount is out of reach beneath that bind, and makes
// unlink fail. From a mount namespace that has neither, unlink works, and the
// kernel then detaches the mount everywhere else.
func (s *session) unlinkCovered(name string) error {
	dir, err := unix.Open(s.dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(dir)
	osthread.Run(func() {
		if err = unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return
		}
		// Without this, the unmounts would propagate to the real directory.
		if err = unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
			return
		}
		detachAll(s.dir, 0)
		detachAll(filepath.Join(s.dir, name), unix.UMOUNT_NOFOLLOW)
		err = unix.Unlinkat(dir, name, 0)
	})
	return err
}

func detachAll(path string, flags int) {
	for {
		if unix.Unmount(path, unix.MNT_DETACH|flags) != nil {
			return
		}
	}
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// checkCall returns EPERM for a system call that the caller's seccomp filter kills for.
func checkCall(number uintptr) error {
	safe, err := sysfilter.Survives(number)
	if !safe && err == nil {
		return unix.EPERM
	}
	return err
}
