package helper

import (
	"context"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/taskstate"
)

// supervise starts the program and stays until the last of its descendants has
// been reaped. Once it has the order, it needs nothing more from its parent.
func supervise(c conn, o *order) error {
	setName(supervisorComm)
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2)
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return Fail(StepSupervisor, os.NewSyscallError("prctl", err))
	}
	if err := closeInherited(); err != nil {
		return Fail(StepSupervisor, err)
	}
	task := o.Supervise
	dir, err := taskstate.OpenAt(o.Files.StateDir, ".", task.Supervisor.StateDir)
	if err != nil {
		return Fail(StepState, err)
	}
	main, err := launch(o, dir)
	if err != nil {
		return err
	}
	o.Files.each(func(fd *int) { unix.Close(*fd) }) // among them the directory's lock

	// Nothing that fails from here on is a reason to abandon the task.
	_ = os.Chdir("/")
	_ = c.send(reply{Task: task}, 0, nil)
	c.Close()
	go func() {
		for sig := range signals {
			_ = main.Signal(sig.(unix.Signal))
		}
	}()
	_ = dir.SyncTask()
	reapAll(task, dir)
	return nil
}

// closeInherited closes what the caller had open without close-on-exec, which
// would otherwise stay open for as long as the task runs.
func closeInherited() error {
	unix.CloseOnExec(socketFD)
	fds, err := proc.Descriptors()
	for _, fd := range fds {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	return err
}

// launch records the task before the second helper gets its order, so that
// whoever dies, and whenever, no program runs that is not on record.
func launch(o *order, dir *taskstate.Dir) (*Child, error) {
	task := o.Supervise
	var err error
	if task.Supervisor.EnvFD, err = keepInMemory(o.Env); err != nil {
		return nil, Fail(StepSupervisor, err)
	}
	main, err := Spawn(Options{})
	if err != nil {
		return nil, Fail(StepHelper, err)
	}
	task.Process, task.Started = main.ID(), time.Now().UTC()
	if err = Fail(StepState, dir.WriteTask(task)); err == nil {
		files := o.Files
		files.StateDir = 0
		err = Fail(StepHelper, main.Exec(context.Background(), o.Program, files))
	}
	if err != nil {
		// The caller does all this too, and reports it, unless it has died.
		_ = main.Signal(unix.SIGKILL)
		_, _ = main.Reap()
		_ = dir.Clear()
		return nil, err
	}
	return main, nil
}

// keepInMemory puts data where the supervisor's user can read it, under
// /proc/PID/fd, and where no disk sees it.
func keepInMemory(data []byte) (int, error) {
	fd, err := unix.MemfdCreate("environ", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, os.NewSyscallError("memfd_create", err)
	}
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if err != nil {
			return 0, os.NewSyscallError("write", err)
		}
		data = data[n:]
	}
	return fd, nil
}

// reapAll records the exit of the main process before it reaps it, so that the
// status is at all times either in the kernel or on the disk.
func reapAll(task *taskstate.Task, dir *taskstate.Dir) {
	for recorded := false; ; {
		pid, status, err := proc.Waitid(unix.P_ALL, 0, unix.WEXITED|unix.WNOWAIT|unix.WALL)
		if err != nil {
			return // ECHILD
		}
		if pid == task.Process.PID && !recorded {
			recorded = true
			exit := task.UnknownExit()
			exit.SetStatus(status)
			if task.Cgroup != nil {
				if cg, err := cgfs.Resolve(task.Cgroup.Ref); err == nil {
					task.Judge(cg, &exit)
				}
			}
			_ = dir.WriteExit(exit) // without it, the status reads as unknown
		}
		_, _, _ = proc.Waitid(unix.P_PID, pid, unix.WEXITED|unix.WALL)
	}
}
