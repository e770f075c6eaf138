package procstest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/capset"
	"github.com/corral/corral/procs/internal/taskstate"
	"github.com/corral/corral/procs/sandbox"
)

// machine has the methods that package procs calls, which a Host does not export.
type machine struct{ h *Host }

func (m machine) Start(ctx context.Context, spec procs.Spec) (machineTask, error) {
	return m.h.start(ctx, spec, nil)
}

// find returns the task or command whose main process is id, or nil.
func (h *Host) find(id proc.ID) *Process {
	defer h.lock()()
	if i := slices.IndexFunc(h.started, func(p *Process) bool { return p.main.id == id }); i >= 0 {
		return h.started[i]
	}
	return nil
}

func (m machine) Attach(ctx context.Context, record *taskstate.Task, _ string) (machineTask, error) {
	if err := errs.CheckContext(ctx); err != nil {
		return nil, err
	}
	p := m.h.find(record.Process)
	if p == nil {
		return nil, procs.ErrGone
	}
	var cgroup *cgfs.Group
	var err error
	if record.Cgroup != nil {
		if cgroup, err = cgfs.Resolve(record.Cgroup.Ref); cgfs.IgnoreGone(err) != nil {
			return nil, err
		}
	}
	unlock := m.h.lock()
	t, running := p.newTask(record, cgroup), p.main.alive()
	unlock()
	if running {
		return t, nil
	}
	<-p.judged
	if t.exit, err = m.h.readExit(record); errors.Is(err, fs.ErrNotExist) {
		if err = nil; len(t.members()) == 0 {
			err = procs.ErrGone
		}
	}
	if close(t.done); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (m machine) Adopt(ctx context.Context, id proc.ID, g *cgfs.Group, helper string) (machineTask, error) {
	err := cmp.Or(errs.CheckContext(ctx), checkCgroup(g))
	record := &taskstate.Task{Version: taskstate.Version, ID: rand.Text(), Process: id}
	if err == nil && g != nil {
		err = m.adoptCgroup(record, g)
	}
	if err = cmp.Or(err, checkKillable(record.Process)); err != nil {
		return nil, err
	}
	if p := m.h.find(record.Process); p != nil {
		record.Started = p.record.Started
	} else if living, _ := m.Find(record.Process.PID); living == record.Process {
		return nil, errNoMain
	}
	return m.Attach(ctx, record, helper)
}

var errNoMain = fmt.Errorf("a host from procstest can adopt only the main process of one of its tasks: %w", errors.ErrUnsupported)

func (m machine) adoptCgroup(record *taskstate.Task, g *cgfs.Group) error {
	pids, err := g.Procs()
	switch wanted := record.Process; {
	case err != nil:
		return err
	case wanted != proc.ID{} && !slices.Contains(pids, wanted.PID):
		return errs.Invalidf("process %d is not in it", wanted.PID)
	case len(pids) == 0:
		return fmt.Errorf("it is empty: %w", procs.ErrGone)
	case wanted == proc.ID{}:
		if record.Process, err = m.Find(slices.Min(pids)); err != nil {
			return errNoMain
		}
	}
	record.Cgroup = &taskstate.Cgroup{Ref: g.Ref(), Exclusive: true}
	owner, err := g.Attr(cgfs.AttrTask)
	if err == nil && owner != "" && owner != cgfs.SharedTask {
		record.ID = owner
		return nil
	}
	return cmp.Or(err, g.SetAttr(cgfs.AttrTask, record.ID))
}

func checkKillable(id proc.ID) error {
	if id.PID <= 1 || id.Boot == "" || id.PID == os.Getpid() {
		return errs.Invalidf("PID %d is init or the caller, or its identity is incomplete", id.PID)
	}
	return nil
}

// Find knows the caller too, whose identity is how a driver learns the boot ID.
func (m machine) Find(pid int) (proc.ID, error) {
	defer m.h.lock()()
	if living := m.h.members[pid]; living != nil {
		return living.id, nil
	} else if pid == os.Getpid() {
		return proc.ID{Boot: m.h.bootID, PID: pid, Start: 1}, nil
	}
	return proc.ID{}, procs.ErrGone
}

func (m machine) KillTree(_ context.Context, id proc.ID) error {
	if err := checkKillable(id); err != nil {
		return err
	}
	defer m.h.lock()()
	if living := m.h.members[id.PID]; living != nil && living.id == id {
		living.signal(syscall.SIGKILL) // a daemon is no descendant
	}
	return nil
}

func (machine) ParseSignal(name string) (syscall.Signal, error) {
	sig, err := procs.ParseSignal(name)
	if !errors.Is(err, errors.ErrUnsupported) {
		return sig, errors.Unwrap(err)
	}
	if n, err := strconv.ParseUint(name, 10, 8); err == nil && n <= 64 {
		sig = syscall.Signal(n)
	} else {
		sig = signalNamed("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG"))
	}
	if sig == 0 {
		return 0, fs.ErrInvalid
	}
	return sig, nil
}

// Probe describes root on a recent kernel, except that no foreign exit can be learnt.
func (machine) Probe(ctx context.Context) (procs.Support, error) {
	if err := errs.CheckContext(ctx); err != nil {
		return procs.Support{}, err
	}
	const landlockABI = 6
	return procs.Support{
		Helper: true, Direct: true, Terminal: true, User: true, NetNS: true, LowerOOMScore: true, RaiseRlimits: true, Isolation: true, UserNS: true,
		Sandbox: sandbox.Support{NoNewPrivs: true, Capabilities: capset.Named.Names(), Landlock: landlockABI, Truncate: true},
	}, nil
}
