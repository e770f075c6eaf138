package helper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/children"
	"github.com/corral/corral/procs/internal/taskstate"
)

// A Child is a process that the caller must [Child.Reap].
type Child struct {
	*proc.FD
	conn    conn   // until it has its orders
	release func() // of the thread that forked it, if any
	ordered bool
	reaped  bool
}

// Options say how to spawn a helper.
type Options struct {
	Binary        string // "": the caller's own, even if it was replaced on disk
	Supervisor    bool
	DieWithParent bool // the order will ask for it
}

// Spawn starts a helper in a session of its own. It waits for an order, and
// exits if the caller dies first.
func Spawn(opts Options) (*Child, error) {
	if opts.Binary == "" {
		opts.Binary = selfExe
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[1])
	_ = unix.SetNonblock(pair[0], true) // cannot fail on an open descriptor
	c := &Child{conn: conn{os.NewFile(uintptr(pair[0]), "helper socket")}, release: func() {}}

	pid, pidfd := 0, -1
	fork := func() { pid, err = forkHelper(opts, pair[1], &pidfd) }
	if opts.DieWithParent {
		c.release = onLastingThread(fork)
	} else {
		fork()
	}
	if err == nil {
		err = c.identify(pid, pidfd)
	}
	if err != nil {
		c.conn.Close()
		c.release()
		return nil, err
	}
	return c, nil
}

func forkHelper(opts Options, socket int, pidfd *int) (int, error) {
	// Whatever other packages' init functions print must not reach the task.
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: os.DevNull, Err: err}
	}
	defer unix.Close(null)
	// Where huge pages are always on, they would make a small heap 2 or 4 MiB.
	name, env := helperName, []string{marker, "GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1,disablethp=1", "GOGC=off"}
	if opts.Supervisor {
		name, env = supervisorName, env[:3]
	}
	pid, err := children.Fork(func() (int, error) {
		return syscall.ForkExec(opts.Binary, []string{name}, &syscall.ProcAttr{
			Env:   env,
			Files: []uintptr{uintptr(null), uintptr(null), uintptr(null), socketFD: uintptr(socket)},
			Sys:   &syscall.SysProcAttr{Setsid: true, PidFD: pidfd},
		})
	})
	if err != nil {
		return 0, &fs.PathError{Op: "fork/exec", Path: opts.Binary, Err: err}
	}
	return pid, nil
}

// identify takes over a new child, and ends it if that fails. Its PID is safe
// to use, since nobody else reaps it.
func (c *Child) identify(pid, pidfd int) error {
	stat, err := proc.ReadStat(pid)
	if errors.Is(err, proc.ErrGone) && pidfd >= 0 && errors.Is(unix.PidfdSendSignal(pidfd, 0, nil, 0), unix.ESRCH) {
		stat, err = proc.Stat{PID: pid}, nil // it was quick, and the caller ignores SIGCHLD
	}
	if pidfd < 0 {
		err = fmt.Errorf("pidfds need Linux 5.4: %w", errors.ErrUnsupported)
	}
	if err == nil {
		c.FD = proc.NewFD(pidfd, stat.ID())
		return nil
	}
	_ = unix.Kill(-pid, unix.SIGKILL) // it leads a process group
	discard(pid, pidfd)
	return err
}

// discard reaps a child that has ended or been killed.
func discard(pid, pidfd int) {
	_, _, _ = proc.Waitid(unix.P_PID, pid, unix.WEXITED) // only fails if it needs no reaping
	children.Release(pid)
	if pidfd >= 0 {
		unix.Close(pidfd)
	}
}

// Reap waits for the child to exit, collects it and releases all it held. It
// fails if something else in the program took the status, or if called again.
func (c *Child) Reap() (syscall.WaitStatus, error) {
	if c.reaped {
		return 0, os.ErrClosed
	}
	c.reaped = true
	defer c.release()
	defer children.Release(c.ID().PID)
	defer c.Close()
	c.Hangup()
	if err := c.Wait(context.Background()); err != nil {
		return 0, err
	}
	status, err := c.FD.Reap()
	if err != nil {
		if status, known, _ := c.Status(); known {
			return status, nil
		}
	}
	return status, err
}

// Hangup closes the socket, and reports whether the helper was told to run a
// program. If not, it has started nothing and never will.
func (c *Child) Hangup() (ordered bool) {
	if c.conn.File != nil {
		c.conn.Close()
	}
	return c.ordered
}

// Move makes the helper join a cgroup with all its threads.
func (c *Child) Move(ctx context.Context, join []int) error {
	_, err := c.ask(ctx, &order{Files: Files{Join: join}})
	return err
}

// Exec makes the helper become the program.
func (c *Child) Exec(ctx context.Context, p *Program, files Files) error {
	defer c.Hangup()
	if _, err := c.ask(ctx, newOrder(p, files)); err != nil {
		return err
	}
	// It is ready. Now it reports a failure, or execve closes its end.
	defer c.interruptOn(ctx)()
	if _, err := c.conn.readReply(); !errors.Is(err, io.EOF) {
		return c.explain(ctx, err)
	}
	// So does dying. A program that is ending has its own name by then.
	if s, err := c.ID().Stat(); err == nil && s.Exiting() && s.Name == helperComm {
		return c.explain(ctx, io.EOF)
	}
	return nil
}

// Supervise makes the helper start the program and stay as its parent. It
// returns task, completed and recorded in the directory files.StateDir.
func (c *Child) Supervise(ctx context.Context, p *Program, files Files, task *taskstate.Task) (*taskstate.Task, error) {
	defer c.Hangup()
	o := newOrder(p, files)
	o.Supervise = task
	r, err := c.ask(ctx, o)
	if err == nil && r.Task == nil {
		err = errors.New("the supervisor named no task")
	}
	return r.Task, err
}

func (c *Child) ask(ctx context.Context, o *order) (reply, error) {
	defer c.interruptOn(ctx)()
	err := c.conn.sendOrder(o)
	c.ordered = err == nil && o.Program != nil
	var r reply
	if err == nil || errors.Is(err, unix.EPIPE) { // it may have said why it left
		r, err = c.conn.readReply()
	}
	return r, c.explain(ctx, err)
}

func (c *Child) interruptOn(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Unix(1, 0)) })
}

// explain turns an error of the socket into its cause.
func (c *Child) explain(ctx context.Context, err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ctx.Err()
	}
	if !errors.Is(err, io.EOF) && !errors.Is(err, unix.ECONNRESET) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if c.Wait(ctx) == nil {
		pid, status, _ := proc.Waitid(unix.P_PID, c.ID().PID, unix.WEXITED|unix.WNOWAIT|unix.WNOHANG)
		if pid != 0 && status.Signaled() {
			return fmt.Errorf("it died before the program ran: %v", status.Signal())
		} else if pid != 0 {
			return fmt.Errorf("it exited with status %d before the program ran", status.ExitStatus())
		}
	}
	return errors.New("it hung up before the program ran")
}
