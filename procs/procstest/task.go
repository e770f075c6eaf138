package procstest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/seam"
	"github.com/corral/corral/procs/internal/taskstate"
)

type machineTask = seam.Task[procs.Command, procs.Exit, procs.ProcessInfo]

// A task is the inside of a procs.Task on a Host.
type task struct {
	family
	starter bool // it came from Start or Exec, and so has the streams

	closed  chan struct{}
	done    chan struct{} // closed when the next two are set
	exit    procs.Exit
	exitErr error
}

// newTask needs the host's lock.
func (p *Process) newTask(record *taskstate.Task, cgroup *cgfs.Group) *task {
	t := &task{family: family{p, record, cgroup}, closed: make(chan struct{}), done: make(chan struct{})}
	if p.host.open[t] = true; p.main.alive() {
		p.tasks = append(p.tasks, t)
	}
	return t
}

func (t *task) Record() *taskstate.Task     { return t.record }
func (t *task) Cgroup() *cgfs.Group         { return t.cgroup }
func (t *task) Closed() <-chan struct{}     { return t.closed }
func (t *task) Done() <-chan struct{}       { return t.done }
func (t *task) Logged() <-chan struct{}     { return t.p.judged }
func (t *task) Result() (procs.Exit, error) { return t.exit, t.exitErr }

func (t *task) Containment() string {
	defer t.p.host.lock()()
	return string(t.containment())
}

func (t *task) Processes() ([]procs.ProcessInfo, error) {
	var pids []int
	for _, m := range t.members() {
		pids = append(pids, m.id.PID)
	}
	if owns(t.record, t.cgroup) {
		var err error
		if pids, err = t.cgroup.Procs(); err != nil {
			return nil, cgfs.IgnoreGone(err)
		}
	}
	defer t.p.host.lock()()
	list := []procs.ProcessInfo{}
	for _, pid := range slices.Sorted(slices.Values(pids)) {
		info := procs.ProcessInfo{Process: procs.Process{BootID: t.p.host.bootID, PID: pid}, Parent: 1}
		if m := t.p.host.members[pid]; m != nil { // or else it is from cgrouptest
			info.StartTicks, info.Name, info.UserTime, info.RSS = m.id.Start, m.name, m.cpu, int64(m.memory)
		}
		list = append(list, info)
	}
	return list, nil
}

func (t *task) Signal(sig syscall.Signal) error {
	defer t.p.host.lock()()
	switch m := t.p.main; {
	case !m.alive():
		return procs.ErrGone
	case sig == syscall.SIGKILL:
		m.kill()
	default:
		m.signal(sig)
	}
	return nil
}

func (t *task) Resize(rows, columns uint16) error {
	defer t.p.host.lock()()
	if !t.starter || t.p.spec.Terminal == nil {
		return errs.Invalidf("it has none")
	}
	if !t.p.main.alive() {
		return procs.ErrGone
	}
	old := t.p.terminal
	if t.p.resize(rows, columns); t.p.terminal != old {
		t.p.main.signal(signalNamed("SIGWINCH"))
	}
	return nil
}

func (t *task) Exec(ctx context.Context, cmd procs.Command) (machineTask, error) {
	of := t.p.spec
	spec := procs.Spec{
		Argv: cmd.Argv, Env: cmd.Env, Dir: cmp.Or(cmd.Dir, of.Dir), Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr,
		Terminal: cmd.Terminal, DieWithCaller: cmd.DieWithCaller, Cgroup: of.Cgroup, IfOccupied: procs.Share,
		NetNS: of.NetNS, OOMScoreAdj: of.OOMScoreAdj, User: of.User, Group: of.Group, Groups: of.Groups,
		Umask: of.Umask, Rlimits: of.Rlimits, Sandbox: of.Sandbox, Helper: of.Helper,
	}
	if cmd.Env == nil {
		spec.Env = of.Env
	}
	switch {
	case t.record.Adopted():
		err := fmt.Errorf("the user and sandbox of an adopted task are not known: %w", errors.ErrUnsupported)
		return nil, launch.Fail(launch.StepJoin, err)
	case !t.p.main.alive():
		return nil, launch.Fail(launch.StepJoin, procs.ErrGone)
	}
	return t.p.host.start(ctx, spec, t.p)
}

func (t *task) Close() {
	defer t.p.host.lock()()
	t.close()
}

// close needs the host's lock. Only the parent of a process learns of its end from now on.
func (t *task) close() {
	if !t.p.host.open[t] {
		return
	}
	delete(t.p.host.open, t)
	close(t.closed)
	if t.starter {
		t.p.streams.detached = true
	} else {
		t.p.tasks = slices.DeleteFunc(t.p.tasks, func(other *task) bool { return other == t })
	}
}
