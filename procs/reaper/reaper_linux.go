package reaper

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/children"
)

// A child has an owner if other code in this process will wait for it: package procs, or
// StartCommand. Package children keeps that list. Every other zombie is an orphan.

const (
	// ownerGrace is how long an owner gets to reap its own zombie before /proc is searched
	// for the zombies that it hides from waitid. So it is also the least time between searches.
	ownerGrace = 20 * time.Millisecond
	// retryDelay follows a failure, such as running out of descriptors.
	retryDelay = 250 * time.Millisecond
	// maxPidfds is how many zombies are opened at once, if that many descriptors are free.
	maxPidfds = 8
)

func start() (stop func() error, err error) {
	if err := checkPidfd(); err != nil {
		return nil, err
	}
	if _, err := namespacePIDs("self"); err != nil {
		return nil, err
	}
	var was int32
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&was)), 0); errno != 0 {
		return nil, os.NewSyscallError("prctl PR_GET_CHILD_SUBREAPER", errno)
	}
	if err := setSubreaper(1); err != nil {
		return nil, err
	}

	exited, released := make(chan os.Signal, 1), make(chan struct{}, 1)
	signal.Notify(exited, unix.SIGCHLD)
	unwatch := children.Watch(released)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			var retry <-chan time.Time
			if reapOrphans(ctx) != nil {
				retry = time.After(retryDelay)
			}
			select {
			case <-exited:
			case <-released:
			case <-retry:
			case <-ctx.Done():
			}
		}
	}()

	return func() error {
		cancel()
		<-done
		signal.Stop(exited)
		unwatch()
		restoreErr := setSubreaper(was)
		err := reapOrphans(ctx)
		if errors.Is(err, context.Canceled) {
			err = nil
		}
		return errs.Join(restoreErr, err)
	}, nil
}

func setSubreaper(on int32) error {
	return os.NewSyscallError("prctl PR_SET_CHILD_SUBREAPER", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, uintptr(on), 0, 0, 0))
}

// reapOrphans reaps the zombies that have no owner. Once ctx has ended, it does only
// what needs no waiting.
func reapOrphans(ctx context.Context) error {
	if blocked, err := reapInOrder(ctx); !blocked {
		return err
	}
	select {
	case <-time.After(ownerGrace):
	case <-ctx.Done():
	}
	if blocked, err := reapInOrder(ctx); !blocked {
		return err
	}
	zombies, err := searchZombies()
	if err != nil {
		return err
	}
	zombies = slices.DeleteFunc(zombies, children.Owned)
	for size := maxPidfds; len(zombies) > 0; {
		pids := zombies[:min(size, len(zombies))]
		if _, err := reap(ctx, pids...); err == nil {
			zombies = zombies[len(pids):]
		} else if size = len(pids) / 2; size == 0 || !sys.OutOfDescriptors(err) {
			return err
		}
	}
	return nil
}

// reapInOrder reaps zombies in the order in which waitid reports them. That reports the
// same one until it is reaped, so one that has an owner hides the rest: the result is then blocked.
func reapInOrder(ctx context.Context) (blocked bool, err error) {
	for {
		pid, err := waitid(unix.P_ALL, 0, unix.WNOWAIT)
		if pid == 0 {
			return false, err
		}
		if children.Owned(pid) {
			return true, nil
		}
		if n, err := reap(ctx, pid); n == 0 {
			return err == nil, err
		}
	}
}

// reap reaps those of pids that are zombies without an owner, and counts them.
func reap(ctx context.Context, pids ...int) (int, error) {
	// A child can exit before the code that forked it has registered as its owner, so
	// Settle waits for the forks under way. Meanwhile a PID could be reused by a later
	// fork, so each process is first opened as a pidfd.
	pidfds := make(map[int]int, len(pids))
	defer func() {
		for _, fd := range pidfds {
			_ = unix.Close(fd)
		}
	}()
	for _, pid := range pids {
		fd, err := unix.PidfdOpen(pid, 0)
		if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
			continue // reaped, or by now the ID of a thread
		}
		if err != nil {
			return 0, os.NewSyscallError("pidfd_open", err)
		}
		pidfds[pid] = fd
	}
	if err := children.Settle(ctx); err != nil {
		return 0, err
	}

	n := 0
	for pid, fd := range pidfds {
		var reaped int
		var err error
		children.IfUnowned(pid, func() { reaped, err = waitid(unix.P_PIDFD, fd, 0) })
		if err != nil {
			return n, err
		}
		if reaped != 0 {
			n++
		}
	}
	return n, nil
}
