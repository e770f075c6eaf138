package main

// What can be done with a task between its start and its removal.

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/netnsutil/netnslink"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/durable"
)

// The states of a task's main process.
const (
	running = "running"
	exited  = "exited"
	lost    = "lost"    // it has ended, and nobody saw how
	damaged = "damaged" // its records cannot be read
)

// Status is a task at one moment.
type Status struct {
	Record
	State       string              `json:"state"`
	PID         int                 `json:"pid,omitempty"`
	Containment procs.Containment   `json:"containment,omitempty"`
	Cgroup      cgroupslib.Location `json:"cgroup,omitzero"`
	Exit        *procs.Exit         `json:"exit,omitempty"`
	Error       string              `json:"error,omitempty"`

	err error
}

// Inspect describes a task.
func (d *Driver) Inspect(ctx context.Context, name string) (s Status) {
	s.Record, s.err = d.tasks.Load(name)
	if s.Name = name; s.err == nil {
		s.err = d.withTask(ctx, name, func(task *procs.Task) error {
			s.State, s.PID, s.Containment = running, task.PID(), task.Containment()
			if g := task.Cgroup(); g != nil {
				s.Cgroup = g.Location()
			}
			if exit, ended := task.Exit(); ended && exit.Code < 0 {
				s.State = lost
			} else if ended {
				s.State, s.Exit = exited, &exit
			}
			return nil
		})
	}
	if errors.Is(s.err, procs.ErrGone) {
		s.State, s.err = lost, nil
	} else if s.err != nil {
		s.State, s.Error = damaged, s.err.Error()
	}
	return s
}

// List describes every task, by name.
func (d *Driver) List(ctx context.Context) ([]Status, error) {
	names, err := d.tasks.Names()
	list := []Status{}
	for _, name := range names {
		if s := d.Inspect(ctx, name); !errors.Is(s.err, durable.ErrNoTask) { // else removed meanwhile
			list = append(list, s)
		}
	}
	return list, errors.Join(err, ctx.Err())
}

// Signal sends sig to the task's main process.
func (d *Driver) Signal(ctx context.Context, name string, sig os.Signal) error {
	return d.withTask(ctx, name, func(task *procs.Task) error { return task.Signal(sig) })
}

// Exec runs a command beside the task. What it leaves running ends with the task.
func (d *Driver) Exec(ctx context.Context, name string, cmd procs.Command) (procs.Exit, error) {
	exit := unknownExit
	err := d.withTask(ctx, name, func(task *procs.Task) error {
		cmd.DieWithCaller = true
		command, err := task.Exec(ctx, cmd)
		if err != nil {
			return err
		}
		defer command.Close()
		if exit, err = command.Wait(ctx); ctx.Err() != nil {
			exit, err = command.Stop(ctx, nil, 0)
		}
		return err
	})
	return exit, err
}

// Logs copies a task's output: its last lines, or all if that is negative. With follow it
// goes on until the task ends, and writes to both writers at once.
func (d *Driver) Logs(ctx context.Context, name string, stdout, stderr io.Writer, lines int, follow bool) error {
	if _, err := d.tasks.Load(name); err != nil {
		return err
	}
	dir, err := d.tasks.Dir(name)
	if err != nil {
		return err
	}
	var tail procs.LogOption
	if lines >= 0 {
		tail = procs.Tail(lines)
	}
	read := func(file string, w io.Writer, until procs.LogOption) error {
		return d.machine.Procs.ReadLog(ctx, filepath.Join(dir, file), w, tail, until)
	}
	if follow {
		err := d.withTask(ctx, name, func(task *procs.Task) error {
			second := make(chan error)
			go func() { second <- read("stderr", stderr, procs.Follow(task)) }()
			return errors.Join(read("stdout", stdout, procs.Follow(task)), <-second)
		})
		if !errors.Is(err, procs.ErrGone) {
			return err
		}
	}
	return errors.Join(read("stdout", stdout, nil), read("stderr", stderr, nil))
}

// Usage is what a task uses. Without a cgroup it has only its processes' figures.
type Usage struct {
	Cgroup    cgroupslib.Stats    `json:"cgroup"`
	Processes []procs.ProcessInfo `json:"processes"`
	Network   *netnslink.Counters `json:"network,omitzero"`
	// Final is what it had used when it ended, which outlasts its cgroup.
	Final *procs.Usage `json:"final,omitzero"`
}

// Stats takes one sample.
func (d *Driver) Stats(ctx context.Context, name string) (u Usage, err error) {
	err = d.withTask(ctx, name, func(task *procs.Task) (err error) {
		if exit, ended := task.Exit(); ended {
			u.Final = &exit.Usage
		}
		if u.Processes, err = task.Processes(); err == nil && task.Cgroup() != nil {
			u.Cgroup, err = task.Cgroup().Stats()
		}
		if err == nil {
			u.Network, err = d.traffic(ctx, name)
		}
		return err
	})
	return u, err
}

// traffic returns nil for a task without a link of its own.
func (d *Driver) traffic(ctx context.Context, name string) (*netnslink.Counters, error) {
	r, err := d.tasks.Load(name)
	if err != nil || !r.Address.IsValid() {
		return nil, err
	}
	path, err := d.netns.Path(d.netnsName(name))
	if err != nil {
		return nil, err
	}
	traffic, err := netnslink.Stats(ctx, path)
	if err != nil {
		return nil, ignore(err, fs.ErrNotExist) // best effort did without the namespace
	}
	return &traffic.Total, nil
}
