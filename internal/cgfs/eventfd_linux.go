package cgfs

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// eventCounter is an eventfd that a v1 memory cgroup signals.
type eventCounter struct {
	mu    sync.Mutex
	fd    int // -1 once closed
	count uint64
	close func()
}

func (d *kernelDir) OnEvent(file, args string, wake func()) (Events, error) {
	if wake == nil {
		return d.sharedCounter(file, args)
	}
	c, err := d.register(file, args)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(c.fd), "eventfd")
	conn, err := f.SyscallConn()
	if err != nil {
		f.Close()
		return nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		var seen uint64
		// This waits in the runtime's poller, until f is closed.
		_ = conn.Read(func(uintptr) bool {
			if now := c.Count(); now != seen {
				seen = now
				wake()
			}
			return false
		})
	}()
	c.close = func() {
		f.Close()
		<-done
	}
	return c, nil
}

func (d *kernelDir) register(file, args string) (*eventCounter, error) {
	subject, err := openat(d.dirfd, file, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(subject)
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	if err := d.Write("cgroup.event_control", strings.TrimSpace(fmt.Sprint(fd, " ", subject, " ", args))); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return &eventCounter{fd: fd, close: func() { unix.Close(fd) }}, nil
}

func (c *eventCounter) Count() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fd >= 0 {
		var buf [8]byte
		if n, _ := unix.Read(c.fd, buf[:]); n == len(buf) {
			c.count += binary.NativeEndian.Uint64(buf[:])
		}
	}
	return c.count
}

func (c *eventCounter) Close() {
	c.mu.Lock()
	open := c.fd >= 0
	c.fd = -1
	c.mu.Unlock()
	if open {
		c.close()
	}
}

// Counters that wake nobody are shared, so that the watchers of a thousand
// siblings hold one descriptor for their parent between them.
var sharedCounters struct {
	sync.Mutex
	all map[counterKey]*sharedCounter
}

type counterKey struct {
	id         ID
	file, args string
}

type sharedCounter struct {
	*eventCounter
	key   counterKey
	users int
}

func (d *kernelDir) sharedCounter(file, args string) (Events, error) {
	sharedCounters.Lock()
	defer sharedCounters.Unlock()
	key := counterKey{d.info.ID, file, args}
	s := sharedCounters.all[key]
	if s == nil {
		c, err := d.register(file, args)
		if err != nil {
			return nil, err
		}
		if sharedCounters.all == nil {
			sharedCounters.all = map[counterKey]*sharedCounter{}
		}
		s = &sharedCounter{eventCounter: c, key: key}
		sharedCounters.all[key] = s
	}
	s.users++
	return s, nil
}

func (s *sharedCounter) Close() {
	sharedCounters.Lock()
	defer sharedCounters.Unlock()
	if s.users--; s.users == 0 {
		delete(sharedCounters.all, s.key)
		s.eventCounter.Close()
	}
}
