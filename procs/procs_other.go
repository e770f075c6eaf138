//go:build !linux

package procs

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs/internal/taskstate"
)

type system struct{}

var errUnsupported = errors.ErrUnsupported

func start(context.Context, Spec) (*Task, error) { return nil, wrap("start", "task", errUnsupported) }

func attach(context.Context, *taskstate.Task, attachOptions) (*Task, error) {
	return nil, errUnsupported
}

func adopt(context.Context, Process, *cgroupslib.Group, attachOptions) (*Task, error) {
	return nil, errUnsupported
}

func recoverTask(context.Context, string, attachOptions) (*Task, error) { return nil, errUnsupported }
func list(context.Context, string) ([]State, error)                     { return nil, errUnsupported }
func destroy(context.Context, string) error                             { return errUnsupported }
func killTree(context.Context, Process) error                           { return errUnsupported }
func openLog(string) (*os.File, error)                                  { return nil, errUnsupported }
func probe(context.Context) (Support, error)                            { return Support{}, errUnsupported }

func readLog(context.Context, string, io.Writer, logOptions) error { return errUnsupported }

func (t *Task) exec(context.Context, Command) (*Task, error) {
	return nil, t.wrap("exec in", errUnsupported)
}

func (*Task) stop(context.Context, os.Signal, time.Duration, stopOptions) (Exit, error) {
	return unknownExit, errUnsupported
}

func (*Task) containment() Containment          { return ByTree }
func (*Task) signal(os.Signal) error            { return errUnsupported }
func (*Task) processes() ([]ProcessInfo, error) { return nil, errUnsupported }
func (*Task) resize(TerminalSize) error         { return errUnsupported }
func (*Task) close()                            {}
