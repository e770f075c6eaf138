// Package seam is the line between the public types of package procs and the machine
// that runs its tasks: Linux, or the host in memory of package procstest.
package seam

import (
	"context"
	"syscall"
	"time"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/procs/internal/taskstate"
)

// Host is the inside of procs.Host. The zero value stands for Linux.
type Host struct{ machine any }

// NewHost takes a value with the methods of the interface machine in package procs,
// which cannot be declared here because it names that package's types.
func NewHost(machine any) *Host { return &Host{machine} }

// Machine returns what NewHost was given, or nil.
func (h *Host) Machine() any {
	if h == nil {
		return nil
	}
	return h.machine
}

// Task is the inside of procs.Task, which checks the arguments and words the errors. The
// type parameters are that package's types of the same names.
type Task[Command, Exit, ProcessInfo any] interface {
	Record() *taskstate.Task
	Cgroup() *cgfs.Group // nil if there is none, or it is gone

	// Closed is closed by Close, Done once Result is known, and Logged once the logs
	// hold all that was written before the main process ended.
	Closed() <-chan struct{}
	Done() <-chan struct{}
	Logged() <-chan struct{}
	Result() (Exit, error)

	Containment() string
	Processes() ([]ProcessInfo, error)
	Signal(sig syscall.Signal) error
	Resize(rows, columns uint16) error
	Exec(ctx context.Context, cmd Command) (Task[Command, Exit, ProcessInfo], error)
	Stop(ctx context.Context, sig syscall.Signal, grace time.Duration, signalAll bool) (Exit, error)
	Close()
}
