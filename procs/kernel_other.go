//go:build !linux

package procs

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/taskstate"
)

var errUnsupported = errors.ErrUnsupported

func (kernel) Start(context.Context, Spec) (machineTask, error) {
	return nil, wrap("start", "task", errUnsupported)
}

func (kernel) Attach(context.Context, *taskstate.Task, string) (machineTask, error) {
	return nil, errUnsupported
}

func (kernel) Adopt(context.Context, proc.ID, *cgfs.Group, string) (machineTask, error) {
	return nil, errUnsupported
}

func (kernel) Recover(context.Context, string, string) (machineTask, error) {
	return nil, errUnsupported
}

func (kernel) ReadLog(context.Context, string, io.Writer, int, func() (bool, error)) error {
	return errUnsupported
}

func (kernel) List(context.Context, string) ([]State, error) { return nil, errUnsupported }
func (kernel) Destroy(context.Context, string) error         { return errUnsupported }
func (kernel) Find(int) (proc.ID, error)                     { return proc.ID{}, errUnsupported }
func (kernel) KillTree(context.Context, proc.ID) error       { return errUnsupported }
func (kernel) ParseSignal(string) (syscall.Signal, error)    { return 0, errUnsupported }
func (kernel) Probe(context.Context) (Support, error)        { return Support{}, errUnsupported }
func (kernel) OpenLog(string) (*os.File, error)              { return nil, errUnsupported }

func forwardable([]os.Signal) ([]os.Signal, error) { return nil, errUnsupported }
