package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/corral/corral/backoff"
	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/netnsutil"
	"github.com/corral/corral/netnsutil/netnslink"
	"github.com/corral/corral/procs"
)

// Driver is the life cycle of tasks. It keeps nothing in memory, so every call is
// a recovery.
//
// One rule makes it safe to kill at any moment: a task is wanted while its record
// exists. Start writes the record last, Destroy removes it first, and GC removes
// whatever has none. All three hold the state directory's lock.
type Driver struct {
	state    stateDir
	host     *cgroupslib.Host
	topology *cpuset.Topology
	netns    *netnsutil.Store
}

// Start runs a task, or fails and leaves nothing.
func (d *Driver) Start(ctx context.Context, c Config) (err error) {
	if err := c.check(); err != nil {
		return err
	}
	unlock, err := d.state.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := d.state.record(c.Name); err == nil {
		return fmt.Errorf("task %s: %w", c.Name, fs.ErrExist)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	p, err := d.claimParent(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, d.clear(ctx, p, c.Name), d.retireParent(ctx))
		}
	}()
	if err := d.clear(ctx, p, c.Name); err != nil { // a crash may have left some
		return err
	}
	record := Record{Config: c}
	spec := procs.Spec{Argv: c.Argv, Env: c.Env, Dir: c.Dir, User: c.User, StateDir: d.state.procsDir(c.Name)}
	if spec.Sandbox, err = c.sandbox(); err != nil {
		return err
	}
	if err := d.isolate(ctx, p, &record, &spec); err != nil {
		return err
	}
	if err := os.Mkdir(d.state.path(c.Name, ""), 0o700); err != nil {
		return err
	}
	spec.StdoutLog = &procs.Log{Path: d.state.path(c.Name, "stdout"), MaxBytes: c.LogBytes, MaxFiles: c.LogFiles}
	spec.StderrLog = &procs.Log{Path: d.state.path(c.Name, "stderr"), MaxBytes: c.LogBytes, MaxFiles: c.LogFiles}
	spec.Timeout, spec.CPUTime = c.Timeout, c.CPUTime
	task, err := procs.Start(ctx, spec)
	if spec.CPUTime > 0 && errors.Is(err, cgroupslib.ErrUnavailable) {
		if err = record.doWithout("CPUTime", errors.Unwrap(err)); err == nil {
			spec.CPUTime = 0
			task, err = procs.Start(ctx, spec)
		}
	}
	if err != nil {
		return err
	}
	defer task.Close()
	return d.state.save(record)
}

// isolate makes the task's cgroup and namespace, and puts them in spec.
func (d *Driver) isolate(ctx context.Context, p *parent, r *Record, spec *procs.Spec) error {
	limits, skipped, err := p.group.Enforceable(r.Limits)
	for _, s := range skipped {
		err = errors.Join(err, r.doWithout(s.Field, s.Err))
	}
	reserve := r.Cores > 0 || !r.CPUs.IsEmpty()
	if reserve && p.partition == nil {
		err = errors.Join(err, r.doWithout("CPUs", p.lacks))
	}
	if err != nil {
		return err
	}
	switch name := cgroupName(r.Name); {
	case !reserve || p.partition == nil:
		spec.Cgroup, err = p.create(ctx, name, limits)
	case r.Cores > 0:
		pick := func(free cpuset.Set) (cpuset.Set, error) { return d.topology.Pick(free, r.Cores) }
		spec.Cgroup, r.Reserved, err = p.partition.ReserveFunc(ctx, name, pick, limits)
	default:
		r.Reserved = r.CPUs
		spec.Cgroup, err = p.partition.Reserve(ctx, name, r.CPUs, limits)
	}
	if err != nil {
		return err
	}
	if spec.SupervisorCgroup, err = p.supervisors(ctx); err != nil || !r.NetNS && !r.Address.IsValid() {
		return err
	}
	spec.NetNS, err = d.netns.Create(ctx, d.netnsName(r.Name))
	if errors.Is(err, fs.ErrPermission) {
		return r.doWithout("NetNS", err)
	}
	if err == nil && r.Address.IsValid() { // the link goes when the namespace is deleted
		_, err = netnslink.Veth(ctx, spec.NetNS, r.veth())
	}
	return err
}

// Recover gets a task back, to wait for, signal, exec in or measure; close it
// afterwards. The error is procs.ErrGone if the task ended with nobody looking.
func (d *Driver) Recover(ctx context.Context, name string) (*procs.Task, error) {
	if _, err := d.state.record(name); err != nil {
		return nil, err
	}
	task, err := procs.Recover(ctx, d.state.procsDir(name))
	if err != nil {
		if _, removed := d.state.record(name); removed != nil { // by a Destroy meanwhile
			return nil, removed
		}
	}
	return task, err
}

// unknownExit is that of a task that outlived its supervisor, or died in a reboot.
var unknownExit = procs.Exit{Code: -1, OOMKills: -1}

// Wait returns when the task's main process has ended.
func (d *Driver) Wait(ctx context.Context, name string) (procs.Exit, error) {
	task, err := d.Recover(ctx, name)
	if err != nil {
		return unknownExit, ignore(err, procs.ErrGone)
	}
	defer task.Close()
	return task.Wait(ctx)
}

// Signal sends sig to the task's main process.
func (d *Driver) Signal(ctx context.Context, name string, sig os.Signal) error {
	task, err := d.Recover(ctx, name)
	if err != nil {
		return err
	}
	defer task.Close()
	return task.Signal(sig)
}

// Exec runs a command beside the task. What it leaves running ends with the task.
func (d *Driver) Exec(ctx context.Context, name string, cmd procs.Command) (procs.Exit, error) {
	task, err := d.Recover(ctx, name)
	if err != nil {
		return unknownExit, err
	}
	defer task.Close()
	cmd.DieWithCaller = true
	command, err := task.Exec(ctx, cmd)
	if err != nil {
		return unknownExit, err
	}
	defer command.Close()
	exit, err := command.Wait(ctx)
	if ctx.Err() != nil {
		return command.Stop(ctx, nil, 0)
	}
	return exit, err
}

// Logs copies a task's output: its last lines, or all if that is negative. With follow it
// goes on until the task ends, and writes to both writers at once.
func (d *Driver) Logs(ctx context.Context, name string, stdout, stderr io.Writer, lines int, follow bool) error {
	if _, err := d.state.record(name); err != nil {
		return err
	}
	var opts []procs.LogOption
	if lines >= 0 {
		opts = append(opts, procs.Tail(lines))
	}
	read := func(file string, w io.Writer) error { return procs.ReadLog(ctx, d.state.path(name, file), w, opts...) }
	if follow {
		task, err := d.Recover(ctx, name)
		if err == nil {
			defer task.Close()
			opts = append(opts, procs.Follow(task))
			second := make(chan error)
			go func() { second <- read("stderr", stderr) }()
			return errors.Join(read("stdout", stdout), <-second)
		} else if !errors.Is(err, procs.ErrGone) {
			return err
		}
	}
	return errors.Join(read("stdout", stdout), read("stderr", stderr))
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
	task, err := d.Recover(ctx, name)
	if err != nil {
		return u, err
	}
	defer task.Close()
	if exit, ended := task.Exit(); ended {
		u.Final = &exit.Usage
	}
	if u.Processes, err = task.Processes(); err == nil && task.Cgroup() != nil {
		u.Cgroup, err = task.Cgroup().Stats()
	}
	if err == nil {
		u.Network, err = d.traffic(ctx, name)
	}
	return u, err
}

// traffic returns nil for a task without a link of its own.
func (d *Driver) traffic(ctx context.Context, name string) (*netnslink.Counters, error) {
	r, err := d.state.record(name)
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

// Stop ends all the task's processes. Its exit, logs and CPUs stay until Destroy.
func (d *Driver) Stop(ctx context.Context, name string, sig os.Signal, grace time.Duration) (procs.Exit, error) {
	task, err := d.beginStop(ctx, name, time.Now().Add(grace))
	if err != nil {
		return unknownExit, ignore(err, procs.ErrGone)
	}
	defer task.Close()
	return task.Stop(ctx, sig, grace) // unlocked, as the grace period may be long
}

// beginStop records the earliest deadline of any stop. It recovers the task under
// the lock, or it might get a later one of the same name.
func (d *Driver) beginStop(ctx context.Context, name string, by time.Time) (*procs.Task, error) {
	unlock, err := d.state.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	r, err := d.state.record(name)
	if err == nil && (r.StopBy.IsZero() || by.Before(r.StopBy)) {
		r.StopBy = by
		err = d.state.save(r)
	}
	if err != nil {
		return nil, err
	}
	return d.Recover(ctx, name)
}

// Destroy removes all there is of a task. It kills one that runs only if forced.
func (d *Driver) Destroy(ctx context.Context, name string, force bool) error {
	unlock, err := d.state.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if !force {
		if status := d.Inspect(ctx, name); status.err != nil {
			return status.err
		} else if status.State == running {
			return fmt.Errorf("task %s is running: stop it, or use -f", name)
		}
	}
	p, err := d.findParent(ctx)
	if err != nil {
		return err
	}
	if err := d.state.forget(name); err != nil {
		return err
	}
	return errors.Join(d.clear(ctx, p, name), d.retireParent(ctx))
}

// clear removes whatever there is of a task that has no record.
func (d *Driver) clear(ctx context.Context, p *parent, name string) error {
	ctx, cancel := finishing(ctx)
	defer cancel()
	return errors.Join(
		d.removeTask(ctx, p, name),
		p.remove(ctx, cgroupName(name)),
		// Whoever may not delete a namespace has made none.
		ignore(d.netns.Delete(ctx, d.netnsName(name)), fs.ErrPermission),
	)
}

// removeTask kills a task and its supervisor, and removes its directory.
func (d *Driver) removeTask(ctx context.Context, p *parent, name string) error {
	dir := d.state.path(name, "")
	if err := procs.Destroy(ctx, d.state.procsDir(name)); errors.Is(err, procs.ErrBadHandle) {
		// Only its cgroup can still tell which processes are the task's.
		g, missing := p.child(cgroupName(name))
		if missing != nil {
			return fmt.Errorf("%w; end any process of the task yourself, and delete %s", err, dir)
		} else if err := g.Kill(ctx); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	// A supervisor that could not be waited for may be writing the exit.
	policy := backoff.Policy{Base: 10 * time.Millisecond, MaxAttempts: 4}
	return policy.Retry(ctx, func(context.Context) error { return os.RemoveAll(dir) })
}

// finishing is for a removal, which a signal must not leave half done.
func finishing(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
}

func ignore(err error, harmless ...error) error {
	if slices.ContainsFunc(harmless, func(h error) bool { return errors.Is(err, h) }) {
		return nil
	}
	return err
}
