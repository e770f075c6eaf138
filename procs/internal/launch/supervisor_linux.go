package launch

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/job"
	"github.com/corral/corral/procs/internal/output"
	"github.com/corral/corral/procs/internal/taskstate"
)

// A supervisor is the parent of a task, and the reaper of its orphans.
type supervisor struct {
	task    taskstate.Task // only its ID, cgroup and init
	dir     *taskstate.Dir
	memory  int // the descriptor of taskstate.Supervisor.EnvFD
	main    *Child
	family  proc.Family
	monitor job.Monitor
	limits  job.Limits
	logs    []*output.Copier

	taskSynced bool
	orphansCPU time.Duration // of those that have been reaped
	retrying   sync.WaitGroup
}

// supervise starts the program and stays until the last of its descendants has
// been reaped. Once the program runs, it needs nothing more from its parent.
func supervise(c *conn, p *Program, config *supervision) {
	setName(supervisorComm)
	signals := make(chan os.Signal, 8)
	s := &supervisor{task: taskstate.Task{ID: config.ID, Cgroup: config.Cgroup}}
	// This goes on while the start waits for the child. It must be done before the reply.
	var ready sync.WaitGroup
	ready.Go(func() {
		signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2)
		signal.Reset(job.StopSignal) // another package's init may have unblocked it, by asking for it
		startSpareThreads()
	})
	err := s.start(c, p, config)
	ready.Wait()
	if err != nil && s.dir != nil {
		// The caller does this too, and reports it, unless it has died.
		if s.main != nil {
			_ = s.main.Signal(unix.SIGKILL)
			s.main = nil
		}
		_ = s.dir.Clear()
	}
	p.Files.Close() // the task's descriptors, and the one that holds the directory's lock

	// Nothing that fails from here on is a reason to abandon the task.
	_ = os.Chdir("/")
	if err == nil {
		closeInherited(s.main.held)
	}
	c.reply(Fail(StepSupervisor, err))
	c.Close()
	if err == nil {
		go func() {
			for sig := range signals {
				_ = s.main.Signal(sig.(unix.Signal))
			}
		}()
		s.follow()
	}
	s.reapAll()
	if err == nil {
		output.FlushLogs(s.logs)
		s.retrying.Wait()
	}
}

func (s *supervisor) start(c *conn, p *Program, config *supervision) (err error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	if s.dir, err = taskstate.OpenAt(p.Files.number(config.StateDir), ".", "."); err != nil {
		return Fail(StepState, err)
	}
	s.memory = p.Files.number(config.Memory)
	if err := s.takeJob(p, config); err != nil {
		return err
	}
	s.main, err = p.start(context.Background(), "", c)
	return err
}

// closeInherited closes what the caller had open without close-on-exec, which would
// otherwise stay open for as long as the task runs. It spares the socket and keep.
func closeInherited(keep []int) {
	fds, _ := proc.Descriptors()
	for _, fd := range fds {
		if fd <= socketFD || slices.Contains(keep, fd) {
			continue
		}
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}

// reapAll records the exit of the main process before it reaps it, so that the
// status is at all times either in the kernel or on record.
func (s *supervisor) reapAll() {
	for recorded := s.main == nil; ; {
		pid, status, err := proc.Waitid(unix.P_ALL, 0, unix.WEXITED|unix.WNOWAIT|unix.WALL)
		if err != nil {
			return // ECHILD
		}
		if !recorded && pid == s.main.ID().PID {
			recorded = true
			s.record(s.judge(status))
		} else if !recorded {
			used, _ := job.ChildCPUTime(pid)
			s.orphansCPU += used
		}
		_, _, _ = proc.Waitid(unix.P_PID, pid, unix.WEXITED|unix.WALL)
	}
}
