package launch

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
)

// protocol changes with any change to the handshake, to an order or to a reply. A
// dedicated helper binary may have been built from another version than its caller.
const protocol = 4

// A header comes before an order or a failure of Length bytes, or is a step of the handshake.
// A negative PID is that of a child which is of no more use, to be killed and reaped.
type header struct {
	Length                  uint32
	PID, Init, Intermediate int32
	Ready, Succeeded        bool
	_                       [2]byte
}

const (
	headerSize = 20
	maxBody    = 64 << 20
)

// An order is what a helper or a supervisor is to do.
type order struct {
	Program   *Program
	Supervise *supervision
}

// A failure is an error on its way to the parent. It is sent as JSON, so that a parent of
// another release can read it.
type failure struct {
	Step, Text string
	Errno      syscall.Errno
	Kinds      uint // bit i says that the error matches kinds[i]
}

var kinds = []error{
	ErrDied, ErrBusy, cgfs.ErrGone, cgfs.ErrInternalProcesses, proc.ErrGone, exec.ErrNotFound, errors.ErrUnsupported,
	fs.ErrInvalid, fs.ErrPermission, fs.ErrNotExist, unix.E2BIG, cgfs.ErrUnavailable,
}

func newFailure(err error) (f failure) {
	step := &StepError{StepHelper, err}
	errors.As(err, &step)
	errors.As(err, &f.Errno)
	f.Step, f.Text = step.Step, step.Err.Error()
	for i, kind := range kinds {
		if errors.Is(err, kind) {
			f.Kinds |= 1 << i
		}
	}
	return f
}

// parseFailure returns the error that a helper has sent.
func parseFailure(body []byte) error {
	var f failure
	if err := json.Unmarshal(body, &f); err != nil {
		return err
	}
	err := errors.New(f.Text)
	if f.Errno != 0 {
		err = errs.Mark(err, f.Errno)
	}
	for i, kind := range kinds {
		if f.Kinds&(1<<i) != 0 {
			err = errs.Mark(err, kind)
		}
	}
	return &StepError{f.Step, err}
}

// A conn is one end of the socket.
type conn struct{ *os.File }

// reply tells the parent how the start went. If that fails, there is nobody else to tell.
func (c conn) reply(err error) {
	var body []byte
	if err != nil {
		body, _ = json.Marshal(newFailure(err)) // strings and numbers cannot fail
	}
	_ = c.send(header{Succeeded: err == nil}, body)
}

func (c conn) send(h header, body []byte) error {
	h.Length = uint32(len(body))
	frame, _ := binary.Append(nil, binary.NativeEndian, h) // its size is fixed
	return c.write(append(frame, body...))
}

// write raises no SIGPIPE, which the caller might be passing on to a task.
func (c conn) write(data []byte) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	if pollErr := raw.Write(func(fd uintptr) bool {
		for len(data) > 0 {
			var n int
			if n, err = syscall.SendmsgN(int(fd), data, nil, nil, unix.MSG_NOSIGNAL); err == nil {
				data = data[n:]
			} else if !errors.Is(err, unix.EINTR) {
				break
			}
		}
		return !errors.Is(err, unix.EAGAIN)
	}); pollErr != nil {
		return pollErr
	}
	return os.NewSyscallError("sendmsg", err)
}

// closeWrite lets the other end read no more.
func (c conn) closeWrite() {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) }) // fails if it is closed
	}
}

// receive reads a header, and its body if it has one, and no further.
func (c conn) receive() (h header, body []byte, err error) {
	if err := binary.Read(c, binary.NativeEndian, &h); err != nil {
		return h, nil, err
	}
	if h.Length > maxBody {
		return h, nil, fmt.Errorf("a message of %d bytes is too long", h.Length)
	}
	body = make([]byte, h.Length)
	_, err = io.ReadFull(c, body)
	return h, body, err
}
