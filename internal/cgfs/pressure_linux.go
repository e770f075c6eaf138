package cgfs

import (
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// All pressure triggers are in one epoll set, on which one thread waits for as long
// as there are any. The runtime's poller cannot do the waiting: polling a trigger
// clears its event, and the poller does not pass on the flag that reports it.
var triggers struct {
	sync.Mutex
	current *triggerSet
}

type triggerSet struct {
	epoll, quit int // quit is an eventfd, with ID 0 in the set
	done        chan struct{}
	// Events carry an ID, since a descriptor's number may be reused before they are read.
	lastID int32
	byID   map[int32]trigger
}

type trigger struct {
	fd     int
	notify func([]byte, error)
}

func (d *kernelDir) OnPressure(file, text string, notify func([]byte, error)) (stop func(), err error) {
	fd, err := openat(d.dirfd, file, unix.O_RDWR)
	if err != nil {
		return nil, err
	}
	var remove func()
	if _, err = uninterrupted(func() (int, error) { return unix.Write(fd, []byte(text)) }); err == nil {
		remove, err = addTrigger(trigger{fd, notify})
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return sync.OnceFunc(func() {
		remove()
		unix.Close(fd)
	}), nil
}

func addTrigger(t trigger) (remove func(), err error) {
	triggers.Lock()
	defer triggers.Unlock()
	s := triggers.current
	if s == nil {
		if s, err = newTriggerSet(); err != nil {
			return nil, err
		}
	}
	s.lastID++
	id := s.lastID
	if err := s.add(t.fd, id, unix.EPOLLPRI); err != nil {
		if triggers.current == nil {
			s.close()
		}
		return nil, err
	}
	s.byID[id] = t
	if triggers.current == nil {
		triggers.current = s
		go s.run()
	}
	return func() { s.remove(id) }, nil
}

func newTriggerSet() (*triggerSet, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	quit, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		unix.Close(epoll)
		return nil, os.NewSyscallError("eventfd", err)
	}
	s := &triggerSet{epoll: epoll, quit: quit, done: make(chan struct{}), byID: map[int32]trigger{}}
	if err := s.add(quit, 0, unix.EPOLLIN); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// add is edge-triggered, so that a cancelled trigger is reported once.
func (s *triggerSet) add(fd int, id int32, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events | unix.EPOLLET, Fd: id}))
}

func (s *triggerSet) remove(id int32) {
	triggers.Lock()
	// Neither call can fail on descriptors that are open and in the set.
	_ = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_DEL, s.byID[id].fd, nil)
	delete(s.byID, id)
	last := len(s.byID) == 0
	if last {
		triggers.current = nil
		_, _ = unix.Write(s.quit, binary.NativeEndian.AppendUint64(nil, 1))
	}
	triggers.Unlock()
	if last {
		<-s.done
		s.close()
	}
}

func (s *triggerSet) close() {
	unix.Close(s.epoll)
	unix.Close(s.quit)
}

func (s *triggerSet) run() {
	defer close(s.done)
	var events [64]unix.EpollEvent
	for {
		n, err := uninterrupted(func() (int, error) { return unix.EpollWait(s.epoll, events[:], -1) })
		if !s.dispatch(events[:max(n, 0)], os.NewSyscallError("epoll_wait", err)) {
			return
		}
	}
}

// dispatch reports whether the set should be waited on again.
func (s *triggerSet) dispatch(events []unix.EpollEvent, failure error) bool {
	triggers.Lock()
	defer triggers.Unlock()
	if failure != nil {
		for _, t := range s.byID {
			t.notify(nil, failure)
		}
		return false
	}
	for _, e := range events {
		switch t, ok := s.byID[e.Fd]; {
		case !ok:
		case e.Events&unix.EPOLLERR != 0:
			t.notify(nil, unix.ENODEV)
		default:
			t.notify(kernelFile(t.fd).ReadAll(nil))
		}
	}
	return len(s.byID) > 0
}
