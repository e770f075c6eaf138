package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnslink"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/durable"
)

// A Machine is where tasks run. Tests fill one with fakes.
type Machine struct {
	Procs    *procs.Host // nil for this machine
	Cgroups  *cgroupslib.Host
	Topology *cpuset.Topology
	NetNS    netnsutil.Option // nil for this machine
}

// Driver is the life cycle of tasks. It keeps nothing in memory, so every call is
// a recovery.
//
// One rule makes it safe to kill at any moment: a task is wanted while its record
// exists. Start writes the record last, Destroy removes it first, and GC removes
// whatever has none. All three do so in an Update, which holds the store's lock.
type Driver struct {
	machine Machine
	tasks   *durable.Store[Record]
	netns   *netnsutil.Store
}

// New returns the driver of a state directory.
func New(dir string, m Machine) (*Driver, error) {
	tasks, err := durable.Open[Record](durable.Config{Dir: dir, Cgroups: m.Cgroups, Procs: m.Procs})
	if err != nil {
		return nil, err
	}
	netns, err := netnsutil.NewStore(tasks.ID(), m.NetNS)
	return &Driver{m, tasks, netns}, err
}

// Start runs a task, or fails and leaves nothing.
func (d *Driver) Start(ctx context.Context, c Config) error {
	dir, err := d.tasks.Dir(c.Name)
	if err = errors.Join(err, c.check()); err != nil {
		return err
	}
	return d.tasks.Update(ctx, func(tx *durable.Tx[Record]) (err error) {
		r := &Record{Config: c}
		spec, err := d.prepare(ctx, tx, r)
		if err != nil {
			return err
		}
		// Unless Save succeeds, Update kills the task and removes its cgroup and
		// directory. The namespace is ours to delete.
		defer func() {
			if err != nil {
				err = errors.Join(err, d.disconnect(ctx, c.Name))
			}
		}()
		if spec.NetNS, err = d.connect(ctx, r); err != nil {
			return err
		}
		if spec.Sandbox, err = c.sandbox(); err != nil {
			return err
		}
		spec.Argv, spec.Env, spec.Dir, spec.User = c.Argv, c.Env, c.Dir, c.User
		spec.Timeout, spec.CPUTime = c.Timeout, c.CPUTime
		spec.StdoutLog = &procs.Log{Path: filepath.Join(dir, "stdout"), MaxBytes: c.LogBytes, MaxFiles: c.LogFiles}
		spec.StderrLog = &procs.Log{Path: filepath.Join(dir, "stderr"), MaxBytes: c.LogBytes, MaxFiles: c.LogFiles}

		task, err := d.machine.Procs.Start(ctx, spec)
		if spec.CPUTime > 0 && errors.Is(err, cgroupslib.ErrUnavailable) {
			if err = r.doWithout("CPUTime", errors.Unwrap(err)); err == nil {
				spec.CPUTime = 0
				task, err = d.machine.Procs.Start(ctx, spec)
			}
		}
		if err != nil {
			return err
		}
		defer task.Close() // it runs on, under its supervisor
		return tx.Save(c.Name, *r)
	})
}

// prepare makes the task's cgroup and directory. It notes in r what the task gets.
func (d *Driver) prepare(ctx context.Context, tx *durable.Tx[Record], r *Record) (procs.Spec, error) {
	parent, err := tx.Parent(ctx)
	if err != nil {
		return procs.Spec{}, err
	}
	limits, skipped, err := parent.Group.Enforceable(r.Limits)
	for _, s := range skipped {
		err = errors.Join(err, r.doWithout(s.Field, s.Err))
	}
	pick := func(free cpuset.Set) (_ cpuset.Set, err error) {
		if r.Reserved = r.CPUs; r.Cores > 0 {
			r.Reserved, err = d.machine.Topology.Pick(free, r.Cores)
		}
		return r.Reserved, err
	}
	if r.Cores == 0 && r.CPUs.IsEmpty() {
		pick = nil // the task shares CPUs
	} else if parent.Partition == nil {
		pick, err = nil, errors.Join(err, r.doWithout("CPUs", parent.Unavailable))
	}
	if err != nil {
		return procs.Spec{}, err
	}
	return tx.Prepare(ctx, r.Name, limits, pick)
}

func (d *Driver) netnsName(task string) string { return d.tasks.ID() + "-" + task }

// connect makes the task's network namespace, if it wants one, and returns its path.
func (d *Driver) connect(ctx context.Context, r *Record) (string, error) {
	// A crash may have left a namespace under this name.
	if err := d.disconnect(ctx, r.Name); err != nil || !r.NetNS && !r.Address.IsValid() {
		return "", err
	}
	path, err := d.netns.Create(ctx, d.netnsName(r.Name))
	if errors.Is(err, fs.ErrPermission) {
		return "", r.doWithout("NetNS", err)
	}
	if err == nil && r.Address.IsValid() {
		_, err = netnslink.Veth(ctx, path, r.veth())
	}
	return path, err
}

// disconnect deletes the task's namespace and its link, even if ctx has ended.
func (d *Driver) disconnect(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	// Whoever may not delete a namespace has made none.
	return ignore(d.netns.Delete(ctx, d.netnsName(name)), fs.ErrPermission)
}

// withTask recovers a task, which any earlier process may have started, and calls f.
// The error is procs.ErrGone if the task ended with nobody looking.
func (d *Driver) withTask(ctx context.Context, name string, f func(*procs.Task) error) error {
	task, err := d.tasks.Recover(ctx, name)
	if err != nil {
		return err
	}
	defer task.Close()
	return f(task)
}

// unknownExit is that of a task that outlived its supervisor, or died in a reboot.
var unknownExit = procs.Exit{Code: -1, OOMKills: -1}

// Wait returns when the task's main process has ended.
func (d *Driver) Wait(ctx context.Context, name string) (procs.Exit, error) {
	exit := unknownExit
	err := d.withTask(ctx, name, func(task *procs.Task) (err error) {
		exit, err = task.Wait(ctx)
		return err
	})
	return exit, ignore(err, procs.ErrGone)
}

// Stop ends all the task's processes. Its exit, logs and CPUs stay until Destroy.
//
// It first records when the grace period ends, so that GC can finish a stop that
// crashed. Of several stops, the earliest end counts.
func (d *Driver) Stop(ctx context.Context, name string, sig os.Signal, grace time.Duration) (procs.Exit, error) {
	deadline := time.Now().Add(grace)
	var task *procs.Task
	err := d.tasks.Update(ctx, func(tx *durable.Tx[Record]) error {
		r, err := d.tasks.Load(name)
		if err == nil && (r.StopBy.IsZero() || deadline.Before(r.StopBy)) {
			r.StopBy = deadline
			err = tx.Save(name, r)
		}
		if err == nil { // after the Update, the name might be a later task's
			task, err = d.tasks.Recover(ctx, name)
		}
		return err
	})
	if err != nil {
		return unknownExit, ignore(err, procs.ErrGone)
	}
	defer task.Close()
	return task.Stop(ctx, sig, grace) // without the lock, as the grace period may be long
}

// Destroy removes all there is of a task. It kills one that runs only if forced.
func (d *Driver) Destroy(ctx context.Context, name string, force bool) error {
	return d.tasks.Update(ctx, func(tx *durable.Tx[Record]) error {
		if !force {
			err := d.withTask(ctx, name, func(task *procs.Task) error {
				if _, ended := task.Exit(); !ended {
					return fmt.Errorf("task %s is running: stop it, or use -f", name)
				}
				return nil
			})
			if ignore(err, procs.ErrGone) != nil {
				return err
			}
		}
		if err := tx.Remove(ctx, name); err != nil {
			return err // the task may still be running, and need its network
		}
		return d.disconnect(ctx, name)
	})
}

// Swept is what GC removed.
type Swept struct {
	Tasks      []string `json:"tasks"`
	Cgroups    []string `json:"cgroups"`
	Namespaces []string `json:"namespaces"`
}

// GC finishes what a crash interrupted. One failure does not stop the rest.
func (d *Driver) GC(ctx context.Context) (swept Swept, err error) {
	err = d.tasks.Update(ctx, func(tx *durable.Tx[Record]) error {
		names, err := d.tasks.Names()
		if err != nil {
			return err
		}
		swept.Tasks, swept.Cgroups, err = tx.Sweep(ctx)
		var namespaces []string
		for _, name := range names {
			err = errors.Join(err, d.finishStop(ctx, name))
			namespaces = append(namespaces, d.netnsName(name))
		}
		// The lock keeps starts out, so a new namespace needs no grace period.
		report, netnsErr := d.netns.Reconcile(ctx, wanting(namespaces), netnsutil.WithGrace(0))
		swept.Namespaces = report.Removed
		return errors.Join(err, ignore(netnsErr, fs.ErrPermission))
	})
	return swept, err
}

// finishStop kills a task if the grace period of a stop has run out.
func (d *Driver) finishStop(ctx context.Context, name string) error {
	r, err := d.tasks.Load(name)
	if err != nil || r.StopBy.IsZero() || time.Now().Before(r.StopBy) {
		return err
	}
	return ignore(d.withTask(ctx, name, func(task *procs.Task) error {
		_, err := task.Stop(ctx, os.Kill, 0)
		return err
	}), procs.ErrGone)
}

func wanting(names []string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return names, nil }
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
