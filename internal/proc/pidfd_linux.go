package proc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An FD is an open pidfd. Its methods are safe for concurrent use.
type FD struct {
	id   ID
	file *os.File
	conn syscall.RawConn
	turn chan struct{} // held by the one waiter that is in the poller
}

// Identify returns the identity of the process that has the PID now. The ID of
// a thread that does not lead its process gives ErrGone.
func Identify(pid int) (ID, error) {
	f, _, err := openPID(pid)
	if err != nil {
		return ID{}, err
	}
	defer f.Close()
	return f.id, nil
}

// OpenChild opens the process that has the PID now. It returns ErrGone unless that is a
// child of parent.
func OpenChild(parent, pid int) (*FD, error) {
	f, s, err := openPID(pid)
	if err == nil && s.Parent != parent {
		f.Close()
		return nil, fmt.Errorf("PID %d was reused: %w", pid, ErrGone)
	}
	return f, err
}

func openPID(pid int) (_ *FD, s Stat, err error) {
	if _, err := BootID(); err != nil {
		return nil, s, err
	}
	fd, err := pidfdOpen(pid)
	if err != nil {
		return nil, s, err
	}
	if s, err = ReadStat(pid); err == nil && errors.Is(unix.PidfdSendSignal(fd, 0, nil, 0), unix.ESRCH) {
		err = fmt.Errorf("process %d: %w", pid, ErrGone)
	}
	if err != nil {
		unix.Close(fd)
		return nil, s, err
	}
	return NewFD(fd, s.ID()), s, nil
}

func pidfdOpen(pid int) (int, error) {
	if pid <= 0 || pid > math.MaxInt32 {
		return -1, fmt.Errorf("open process %d: %w", pid, unix.EINVAL)
	}
	fd, err := unix.PidfdOpen(pid, 0)
	switch {
	case err == nil:
		return fd, nil
	case errors.Is(err, unix.ESRCH), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
		err = ErrGone // the last two: it is a thread
	}
	return -1, fmt.Errorf("open process %d: %w", pid, err)
}

// inode returns the number that pidfs gives the process, or 0 without pidfs.
func inode(fd int) uint64 {
	var fs unix.Statfs_t
	var st unix.Stat_t
	if unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.PID_FS_MAGIC || unix.Fstat(fd, &st) != nil {
		return 0
	}
	return st.Ino
}

// open checks the identity after the pidfd is open, so that the pidfd cannot
// belong to a later holder of the PID. Only its inode can identify a hidden process.
func (id ID) open() (int, Stat, error) {
	fd, err := pidfdOpen(id.PID)
	if err != nil {
		return -1, Stat{}, err
	}
	s, err := id.Stat()
	if s.Hidden = errors.Is(err, ErrHidden); id.Inode != 0 && (err == nil || s.Hidden) {
		if now := inode(fd); now == id.Inode {
			err = nil
		} else if now != 0 {
			err = fmt.Errorf("PID %d was reused: %w", id.PID, ErrGone)
		}
	}
	if err != nil {
		unix.Close(fd)
		return -1, s, err
	}
	return fd, s, nil
}

// Signal sends sig to the process, or returns ErrGone.
func (id ID) Signal(sig syscall.Signal) error {
	fd, _, err := id.open()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return send(fd, id.PID, sig)
}

func send(fd, pid int, sig syscall.Signal) error {
	err := unix.PidfdSendSignal(fd, sig, nil, 0)
	if errors.Is(err, unix.ESRCH) {
		err = ErrGone
	}
	if err != nil {
		return fmt.Errorf("send signal %d to process %d: %w", sig, pid, err)
	}
	return nil
}

// Open opens the process, which may be a zombie, or returns ErrGone.
func Open(id ID) (*FD, error) {
	fd, _, err := id.open()
	if err != nil {
		return nil, err
	}
	return NewFD(fd, id), nil
}

// NewFD takes over a pidfd of the process id.
func NewFD(fd int, id ID) *FD {
	if id.Inode == 0 {
		id.Inode = inode(fd)
	}
	// Neither call can fail on an open descriptor.
	_ = unix.SetNonblock(fd, true)
	file := os.NewFile(uintptr(fd), "pidfd")
	conn, _ := file.SyscallConn()
	return &FD{id: id, file: file, conn: conn, turn: make(chan struct{}, 1)}
}

// ID returns the identity of the process.
func (f *FD) ID() ID { return f.id }

// Close releases the descriptor and ends every Wait.
func (f *FD) Close() error { return f.file.Close() }

func (f *FD) control(do func(fd int) error) (err error) {
	if f.conn.Control(func(fd uintptr) { err = do(int(fd)) }) != nil {
		return os.ErrClosed
	}
	return err
}

// Signal sends sig to the process, or returns ErrGone if it has been reaped.
func (f *FD) Signal(sig syscall.Signal) error {
	return f.control(func(fd int) error { return send(fd, f.id.PID, sig) })
}

// holdsPID reports whether f is open and its process has not been reaped, so that its PID
// has meant no other so far.
func (f *FD) holdsPID() bool {
	err := f.Signal(0)
	return !errors.Is(err, ErrGone) && !errors.Is(err, os.ErrClosed)
}

// Exited reports whether every thread of the process has ended. It is false
// once f is closed.
func (f *FD) Exited() (exited bool) {
	_ = f.conn.Control(func(fd uintptr) { exited = readable(fd) })
	return exited
}

// Running is the opposite of Exited, but is also false once f is closed.
func (f *FD) Running() (running bool) {
	_ = f.conn.Control(func(fd uintptr) { running = !readable(fd) })
	return running
}

func readable(fd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// Wait returns once the process has exited. It holds no thread meanwhile, and
// does not reap.
func (f *FD) Wait(ctx context.Context) error {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		if f.Exited() {
			return nil
		}
		return ctx.Err()
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = f.file.SetReadDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	err := f.conn.Read(readable)
	if !stop() {
		<-interrupted
		_ = f.file.SetReadDeadline(time.Time{})
	}
	switch {
	case err == nil || f.Exited():
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case f.control(func(int) error { return nil }) != nil:
		return os.ErrClosed
	}
	return fmt.Errorf("wait for process %d: %w", f.id.PID, err)
}

// Reap collects a child of the caller that has exited.
func (f *FD) Reap() (status syscall.WaitStatus, err error) {
	err = f.control(func(fd int) error {
		// The pidfd was readable, so this blocks only while a tracer has the
		// first claim on the status.
		if err := unix.SetNonblock(fd, false); err != nil {
			return err
		}
		_, status, err = Waitid(unix.P_PIDFD, fd, unix.WEXITED)
		return err
	})
	return status, err
}

// Waitid is waitid(2) for children that have exited.
func Waitid(idType, id, options int) (pid int, status syscall.WaitStatus, err error) {
	var info unix.Siginfo
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Waitid(idType, id, &info, options, nil)
	}
	if err != nil {
		return 0, 0, os.NewSyscallError("waitid", err)
	}
	child := (*struct {
		_                [3]int32
		_                [0]uintptr // the union is aligned as a pointer
		pid, uid, status int32
	})(unsafe.Pointer(&info))
	const exited, dumped = 1, 3 // CLD_EXITED, CLD_DUMPED
	status = syscall.WaitStatus(child.status)
	switch info.Code {
	case exited:
		status <<= 8
	case dumped:
		status |= 0x80
	}
	return int(child.pid), status, nil
}

// Status returns the status that another process has reaped. It is not known
// before then, and the error is not nil if the kernel (before Linux 6.15) does
// not keep it.
func (f *FD) Status() (status syscall.WaitStatus, known bool, err error) {
	err = f.control(func(fd int) error {
		info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
		if err := unix.IoctlPidfdInfo(fd, &info); err != nil {
			return err
		}
		status, known = syscall.WaitStatus(info.Exit_code), info.Mask&unix.PIDFD_INFO_EXIT != 0
		return nil
	})
	return status, known, err
}
