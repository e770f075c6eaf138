package helper

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A frame is the length of its JSON body, an errno, and the body. The errno is
// apart so that it can be filled in where no Go function may be called.
const (
	headerSize  = 8
	errnoOffset = 4
	maxFrame    = 64 << 20
	maxFiles    = 64
)

// A conn is one end of the socket between a helper and its parent.
type conn struct{ *os.File }

func frame(body any, errno syscall.Errno) ([]byte, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	header := make([]byte, headerSize, headerSize+len(data))
	binary.LittleEndian.PutUint32(header, uint32(len(data)))
	binary.LittleEndian.PutUint32(header[errnoOffset:], uint32(errno))
	return append(header, data...), nil
}

// send raises no SIGPIPE, which the caller might be passing on to a task.
func (c conn) send(body any, errno syscall.Errno, fds []int) error {
	data, err := frame(body, errno)
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	if pollErr := raw.Write(func(fd uintptr) bool {
		for len(data) > 0 {
			var n int
			n, err = syscall.SendmsgN(int(fd), data, rights, nil, unix.MSG_NOSIGNAL)
			if err == nil {
				data, rights = data[n:], nil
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

// readBody reads no further than the end of the frame.
func (c conn) readBody(header []byte, into any) error {
	size := binary.LittleEndian.Uint32(header)
	if size > maxFrame {
		return fmt.Errorf("a message of %d bytes is too long", size)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(c, data); err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func (c conn) sendOrder(o *order) error {
	o.Protocol = protocol
	var fds []int
	o.Files.each(func(fd *int) { fds = append(fds, *fd) })
	return c.send(o, 0, fds)
}

// readOrder is for the helper's end, which blocks.
func (c conn) readOrder() (*order, error) {
	header, oob := make([]byte, headerSize), make([]byte, unix.CmsgSpace(4*maxFiles))
	// Package unix's Recvmsg and SendmsgN would link every kind of socket address.
	n, oobn, _, _, err := syscall.Recvmsg(socketFD, header, oob, unix.MSG_CMSG_CLOEXEC|unix.MSG_WAITALL)
	if err != nil {
		return nil, os.NewSyscallError("recvmsg", err)
	}
	if n < headerSize {
		return nil, io.ErrUnexpectedEOF
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(oob[:oobn]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0]) // a lack is found below
	}
	o := new(order)
	err = c.readBody(header, o)
	if o.Protocol != protocol {
		return nil, errors.Join(err, fmt.Errorf("the helper speaks protocol %d, and its caller %d", protocol, o.Protocol))
	}
	if err != nil {
		return nil, err
	}
	o.Files.each(func(fd *int) {
		if len(fds) == 0 {
			err = fmt.Errorf("receive descriptors: %w", unix.EMFILE)
			return
		}
		*fd, fds = fds[0], fds[1:]
	})
	if p := o.Program; p != nil {
		p.Path, p.Argv, p.Env = string(o.Path), Unpack(o.Argv), Unpack(o.Env)
	}
	return o, err
}

// readReply returns a failure that the helper reports as a *StepError, and
// io.EOF if the helper closed its end instead.
func (c conn) readReply() (reply, error) {
	var r reply
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(c, header); err != nil {
		return r, err
	}
	if err := c.readBody(header, &r); err != nil {
		return r, err
	}
	return r, r.err(syscall.Errno(binary.LittleEndian.Uint32(header[errnoOffset:])))
}
