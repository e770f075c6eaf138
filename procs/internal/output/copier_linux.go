package output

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

const (
	bufferSize = 64 << 10

	// A pipe to a log grows to bigPipe once the task has filled it, so that the two
	// take turns less often. The kernel limits how many a plain user can have.
	bigPipe = 1 << 20
)

// A Copier copies from a pipe or terminal to a writer. It reads on after that fails
// or is let go, so that the task neither blocks nor dies.
type Copier struct {
	from     *os.File
	raw      syscall.RawConn
	to       io.Writer
	log      *logWriter // to, if that is a log
	detached atomic.Bool
	closed   chan struct{} // when from is

	turn    chan struct{} // held from a read until its bytes are written
	err     error         // the writer's; guarded by turn
	flooded bool          // the last read for a log filled the buffer; likewise
	grown   bool          // to bigPipe; likewise
}

// A quiet task holds no buffer.
var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// NewCopier takes over from, which must not block.
func NewCopier(from *os.File, to io.Writer) *Copier {
	raw, _ := from.SyscallConn() // fails only for a nil file
	return &Copier{from: from, raw: raw, to: to, closed: make(chan struct{}), turn: make(chan struct{}, 1)}
}

// Start copies in the background. At the end of the output it waits for linger, if that is
// not nil, and then calls Close.
func (c *Copier) Start(linger <-chan struct{}) {
	go func() {
		defer c.Close()
		if c.copy(); linger != nil {
			<-linger
		}
	}()
}

// Close is for a Copier that was never started.
func (c *Copier) Close() {
	c.from.Close()
	if c.log != nil {
		c.turn <- struct{}{}
		c.log.close()
		<-c.turn
	}
	close(c.closed)
}

// FlushLogs flushes those of the copiers that write logs, and returns how many bytes they
// have dropped.
func FlushLogs(copiers []*Copier) (dropped int64) {
	for _, c := range copiers {
		if c.log != nil {
			_, _ = c.drain() // a log never fails
			dropped += c.log.dropped.Load()
		}
	}
	return dropped
}

// copy returns when no process has the other end open.
func (c *Copier) copy() {
	ended := false
	// This is made once, since a supervisor's garbage would grow to 4 MiB before it is collected.
	ready := func(fd uintptr) bool {
		c.turn <- struct{}{}
		defer func() { <-c.turn }()
		var n int
		n, ended = c.move(int(fd))
		return n > 0 || ended
	}
	for !ended {
		if c.raw.Read(ready) != nil {
			return
		}
	}
}

// move copies what one read gives.
func (c *Copier) move(fd int) (n int, ended bool) {
	if c.flooded {
		if n = c.log.splice(fd); n > 0 {
			return n, false
		}
	}
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	n, err := unix.Read(fd, buf[:])
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Read(fd, buf[:])
	}
	if c.flooded = n == len(buf) && c.log != nil; n <= 0 {
		return 0, !errors.Is(err, unix.EAGAIN) // a terminal ends with EIO
	}
	if c.flooded && !c.grown {
		c.grown = true
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, bigPipe) // it works at any size
	}
	if c.err == nil && !c.detached.Load() {
		written, err := c.to.Write(buf[:n])
		if err == nil && written < n {
			err = io.ErrShortWrite
		}
		if err != nil {
			c.err = fmt.Errorf("copy output: %w", err)
		}
	}
	return n, false
}

// Flush copies what has been written so far, however much more is on its way.
func (c *Copier) Flush() error {
	ended, err := c.drain()
	if ended {
		<-c.closed
	}
	return err
}

func (c *Copier) drain() (ended bool, err error) {
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	ended = true
	_ = c.raw.Control(func(fd uintptr) { // fails if all has been copied
		left, err := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
		if _, notTerminal := unix.IoctlGetWinsize(int(fd), unix.TIOCGWINSZ); err != nil || notTerminal == nil {
			left = 128 << 10 // a terminal counts only a part of what it holds, which is less
		}
		for n, total := 1, 0; n > 0 && total <= int(left); total += n {
			n, ended = c.move(int(fd))
		}
	})
	return ended, c.err
}

// Detach stops the use of a caller's writer, and gives a Write that is under way some
// time to return. A log is written on.
func (c *Copier) Detach(timeout time.Duration) {
	if c.log != nil {
		return
	}
	c.detached.Store(true)
	select {
	case c.turn <- struct{}{}:
		<-c.turn
	case <-time.After(timeout):
	}
}
