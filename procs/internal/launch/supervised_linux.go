package launch

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/job"
	"github.com/corral/corral/procs/internal/taskstate"
)

// supervision is what a supervisor is told beside the program.
type supervision struct {
	ID       string // of the task
	Cgroup   *taskstate.Cgroup
	StateDir FD // the supervisor shares its lock until the start is decided
	Memory   FD // the file of taskstate.Supervisor.EnvFD
	Limits   job.Limits
	Logs     []Log
}

// A Log is one for the supervisor to write. Its descriptors must be lasting ones.
type Log struct {
	Pipe, Dir FD
	Name      string
	MaxBytes  int64
	MaxFiles  int
}

// A Supervisor is the caller's side of a supervised start.
type Supervisor struct {
	// These are for Start.
	Binary string          // "" is the caller's own
	Cgroup *cgfs.Group     // where the supervisor runs; nil is the caller's
	Dir    *taskstate.Dir  // locked
	Task   *taskstate.Task // completed and recorded by Start
	Limits job.Limits
	Logs   []Log

	// These are from Start, as far as it got. The caller must reap the first and
	// close the second, and after an error kill both.
	Child *Child
	Main  *proc.FD

	config supervision
	env    FD
}

// Start runs a supervisor, which starts the program and stays as its parent. The task
// is on record before the program runs. It may be called again after a failure.
func (s *Supervisor) Start(ctx context.Context, p *Program) (err error) {
	s.Child, s.Main = nil, nil
	if s.env == 0 {
		s.config = supervision{ID: s.Task.ID, Cgroup: s.Task.Cgroup, Limits: s.Limits, Logs: s.Logs}
		if s.config.StateDir, err = p.Files.Dup(s.Dir.FD()); err != nil {
			return Fail(StepState, err)
		}
		if s.env, err = p.keepEnvInMemory(); err != nil {
			return Fail(StepSupervisor, err)
		}
		s.config.Memory = s.env
	}
	h, err := s.spawn(ctx, &p.Files)
	if err != nil {
		return Fail(StepSupervisor, err)
	}
	s.Child = h.Child
	if err := s.Dir.ReserveExit(); err != nil { // while the supervisor comes up
		h.conn.Close()
		return Fail(StepState, err)
	}
	s.Task.Supervisor.Process, s.Task.Supervisor.EnvFD = h.ID(), p.Files.inherited(s.env)
	err = h.exchange(ctx, &order{Program: p, Supervise: &s.config}, func(msg header) error {
		if err := s.open(msg); err != nil || !msg.Ready || s.Main == nil {
			return err
		}
		return unlessDead(s.Main, s.record(p))
	})
	if errors.Is(err, errHungUp) || err == nil && s.Main == nil {
		err = h.explainDeath(ctx, Fail(StepSupervisor, ErrDied))
	}
	return Fail(StepSupervisor, err)
}

// record does what is left to do before the program may run.
func (s *Supervisor) record(p *Program) (err error) {
	if err := p.finishFromOutside(s.Main.ID().PID); err != nil {
		return err
	}
	if s.Task.Setting, err = p.Store(); err != nil {
		return err
	}
	s.Task.Process, s.Task.Started = s.Main.ID(), time.Now().UTC()
	return Fail(StepState, s.Dir.WriteTask(s.Task))
}

// open finds the processes that the supervisor has announced, if any.
func (s *Supervisor) open(msg header) (err error) {
	if msg.PID != 0 {
		s.Main, err = proc.OpenChild(s.Child.ID().PID, int(msg.PID))
	}
	if err != nil || msg.Init == 0 {
		return err
	}
	init, err := proc.OpenChild(s.Child.ID().PID, int(msg.Init))
	if err != nil {
		return err
	}
	s.Task.Init = new(init.ID())
	return init.Close()
}

func (s *Supervisor) spawn(ctx context.Context, files *Table) (*helper, error) {
	binary := cmp.Or(s.Binary, SelfExe)
	if s.Cgroup == nil {
		defer blockStopSignal()()
		return spawn(binary, supervisorName, files)
	}
	entry, err := s.Cgroup.OpenEntry()
	if err != nil {
		return nil, err
	}
	defer entry.Close()
	// All its threads must be in the cgroup, so it is started as a task would be.
	return connect(files, func(fds []int) (child *Child, err error) {
		p := &Program{Path: binary, Argv: []string{supervisorName}, Env: helperEnv(supervisorName), IsSupervisor: true}
		p.Files.Floor = len(fds)
		defer p.Files.Close()
		given := make([]FD, len(fds))
		for i, fd := range fds {
			if first := slices.Index(fds, fd); first < i {
				given[i] = given[first]
			} else if given[i], err = p.Files.Dup(fd); err != nil {
				return nil, err
			}
		}
		p.Stdio, p.Extra = [3]FD(given), given[3:]
		if err = p.SetCgroup(entry, false); err == nil {
			child, err = p.start(ctx, binary, nil)
		}
		if s.Child = child; err != nil {
			return nil, &StepError{StepSupervisor, err}
		}
		return child, nil
	})
}

// keepEnvInMemory puts the environment where the supervisor's user can read it, under
// /proc/PID/fd, and where no disk sees it.
func (p *Program) keepEnvInMemory() (FD, error) {
	fd, err := unix.MemfdCreate("environ", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "environ")
	defer file.Close()
	if _, err := file.Write(pack(p.Env)); err != nil {
		return 0, err
	}
	env, err := p.Files.Dup(fd)
	if err == nil {
		p.Files.Lasting = append(p.Files.Lasting, env)
	}
	return env, err
}
