package procs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// An output copies from a pipe or terminal to a writer of the caller's. It reads
// on after that fails or is let go, so that the task neither blocks nor dies.
type output struct {
	from     *os.File
	raw      syscall.RawConn
	to       io.Writer
	detached atomic.Bool
	closed   chan struct{} // when from is

	turn chan struct{} // held from a read until its bytes are written
	err  error         // the writer's; guarded by turn
}

// A quiet task holds no buffer.
var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

func newOutput(from *os.File, to io.Writer) *output {
	raw, _ := from.SyscallConn() // fails only for a nil file
	return &output{from: from, raw: raw, to: to, closed: make(chan struct{}), turn: make(chan struct{}, 1)}
}

// copy returns when no process has the other end open.
func (o *output) copy() {
	for ended := false; !ended; {
		if o.raw.Read(func(fd uintptr) bool {
			o.turn <- struct{}{}
			defer func() { <-o.turn }()
			var n int
			n, ended = o.move(int(fd))
			return n > 0 || ended
		}) != nil {
			return
		}
	}
}

// move copies what one read gives.
func (o *output) move(fd int) (n int, ended bool) {
	buf := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buf)
	n, err := unix.Read(fd, buf[:])
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Read(fd, buf[:])
	}
	if n <= 0 {
		return 0, !errors.Is(err, unix.EAGAIN) // a terminal ends with EIO
	}
	if o.err == nil && !o.detached.Load() {
		written, err := o.to.Write(buf[:n])
		if err == nil && written < n {
			err = io.ErrShortWrite
		}
		if err != nil {
			o.err = fmt.Errorf("copy output: %w", err)
		}
	}
	return n, false
}

// flush copies what has been written so far, however much more is on its way.
func (o *output) flush() error {
	ended := false
	o.turn <- struct{}{}
	_ = o.raw.Control(func(fd uintptr) { // fails if all has been copied
		left, err := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
		if _, notTerminal := unix.IoctlGetWinsize(int(fd), unix.TIOCGWINSZ); err != nil || notTerminal == nil {
			left = 128 << 10 // a terminal counts only a part of what it holds, which is less
		}
		for n, total := 1, 0; n > 0 && total <= int(left); total += n {
			n, ended = o.move(int(fd))
		}
	})
	err := o.err
	<-o.turn
	if ended {
		<-o.closed
	}
	return err
}

func (o *output) detach() {
	o.detached.Store(true)
	select {
	case o.turn <- struct{}{}:
		<-o.turn
	case <-time.After(writerTimeout):
	}
}
