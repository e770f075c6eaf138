package procstest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// killGrace is how long a killed process may take to exit.
const killGrace = 30 * time.Second

// A monitor is the test's end of a workload's connections.
type monitor struct {
	listener *os.File
	accepted chan struct{} // closed when no more processes can join
	err      error         // why, if not by close; read it after accepted
	closing  chan struct{}
	starts   chan start
	serving  sync.WaitGroup

	mu        sync.Mutex
	processes []*process
}

type process struct {
	pid, pidfd int
	conn       *os.File
	ready      bool
}

// start is the outcome of one start of the workload.
type start struct {
	pid int
	err error
}

func listen(path string) (*monitor, error) {
	listener, err := openSocket(path, func(fd int, addr unix.Sockaddr) error {
		if err := unix.Bind(fd, addr); err != nil {
			return err
		}
		if err := os.Chmod(path, 0o666); err != nil {
			return err
		}
		return unix.Listen(fd, unix.SOMAXCONN)
	})
	if err != nil {
		return nil, err
	}
	m := &monitor{listener: listener, accepted: make(chan struct{}), closing: make(chan struct{}), starts: make(chan start)}
	go func() {
		defer close(m.accepted)
		raw, err := listener.SyscallConn()
		if m.err = err; err == nil {
			// Read fails only once the listener is closed.
			_ = raw.Read(func(fd uintptr) bool {
				m.err = m.acceptPending(int(fd))
				return m.err != nil
			})
		}
	}()
	return m, nil
}

func (m *monitor) acceptPending(listener int) error {
	for {
		fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		}
		if err != nil {
			return os.NewSyscallError("accept", err)
		}
		p, err := identify(fd)
		if p == nil {
			_ = unix.Close(fd)
			if err != nil {
				return err
			}
			continue
		}
		p.conn = os.NewFile(uintptr(fd), "workload")
		m.mu.Lock()
		m.forgetExited()
		m.processes = append(m.processes, p)
		m.mu.Unlock()
		m.serving.Go(func() { m.serve(p) })
	}
}

// identify returns the process at the other end of conn, or nil if it is gone.
func identify(conn int) (*process, error) {
	peer, err := unix.GetsockoptUcred(conn, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return nil, os.NewSyscallError("getsockopt SO_PEERCRED", err)
	}
	if int(peer.Pid) == os.Getpid() {
		return nil, nil // the cleanup would kill the test itself
	}
	pidfd, err := unix.PidfdOpen(int(peer.Pid), 0)
	// The peer forks nothing before its welcome, so while the connection is up
	// its PID cannot have been reused.
	if poll(conn)&unix.POLLHUP != 0 {
		if err == nil {
			_ = unix.Close(pidfd)
		}
		return nil, nil
	}
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	return &process{pid: int(peer.Pid), pidfd: pidfd}, nil
}

// poll returns the events that are pending on fd.
func poll(fd int) int16 {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents
		}
	}
}

func (m *monitor) serve(p *process) {
	defer p.conn.Close()
	send(p.conn, msgWelcome)
	if !receive(p.conn, msgMain) {
		return
	}
	outcome := start{pid: p.pid}
	if receive(p.conn, msgReady) {
		m.mu.Lock()
		p.ready = true
		m.mu.Unlock()
	} else {
		outcome.err = fmt.Errorf("process %d: %w", p.pid, ErrExited)
	}
	select {
	case m.starts <- outcome:
		receive(p.conn, 0) // until either end closes
	case <-m.closing:
	}
}

func (m *monitor) ready(ctx context.Context) (int, error) {
	select {
	case s := <-m.starts:
		return s.pid, s.err
	case <-m.accepted:
		if m.err != nil {
			return 0, m.err
		}
		return 0, errors.New("its test has ended")
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (m *monitor) finish() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.processes {
		if p.ready {
			p.ready = false
			send(p.conn, msgFinish)
		}
	}
}

// forgetExited needs m.mu.
func (m *monitor) forgetExited() {
	m.processes = slices.DeleteFunc(m.processes, func(p *process) bool {
		if poll(p.pidfd) == 0 {
			return false
		}
		_ = unix.Close(p.pidfd)
		return true
	})
}

func (m *monitor) running() []int {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.forgetExited()
	var pids []int
	for _, p := range m.processes {
		pids = append(pids, p.pid)
	}
	slices.Sort(pids)
	return pids
}

func (m *monitor) idle() bool { return len(m.running()) == 0 }

// close ends the workload's processes. One that is still starting finds nobody
// listening, and exits by itself.
func (m *monitor) close() error {
	err := m.listener.Close()
	<-m.accepted
	close(m.closing)

	m.mu.Lock()
	for _, p := range m.processes {
		// Closing alone would not end a stopped process. Whether either worked
		// shows below.
		_ = unix.PidfdSendSignal(p.pidfd, unix.SIGKILL, nil, 0)
		_ = p.conn.Close()
	}
	m.mu.Unlock()
	m.serving.Wait()

	if !eventually(killGrace, m.idle) {
		err = errors.Join(err, fmt.Errorf("workload processes %v survive SIGKILL: is their cgroup frozen?", m.running()))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.processes {
		_ = unix.Close(p.pidfd)
	}
	m.processes = nil
	return errors.Join(m.err, err)
}
