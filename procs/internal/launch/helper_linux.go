package launch

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/children"
)

// A helper is the caller's side of a helper or supervisor that waits for its order.
// It exits if the caller dies first.
type helper struct {
	*Child
	conn         conn
	intermediate int // that it made for the caller, once that is known
}

var errHungUp = errors.New("it hung up")

// helperEnv is the environment of a helper, since LD_PRELOAD from a task's would run as
// root. Where huge pages are always on, they would make a small heap 2 or 4 MiB. The
// other settings turn off what a small process does not need.
func helperEnv(name string) []string {
	env := []string{marker, "GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1,disablethp=1,memprofilerate=0"}
	if name == helperName {
		env = append(env, "GOGC=off")
	}
	return env
}

// spawn starts a helper in a session of its own. It inherits files.
func spawn(binary, name string, files *Table) (*helper, error) {
	return connect(files, func(fds []int) (*Child, error) {
		attr := &syscall.ProcAttr{Env: helperEnv(name), Sys: &syscall.SysProcAttr{Setsid: true, PidFD: new(-1)}}
		for _, fd := range fds {
			attr.Files = append(attr.Files, uintptr(fd))
		}
		pid, err := children.Fork(func() (int, error) { return syscall.ForkExec(binary, []string{name}, attr) })
		if errors.Is(err, unix.EBADF) {
			err = unix.EMFILE // ForkExec moves descriptors above the highest, and found no room
		}
		if err != nil {
			return nil, &fs.PathError{Op: "fork/exec", Path: binary, Err: err}
		}
		child, _, err := newChild(pid, *attr.Sys.PidFD)
		return child, err
	})
}

// connect makes the socket, and calls start with the descriptors that the helper is to
// have, from 0 up.
func connect(files *Table, start func(fds []int) (*Child, error)) (*helper, error) {
	// Whatever other packages' init functions print must not reach the task.
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: os.DevNull, Err: err}
	}
	defer unix.Close(null)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[1])

	// The numbers that the program will get are filled, so that the helper's runtime
	// takes none of them.
	fds := append(slices.Repeat([]int{null}, files.inheritedFrom()), files.Numbers...)
	fds[socketFD] = pair[1]
	child, err := start(fds)
	if err != nil {
		unix.Close(pair[0])
		return nil, err
	}
	_ = unix.SetNonblock(pair[0], true) // cannot fail on an open descriptor
	return &helper{Child: child, conn: conn{os.NewFile(uintptr(pair[0]), "helper socket")}}, nil
}

// exchange gives the helper its order, and returns the reply, or errHungUp. In between it
// calls onStep with each step of the handshake. If that fails, the program does not run.
func (h *helper) exchange(ctx context.Context, o *order, onStep func(header) error) error {
	defer h.conn.Close()
	defer context.AfterFunc(ctx, func() { _ = h.conn.SetDeadline(time.Unix(1, 0)) })()
	body, err := o.marshal()
	if err == nil {
		err = h.conn.send(header{}, body)
	}
	for err == nil || errors.Is(err, unix.EPIPE) { // it may have said why it left
		var next header
		if next, body, err = h.conn.receive(); err != nil {
			break
		}
		if next.Succeeded {
			return nil
		} else if next.Length > 0 {
			return parseFailure(body)
		}
		if next.PID < 0 {
			discardIfChild(int(-next.PID))
			continue
		}
		if err := onStep(next); errors.Is(err, proc.ErrGone) {
			h.conn.closeWrite() // the reply will say why
			continue
		} else if err != nil {
			return err
		}
		if next.Ready {
			err = h.conn.write([]byte{1})
		}
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return ctx.Err()
	case errors.Is(err, io.EOF), errors.Is(err, unix.ECONNRESET):
		return errHungUp
	}
	return err
}

// unlessDead replaces err with proc.ErrGone if the child has died. Work on a dead child
// fails in many ways, none of which is the cause.
func unlessDead(child *proc.FD, err error) error {
	if err != nil && child.Exited() {
		return proc.ErrGone
	}
	return err
}

// discardIfChild kills and reaps a child of the caller's, unless a reaper has taken it.
func discardIfChild(pid int) {
	children.Claim(pid)
	defer children.Release(pid)
	if _, _, err := proc.Waitid(unix.P_PID, pid, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT); err == nil {
		_ = unix.Kill(pid, unix.SIGKILL)
		_, _, _ = proc.Waitid(unix.P_PID, pid, unix.WEXITED)
	}
}

// claim takes over the process that announced itself: the helper, or a child that it
// made for the caller. After an error both are left to dismiss.
func (h *helper) claim(msg header) (*Child, error) {
	if int(msg.PID) == h.ID().PID {
		return h.Child, nil
	}
	h.intermediate = int(msg.Intermediate)
	child, err := claimChild(int(msg.PID))
	if err != nil || msg.Init == 0 {
		return child, err
	}
	if child.Init, err = claimChild(int(msg.Init)); err != nil {
		child.Close()
		children.Release(int(msg.PID))
		return nil, err
	}
	return child, nil
}

func claimChild(pid int) (*Child, error) {
	children.Claim(pid)
	fd, err := proc.OpenChild(os.Getpid(), pid)
	if err != nil {
		children.Release(pid)
		return nil, err
	}
	return &Child{FD: fd}, nil
}

// dismiss reaps a helper that did not become the program, and kills it first if asked.
// If orphans is set, a child that it made for the caller may not have been claimed.
// Until it is told to go on, such a child is in the helper's process group.
func (h *helper) dismiss(kill, orphans bool) {
	group := h.ID().PID
	if kill && !errors.Is(h.Signal(0), proc.ErrGone) { // once it is reaped, its group ID may be reused
		_ = unix.Kill(-group, unix.SIGKILL)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = h.Reap() // its status does not matter
		if h.intermediate != 0 {
			discardIfChild(h.intermediate)
		}
		for orphans {
			_, _, err := proc.Waitid(unix.P_PGID, group, unix.WEXITED)
			orphans = err == nil
		}
	}()
	select {
	case <-done:
	case <-time.After(dismissTimeout): // it is stuck in the kernel, and is reaped when it comes out
	}
}

const dismissTimeout = 2 * time.Second
