package launch

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
)

// runInit is PID 1 of a task's namespace. It reaps orphans, and returns once it is alone.
//
// The task cannot trace it, or follow its links under /proc, without CAP_SYS_PTRACE on
// the host: it has capabilities that the task lacks, or is in a user namespace above the
// task's. It holds nothing of the caller's, and gives up the host's root if it may.
func runInit() {
	if os.Getpid() != 1 || checkNotPrivileged() != nil {
		return
	}
	// For SIGCHLD this has the kernel reap. Without a handler, nothing but a SIGKILL
	// from outside can end it.
	signal.Ignore()
	signal.Ignore(unix.SIGCHLD)
	setName(initComm)
	rights := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, _ := syscall.Recvmsg(socketFD, make([]byte, 1), rights, 0)
	messages, _ := unix.ParseSocketControlMessage(rights[:n])
	if len(messages) != 1 {
		return // the start has failed
	}
	fds, _ := unix.ParseUnixRights(&messages[0])
	if len(fds) != 1 || unix.Fchdir(fds[0]) != nil {
		return
	}
	_, _ = unix.Setsid()
	_ = unix.Chroot(".")
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	_, _ = unix.Write(socketFD, []byte{1}) // the task may go on
	closeAll([]int{fds[0], socketFD})

	// A process may fork and exit between being listed and being waited for. So the
	// init is alone only if a second list has nothing new.
	for ended := []int{1}; ; {
		pids, waited, err := awaitListed()
		if err != nil {
			time.Sleep(time.Second) // the host is short of something; exiting would kill the task
		} else if !waited && !hasChildren() && !slices.ContainsFunc(pids, func(pid int) bool { return !slices.Contains(ended, pid) }) {
			return
		}
		ended = pids
	}
}

// awaitListed waits for each other process in the working directory, which is /proc.
// The task and its commands are not the init's children, so wait(2) cannot tell.
func awaitListed() (pids []int, waited bool, err error) {
	if pids, err = proc.Numbers("."); err != nil {
		return nil, false, err
	}
	for _, pid := range pids {
		if pid == 1 {
			continue
		}
		fd, err := unix.PidfdOpen(pid, 0)
		if errors.Is(err, unix.ESRCH) {
			continue
		} else if err != nil {
			return nil, false, err
		}
		for timeout := 0; ; timeout = -1 {
			if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, timeout); n > 0 {
				break
			}
			waited = true
		}
		unix.Close(fd)
	}
	return pids, waited, nil
}

func hasChildren() bool {
	_, _, err := proc.Waitid(unix.P_ALL, 0, unix.WEXITED|unix.WNOHANG|unix.WALL)
	return err == nil
}
