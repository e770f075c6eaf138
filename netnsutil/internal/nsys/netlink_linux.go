package nsys

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// This file is the little of rtnetlink(7) that links need. The netlink libraries
// import package net, which every user's binary would then carry.

var (
	errMalformed = errors.New("malformed netlink message")
	errDumpTorn  = errors.New("links changed while they were listed")
	native       = binary.NativeEndian
)

// linkMessage returns a struct ifinfomsg that selects a link and sets flags on it.
func linkMessage(index int32, flags uint32) []byte {
	msg := make([]byte, 4, unix.SizeofIfInfomsg) // any family and type
	msg = native.AppendUint32(msg, uint32(index))
	msg = native.AppendUint32(msg, flags)
	return native.AppendUint32(msg, flags) // which flags to change
}

func padding(n int) int { return -n & (unix.NLA_ALIGNTO - 1) }

func appendAttr(msg []byte, kind uint16, value []byte) []byte {
	msg = native.AppendUint16(msg, uint16(unix.SizeofNlAttr+len(value)))
	msg = native.AppendUint16(msg, kind)
	msg = append(msg, value...)
	return append(msg, make([]byte, padding(len(value)))...)
}

// findAttr returns the value of the attribute that path leads to, through nested
// ones, or nil.
func findAttr(attrs []byte, path ...uint16) ([]byte, error) {
	if len(path) == 0 {
		return attrs, nil
	}
	for len(attrs) >= unix.SizeofNlAttr {
		n := int(native.Uint16(attrs))
		if n < unix.SizeofNlAttr || n > len(attrs) {
			return nil, errMalformed
		}
		if native.Uint16(attrs[2:])&^(unix.NLA_F_NESTED|unix.NLA_F_NET_BYTEORDER) == path[0] {
			return findAttr(attrs[unix.SizeofNlAttr:n], path[1:]...)
		}
		attrs = attrs[min(n+padding(n), len(attrs)):]
	}
	return nil, nil
}

// request sends msg to the calling thread's namespace. With NLM_F_DUMP it returns
// the messages of the dump; with NLM_F_ACK, only the kernel's error.
func request(op, flags uint16, msg []byte) ([][]byte, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	defer closeFD(fd)
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 60}); err != nil {
		return nil, os.NewSyscallError("setsockopt", err)
	}
	packet := native.AppendUint32(nil, uint32(unix.SizeofNlMsghdr+len(msg)))
	packet = native.AppendUint16(packet, op)
	packet = native.AppendUint16(packet, unix.NLM_F_REQUEST|flags)
	packet = native.AppendUint64(packet, 0) // no sequence number: the socket has one request
	if _, err := unix.Write(fd, append(packet, msg...)); err != nil {
		return nil, os.NewSyscallError("write", err)
	}
	var answer answer
	for !answer.complete {
		packet, err := receive(fd)
		if err != nil {
			return nil, err
		}
		if err := answer.add(packet); err != nil {
			return nil, err
		}
	}
	return answer.messages, nil
}

// receive returns the next packet from the kernel. A task that is root in the
// namespace can send packets too.
func receive(fd int) ([]byte, error) {
	packet := make([]byte, 32<<10) // the kernel fills as much room as it is shown, up to this
	for {
		n, _, err := syscall.Recvfrom(fd, packet, unix.MSG_PEEK|unix.MSG_TRUNC)
		var from syscall.Sockaddr
		if err == nil {
			if n > len(packet) {
				packet = make([]byte, n)
			}
			n, from, err = syscall.Recvfrom(fd, packet, 0)
		}
		switch sender, _ := from.(*syscall.SockaddrNetlink); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, os.NewSyscallError("recvfrom", err)
		case sender == nil || sender.Pid != 0:
		default:
			return packet[:n], nil
		}
	}
}

// An answer gathers the packets that one request brings.
type answer struct {
	messages [][]byte
	complete bool
}

func (a *answer) add(packet []byte) error {
	messages, err := syscall.ParseNetlinkMessage(packet)
	if err != nil {
		return errMalformed
	}
	for _, m := range messages {
		switch {
		case m.Header.Flags&unix.NLM_F_DUMP_INTR != 0:
			return errDumpTorn
		case m.Header.Type != unix.NLMSG_DONE && m.Header.Type != unix.NLMSG_ERROR:
			a.messages = append(a.messages, m.Data)
		case len(m.Data) < 4:
			return errMalformed
		case native.Uint32(m.Data) != 0:
			return unix.Errno(-native.Uint32(m.Data))
		default:
			a.complete = true
		}
	}
	return nil
}
