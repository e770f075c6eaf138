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
const protocol = 2

// A header comes before a JSON body of Length bytes, or is a step of the handshake. A
// negative PID is that of a child which is of no more use, to be killed and reaped.
type header struct {
	Length               uint32
	PID, Init, GoBetween int32
	Ready                bool
	_                    [3]byte
}

const (
	headerSize = 20
	maxBody    = 64 << 20
)

type order struct {
	Protocol  int
	Program   *Program
	Supervise *supervision
}

// A reply without a Step is a success.
type reply struct {
	Step, Text string
	Errno      syscall.Errno
	Kinds      uint // bit i says that the error matches kinds[i]
}

var kinds = []error{
	ErrDied, ErrBusy, cgfs.ErrGone, cgfs.ErrInternalProcesses, proc.ErrGone, exec.ErrNotFound, errors.ErrUnsupported,
	fs.ErrInvalid, fs.ErrPermission, fs.ErrNotExist, unix.E2BIG,
}

func newReply(err error) (r reply) {
	if err == nil {
		return r
	}
	step := &StepError{StepHelper, err}
	errors.As(err, &step)
	errors.As(err, &r.Errno)
	r.Step, r.Text = step.Step, step.Err.Error()
	for i, kind := range kinds {
		if errors.Is(err, kind) {
			r.Kinds |= 1 << i
		}
	}
	return r
}

func (r reply) err() error {
	if r.Step == "" {
		return nil
	}
	err := errors.New(r.Text)
	if r.Errno != 0 {
		err = errs.Mark(err, r.Errno)
	}
	for i, kind := range kinds {
		if r.Kinds&(1<<i) != 0 {
			err = errs.Mark(err, kind)
		}
	}
	return &StepError{r.Step, err}
}

// A conn is one end of the socket.
type conn struct{ *os.File }

func (c conn) send(h header, body any) (err error) {
	var data []byte
	if body != nil {
		if data, err = json.Marshal(body); err != nil {
			return err
		}
	}
	h.Length = uint32(len(data))
	frame, _ := binary.Append(nil, binary.NativeEndian, h) // its size is fixed
	return c.write(append(frame, data...))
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
func (c conn) receive(body any) (h header, err error) {
	if err := binary.Read(c, binary.NativeEndian, &h); err != nil || h.Length == 0 {
		return h, err
	}
	if h.Length > maxBody {
		return h, fmt.Errorf("a message of %d bytes is too long", h.Length)
	}
	data := make([]byte, h.Length)
	if _, err := io.ReadFull(c, data); err != nil {
		return h, err
	}
	return h, json.Unmarshal(data, body)
}
