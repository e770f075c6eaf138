package launch

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/job"
	"github.com/corral/corral/procs/internal/output"
	"github.com/corral/corral/procs/internal/taskstate"
)

const (
	// A task that ends within shortTask has both its records synced at once.
	shortTask = 20 * time.Millisecond

	// An exit that cannot be written is tried again each writeRetry. A Stop cuts that short,
	// but leaves readers stopLinger to get the exit from memory.
	writeRetry, stopLinger = time.Second, time.Second
)

// takeJob does, before the program runs, all that can fail about its limits and logs.
func (s *supervisor) takeJob(p *Program, config *supervision) error {
	for _, l := range config.Logs {
		log := output.Log{Name: l.Name, MaxBytes: l.MaxBytes, MaxFiles: l.MaxFiles}
		s.logs = append(s.logs, log.Copier(os.NewFile(uintptr(p.Files.number(l.Pipe)), "pipe"), p.Files.number(l.Dir)))
	}
	if s.limits = config.Limits; !s.limits.Any() {
		return nil
	}
	err := s.findCgroup()
	if s.limits.CPUTime == 0 {
		// A cgroup that is gone has nobody to kill, and the task will fail to enter it.
		err = cgfs.IgnoreGone(err)
	} else if err != nil {
		err = cgfs.Unavailablef("CPUTime cannot be enforced, as the supervisor cannot read the cgroup: %w", err)
	}
	return Fail(StepCgroup, err)
}

func (s *supervisor) findCgroup() error {
	if s.task.Cgroup == nil || s.monitor.Cgroup != nil {
		return nil
	}
	return cgfs.Undo(func() (err error) {
		s.monitor.Cgroup, err = cgfs.Resolve(s.task.Cgroup.Ref)
		return err
	})
}

// follow starts to watch the task's memory, enforce its limits and copy its logs. Unless the
// task ends at once, it also syncs the task's record.
func (s *supervisor) follow() {
	_ = s.findCgroup() // without the cgroup, the exit reports its counters as unknown
	s.monitor.Task, s.monitor.Main, s.monitor.Family = &s.task, s.main.FD, &s.family
	if s.main.Init != nil {
		s.task.Init = new(s.main.Init.ID())
		s.family.SetInit(*s.task.Init)
	}
	if s.limits.Any() {
		s.family.AddOpen(s.main.FD)
		if self, err := proc.ReadStat(os.Getpid()); err == nil {
			s.family.SetSubreaper(self.ID())
		}
	}
	s.monitor.Start(true)
	s.monitor.Enforce(s.limits)
	for _, log := range s.logs {
		log.Start(nil)
	}
	ctx, cancel := context.WithTimeout(context.Background(), shortTask)
	defer cancel()
	if s.main.Wait(ctx) != nil {
		s.taskSynced = s.dir.SyncTask() == nil
	}
}

// judge describes the end of the main process, which is not yet reaped.
func (s *supervisor) judge(status syscall.WaitStatus) taskstate.Exit {
	exit := s.task.UnknownExit()
	exit.SetStatus(status)
	if stopSignalSent() {
		s.monitor.Note(taskstate.Stopped)
	}
	s.monitor.Judge(context.Background(), &exit)
	if !exit.Usage.CPUTime.Valid {
		main := s.main.ID().PID
		used, known := job.ChildCPUTime(main)
		rest, err := proc.Descendants(os.Getpid())
		if known && err == nil {
			rest = slices.DeleteFunc(rest, func(p proc.Stat) bool { return p.PID == main || s.task.Init != nil && p.PID == s.task.Init.PID })
			exit.Usage.CPUTime = cgroupslib.Metric[time.Duration]{Value: used + s.orphansCPU + job.CPUTimeOf(rest), Valid: true}
		}
	}
	exit.LogDropped = output.FlushLogs(s.logs)
	return exit
}

// record writes the exit. If the disk will not take it, readers find it in memory, in place
// of the environment, while the supervisor keeps trying.
func (s *supervisor) record(exit taskstate.Exit) {
	written := func() bool {
		err := s.dir.WriteExit(exit, !s.taskSynced)
		return err == nil || errors.Is(err, unix.ENOENT) // the directory has been removed
	}
	if written() {
		return
	}
	// If this fails as well, the exit reads as unknown until it is written.
	if data, err := json.Marshal(exit); err == nil && unix.Ftruncate(s.memory, 0) == nil {
		_, _ = unix.Pwrite(s.memory, data, 0)
	}
	// Stop sends SIGCONT again and again while it waits for the supervisor to end.
	awaited := make(chan os.Signal, 1)
	signal.Notify(awaited, unix.SIGCONT)
	s.retrying.Go(func() {
		for last := false; !last; {
			select {
			case <-time.After(writeRetry):
			case <-awaited:
				if last = true; written() {
					return
				}
				time.Sleep(stopLinger)
			}
			last = written() || last
		}
	})
}
