package procstest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/internal/testing/cgfake"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/taskstate"
)

// start runs a task, or a command beside one.
func (h *Host) start(ctx context.Context, spec procs.Spec, beside *Process) (machineTask, error) {
	spec.Argv, spec.Env = slices.Clone(spec.Argv), slices.Clone(spec.Env)
	p := &Process{host: h, spec: spec, cgroup: (*cgfs.Group)(spec.Cgroup), beside: beside}
	p.record = &taskstate.Task{Version: taskstate.Version, ID: rand.Text(), Setting: json.RawMessage("{}")}
	p.judged = make(chan struct{})
	t, script, err := p.launch(ctx)
	if err != nil {
		return nil, launch.Fail(launch.StepSpec, err)
	}
	p.run(script)
	return t, nil
}

// launch makes the processes, or undoes all that it did.
func (p *Process) launch(ctx context.Context) (t *task, script Script, err error) {
	if err := cmp.Or(errs.CheckContext(ctx), checkSpec(p.spec)); err != nil {
		return nil, script, err
	}
	endTurn, err := p.host.takeTurn(ctx)
	if err != nil {
		return nil, script, err
	}
	defer endTurn()
	if isClosed(p.host.over) {
		return nil, script, fmt.Errorf("the test has ended: %w", fs.ErrClosed)
	}
	var undo rollback
	defer func() {
		if err != nil {
			undo.run()
		}
	}()
	if err := p.openStreams(&undo); err != nil {
		return nil, script, launch.Fail(launch.StepStdio, err)
	}
	if err := p.takeStateDir(ctx, &undo); err != nil {
		return nil, script, launch.Fail(launch.StepState, err)
	}
	if err := p.takeCgroup(ctx, &undo); err != nil {
		return nil, script, launch.FailToEnter(p.cgroup, err)
	}
	if err := checkEntry((*cgfs.Group)(p.spec.SupervisorCgroup)); err != nil {
		return nil, script, launch.Fail(launch.StepSupervisor, err)
	}
	defer p.host.lock()()
	if script, err = p.findScript(); err == nil {
		err = p.exec(script)
	}
	if err != nil {
		p.main.end(0, 0) // either may be nil
		p.daemon.end(0, 0)
		return nil, script, err
	}
	p.host.started = append(p.host.started, p)
	if p.beside != nil {
		p.beside.commands = append(p.beside.commands, p)
	}
	p.watch()
	t = p.newTask(p.record, p.cgroup)
	t.starter = true
	return t, script, nil
}

// A rollback undoes the steps of a start, last first.
type rollback []func()

func (r *rollback) add(undo func()) { *r = append(*r, undo) }

func (r *rollback) run() {
	for _, undo := range slices.Backward(*r) {
		undo()
	}
}

func (h *Host) takeTurn(ctx context.Context) (end func(), err error) {
	end = func() { <-h.turn }
	select {
	case h.turn <- struct{}{}: // a free turn is taken even if ctx has ended
		return end, nil
	default:
	}
	select {
	case h.turn <- struct{}{}:
		return end, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

var rlimits = strings.Fields("as core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack")

// checkSpec refuses what package launch does on Linux, as far as no file decides it.
func checkSpec(s procs.Spec) error {
	switch {
	case len(s.Argv) == 0 || s.Argv[0] == "":
		return errs.Invalidf("Argv is empty")
	case strings.Contains(strings.Join(slices.Concat(s.Argv, s.Env, s.Groups, []string{s.Dir, s.NetNS, s.User, s.Group}), ""), "\x00"):
		return errs.Invalidf("Argv, Env, a path or a name holds a NUL")
	case s.Umask != nil && *s.Umask&^fs.ModePerm != 0:
		return errs.Invalidf("Umask %#o is not from 0 to 0777", uint32(*s.Umask))
	case s.CPUTime > 0 && (s.Cgroup == nil || s.IfOccupied == procs.Share):
		return errs.Mark(cgfs.Unavailablef("CPUTime takes a cgroup that the task has to itself"), errors.ErrUnsupported)
	case s.OOMScoreAdj != nil && sys.CheckOOMScore(*s.OOMScoreAdj) != nil:
		return fmt.Errorf("OOM score %d: %w", *s.OOMScoreAdj, sys.CheckOOMScore(*s.OOMScoreAdj))
	}
	unused := slices.Clone(rlimits)
	for _, l := range s.Rlimits {
		i := slices.Index(unused, strings.TrimPrefix(strings.ToLower(l.Resource), "rlimit_"))
		if i < 0 || l.Soft > l.Hard {
			return launch.Fail(launch.StepRlimits, errs.Invalidf("%.32q is unknown, is limited twice, or has a soft limit above the hard one", l.Resource))
		}
		unused = slices.Delete(unused, i, i+1)
	}
	return cmp.Or(checkCgroup((*cgfs.Group)(s.Cgroup)), checkCgroup((*cgfs.Group)(s.SupervisorCgroup)), launch.Fail(launch.StepSandbox, s.Sandbox.Validate()))
}

// checkCgroup keeps a fake host from killing what is in a real cgroup.
func checkCgroup(g *cgfs.Group) error {
	if g != nil && cgfake.Of(g) == nil {
		return errs.Invalidf("a host from procstest takes only the fake cgroups of cgrouptest")
	}
	return nil
}

// checkEntry returns why a process could not enter g, which may be nil.
func checkEntry(g *cgfs.Group) error {
	if g == nil {
		return nil
	}
	entry, err := g.OpenEntry()
	if err == nil {
		entry.Close()
	}
	return err
}

// takeCgroup deals with the cgroup's occupants, and marks it as the task's.
func (p *Process) takeCgroup(ctx context.Context, undo *rollback) error {
	g := p.cgroup
	if g == nil {
		return nil
	}
	if err := checkEntry(g); err != nil {
		return err
	}
	previous, err := g.Attr(cgfs.AttrTask)
	if err != nil {
		return err
	}
	mark := cgfs.SharedTask
	if p.spec.IfOccupied != procs.Share {
		mark = p.record.ID
		if err := p.vacate(ctx, previous); err != nil {
			return err
		}
	}
	if p.beside == nil {
		p.host.marking <- struct{}{}
		err := g.SetAttr(cgfs.AttrTask, mark)
		if <-p.host.marking; err != nil {
			return err
		}
		undo.add(func() { _ = g.SetAttr(cgfs.AttrTask, previous) }) // it fails only if the cgroup is gone
	}
	p.record.Cgroup = &taskstate.Cgroup{Ref: g.Ref(), Exclusive: mark == p.record.ID, OOMKills: taskstate.CountOOMKills(g)}
	p.before, _ = p.spec.Cgroup.Stats() // a counter that is missing is not valid
	if p.spec.CPUTime > 0 && !p.before.CPU.Total.Valid {
		return errs.Mark(cgfs.Unavailablef("CPUTime cannot be enforced, as the cgroup counts none"), errors.ErrUnsupported)
	}
	return nil
}

// vacate empties the cgroup, whose mark names the task owner, if the spec allows.
func (p *Process) vacate(ctx context.Context, owner string) error {
	if populated, err := p.cgroup.Populated(); !populated {
		return err
	} else if p.spec.IfOccupied == procs.Refuse {
		return fmt.Errorf("it is %w", procs.ErrOccupied)
	}
	for _, old := range p.host.Started() {
		if old.record.ID == owner {
			return old.destroy(ctx)
		}
	}
	return p.cgroup.Kill(ctx)
}

func (p *Process) findScript() (Script, error) {
	s, ok := p.host.scripts[p.spec.Argv[0]]
	if !ok {
		s, ok = p.host.scripts[filepath.Base(p.spec.Argv[0])]
	}
	switch {
	case p.beside != nil && !p.beside.main.alive():
		return s, launch.Fail(launch.StepJoin, procs.ErrGone)
	case !ok:
		return s, launch.Fail(procs.StepExec, fmt.Errorf("%w (no script of that name is installed)", syscall.ENOENT))
	case s.FailStep != "" || s.FailErr != nil:
		return s, launch.Fail(cmp.Or(s.FailStep, procs.StepExec), cmp.Or(s.FailErr, fs.ErrPermission))
	}
	return s, nil
}

// exec makes the processes and records the task. It needs the host's lock.
func (p *Process) exec(s Script) (err error) {
	if p.spec.StateDir != "" {
		p.record.Supervisor = &taskstate.Supervisor{Process: p.host.newID(), StateDir: taskstate.Text(p.spec.StateDir)}
	}
	if b := p.spec.Sandbox; b != nil && b.Isolation != nil && b.Isolation.PID && p.beside == nil {
		p.record.Init = new(p.host.newID())
	}
	if p.main, err = p.fork(s); err == nil && s.Daemon {
		p.daemon, err = p.fork(s)
	}
	if err != nil {
		return err
	}
	p.record.Process, p.record.Started = p.main.id, time.Now().UTC()
	if p.spec.Terminal != nil {
		p.resize(p.spec.Terminal.Rows, p.spec.Terminal.Columns)
	}
	if p.spec.StateDir != "" {
		return launch.Fail(launch.StepState, writeRecord(p.spec.StateDir, taskstate.TaskFile, p.record))
	}
	return nil
}

func (p *Process) resize(rows, columns uint16) {
	p.terminal = procs.TerminalSize{Rows: cmp.Or(rows, 24), Columns: cmp.Or(columns, 80)}
}

// run plays the script.
func (p *Process) run(s Script) {
	greet := func() { // a write that fails shows in the exit
		_, _ = io.WriteString(p.Stdout(), s.Stdout)
		_, _ = io.WriteString(p.Stderr(), s.Stderr)
	}
	if s.Run == nil {
		greet()
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	p.host.goroutines.Go(func() {
		<-p.main.dead
		cancel()
	})
	p.host.goroutines.Go(func() {
		code := 1 // if Run calls t.Fatal
		defer func() { p.Exit(code) }()
		greet()
		code = s.Run(ctx, p)
	})
}
