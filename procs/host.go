package procs

import (
	"context"
	"io"
	"os"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/seam"
	"github.com/corral/corral/procs/internal/taskstate"
)

// A Host is a machine that runs tasks. Each function of this package is also a method
// of it, and a nil or zero Host is this machine. So a driver that keeps a *Host, and
// calls those methods, can be tested on the one in memory from procstest.NewHost.
type Host seam.Host

// machine is what a Host does once it has checked the arguments. Start, like a task's
// Exec, fails with a *launch.StepError.
type machine interface {
	Start(ctx context.Context, spec Spec) (machineTask, error)
	Attach(ctx context.Context, record *taskstate.Task, helper string) (machineTask, error)
	Recover(ctx context.Context, stateDir, helper string) (machineTask, error)
	Adopt(ctx context.Context, id proc.ID, g *cgfs.Group, helper string) (machineTask, error)
	List(ctx context.Context, parent string) ([]State, error)
	Destroy(ctx context.Context, stateDir string) error

	Find(pid int) (proc.ID, error)
	KillTree(ctx context.Context, id proc.ID) error
	ParseSignal(name string) (syscall.Signal, error)
	Probe(ctx context.Context) (Support, error)

	OpenLog(path string) (*os.File, error)
	// ReadLog copies the last lines, or all if that is negative, until ended says yes.
	ReadLog(ctx context.Context, path string, w io.Writer, lines int, ended func() (bool, error)) error
}

type machineTask = seam.Task[Command, Exit, ProcessInfo]

// kernel is the machine that the caller runs on.
type kernel struct{}

func (h *Host) machine() machine {
	if m := (*seam.Host)(h).Machine(); m != nil {
		return m.(machine)
	}
	return kernel{}
}
