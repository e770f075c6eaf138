package launch

import (
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// An FD names a descriptor in a [Table], in the caller and in a helper alike. The
// zero FD is none.
type FD int

// A Table owns the descriptors that a start needs.
type Table struct {
	// Floor is the first number that the program does not get. All descriptors are
	// at or above it, so putting one in its place overwrites no other.
	Floor int

	// Lasting are those that the program's parent keeps open until it has ended.
	Lasting []FD

	// Numbers has the descriptors by FD, less one. A helper inherits them in this order.
	Numbers []int
}

func (t *Table) floor() int { return max(t.Floor, 3) }

// number returns the descriptor that f names.
func (t *Table) number(f FD) int { return t.Numbers[f-1] }

// Take takes over fd, and closes it if that fails.
func (t *Table) Take(fd int) (FD, error) {
	if fd < t.floor() {
		defer unix.Close(fd)
		return t.Dup(fd)
	}
	t.Numbers = append(t.Numbers, fd)
	return FD(len(t.Numbers)), nil
}

// Dup adds a copy of fd.
func (t *Table) Dup(fd int) (FD, error) {
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, t.floor())
	if err == unix.EINVAL {
		err = unix.EMFILE // the floor is above the limit
	}
	if err != nil {
		return 0, os.NewSyscallError("dup", err)
	}
	return t.Take(fd)
}

// Open adds a file by its path.
func (t *Table) Open(path string, flags int) (FD, error) {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC|unix.O_NOCTTY, 0)
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return t.Take(fd)
}

// Copy adds a copy of a caller's file. It also makes the file block, as os/exec does
// and programs expect.
func (t *Table) Copy(f *os.File) (fd FD, err error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return 0, err
	}
	f.Fd()
	if raw.Control(func(from uintptr) { fd, err = t.Dup(int(from)) }) != nil {
		return 0, fmt.Errorf("%s: %w", f.Name(), fs.ErrClosed)
	}
	return fd, err
}

// release hands over the lasting descriptors, which Close then leaves open.
func (t *Table) release() (fds []int) {
	for _, f := range t.Lasting {
		fds = append(fds, t.number(f))
		t.Numbers[f-1] = -1
	}
	return fds
}

// Close closes the descriptors. It may be called again.
func (t *Table) Close() {
	closeAll(t.Numbers)
	t.Numbers, t.Lasting = nil, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
}

// inheritedFrom is the number that a helper finds the table's first descriptor at.
func (t *Table) inheritedFrom() int { return max(t.floor(), socketFD+1) }

// inherited is the number that a helper finds f at.
func (t *Table) inherited(f FD) int { return t.inheritedFrom() + int(f) - 1 }

// inherit points a table that was sent to a helper at the helper's descriptors.
func (t *Table) inherit() {
	for i := range t.Numbers {
		t.Numbers[i] = t.inherited(FD(i + 1))
	}
}
