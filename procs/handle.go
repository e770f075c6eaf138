package procs

import (
	"context"
	"encoding/json"
	"strconv"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/taskstate"
)

// A Handle names a task for another process, or a later run of this one. It is
// a versioned value that round-trips through encoding/json, and through any
// codec that uses MarshalBinary. It holds neither arguments nor environment.
// Compare handles with [Handle.Equal].
type Handle struct {
	_      [0]func()       // two decoded copies would differ under ==
	record *taskstate.Task // never changed
}

// Process returns the identity of the task's main process.
func (h Handle) Process() Process {
	if h.record == nil {
		return Process{}
	}
	return publicID(h.record.Process)
}

// Equal reports whether two handles name the same task.
func (h Handle) Equal(other Handle) bool {
	return h.Process() == other.Process() && (h.record == nil || h.record.ID == other.record.ID)
}

func (h Handle) wrap(op string, err error) error {
	return wrap(op, "task "+strconv.Itoa(h.Process().PID), err)
}

// MarshalJSON encodes the handle; the zero Handle is null.
func (h Handle) MarshalJSON() ([]byte, error) { return json.Marshal(h.record) }

// UnmarshalJSON decodes a handle, or fails with [ErrBadHandle].
func (h *Handle) UnmarshalJSON(data []byte) error {
	if h == nil {
		return wrap("decode", "handle", invalid("nil pointer"))
	}
	if string(data) == "null" {
		*h = Handle{}
		return nil
	}
	record, err := taskstate.ParseTask(data)
	if err == nil {
		h.record = record
	}
	return wrap("decode", "handle", err)
}

// MarshalBinary is MarshalJSON.
func (h Handle) MarshalBinary() ([]byte, error) { return h.MarshalJSON() }

// UnmarshalBinary is UnmarshalJSON.
func (h *Handle) UnmarshalBinary(data []byte) error { return h.UnmarshalJSON(data) }

// An AttachOption changes what [Attach], [Recover] and [Adopt] do.
type AttachOption func(*attachOptions)

type attachOptions struct{ helper string }

// WithHelper names the dedicated helper binary for [Task.Exec], as Spec.Helper does.
func WithHelper(path string) AttachOption { return func(o *attachOptions) { o.helper = path } }

func newAttachOptions(opts []AttachOption) (o attachOptions) {
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	return o
}

// Attach gets a task back, in any process and any number of times. It sends no
// signal. If the main process has ended, Wait returns at once: with the exit
// that a supervisor recorded, even before a reboot, or else with -1. If there
// is neither a record nor any process left to stop, the error is [ErrGone].
func Attach(ctx context.Context, handle Handle, opts ...AttachOption) (*Task, error) {
	return new(Host).Attach(ctx, handle, opts...)
}

// Attach is the function [Attach], on h.
func (h *Host) Attach(ctx context.Context, handle Handle, opts ...AttachOption) (*Task, error) {
	if handle.record == nil {
		return nil, wrap("attach to", "the zero handle", ErrBadHandle)
	}
	t, err := newTask(h.machine().Attach(ctx, handle.record, newAttachOptions(opts).helper))
	return t, handle.wrap("attach to", err)
}

// Recover is Attach for a caller that has only the task's state directory, as
// after dying in the middle of Start. It waits for a start that is under way.
// The error matches [fs.ErrNotExist] if no task was started there.
func Recover(ctx context.Context, stateDir string, opts ...AttachOption) (*Task, error) {
	return new(Host).Recover(ctx, stateDir, opts...)
}

// Recover is the function [Recover], on h.
func (h *Host) Recover(ctx context.Context, stateDir string, opts ...AttachOption) (*Task, error) {
	if err := checkDirCall(ctx, stateDir); err != nil {
		return nil, wrap("recover", stateDir, err)
	}
	t, err := newTask(h.machine().Recover(ctx, stateDir, newAttachOptions(opts).helper))
	return t, wrap("recover", stateDir, err)
}

// State describes a state directory.
type State struct {
	Dir     string
	Handle  Handle
	Running bool  // the main process lives
	Exit    *Exit // nil unless one is recorded

	// Err says why the directory could not be read. It matches [fs.ErrNotExist] if
	// that holds no task, and [ErrGone] if the task was lost: it ended with no
	// supervisor to record how.
	Err error
}

// List describes each directory in parent as a state directory, sorted by name.
// A missing parent has none.
//
// It waits for a start that is under way, or a directory that is stuck, for three
// seconds or half the time that ctx has left. That State's Err then matches
// [context.DeadlineExceeded], and the others are not affected.
func List(ctx context.Context, parent string) ([]State, error) {
	return new(Host).List(ctx, parent)
}

// List is the function [List], on h.
func (h *Host) List(ctx context.Context, parent string) ([]State, error) {
	if err := checkDirCall(ctx, parent); err != nil {
		return nil, wrap("list", parent, err)
	}
	states, err := h.machine().List(ctx, parent)
	return states, wrap("list", parent, err)
}

// Destroy kills the task of a state directory, waits for its supervisor to end,
// and removes the records, and the directory if nothing else is in it. It
// returns nil if the directory is gone already. The cgroup stays.
//
// Records that cannot be read are an error and stay, as their task may be running.
func Destroy(ctx context.Context, stateDir string) error {
	return new(Host).Destroy(ctx, stateDir)
}

// Destroy is the function [Destroy], on h.
func (h *Host) Destroy(ctx context.Context, stateDir string) error {
	err := checkDirCall(ctx, stateDir)
	if err == nil {
		err = h.machine().Destroy(ctx, stateDir)
	}
	return wrap("destroy", stateDir, err)
}

// Adopt makes a task of processes that were started some other way, to be
// waited for and stopped. It reaps nothing.
//
// With a nil group the task is p and its descendants. With a group it is all
// that the group holds, and p, which must be among them, is the main process;
// the zero Process picks the oldest. An empty group gives [ErrGone]. PID 1, the
// caller and whatever holds either are refused.
func Adopt(ctx context.Context, p Process, g *cgroupslib.Group, opts ...AttachOption) (*Task, error) {
	return new(Host).Adopt(ctx, p, g, opts...)
}

// Adopt is the function [Adopt], on h.
func (h *Host) Adopt(ctx context.Context, p Process, g *cgroupslib.Group, opts ...AttachOption) (*Task, error) {
	t, err := newTask(h.machine().Adopt(ctx, p.id(), (*cgfs.Group)(g), newAttachOptions(opts).helper))
	if g != nil {
		return t, wrap("adopt cgroup", g, err)
	}
	return t, wrap("adopt process", p.PID, err)
}

// checkDirCall refuses the arguments of a call on a directory, if they could never work.
func checkDirCall(ctx context.Context, path string) error {
	if path == "" {
		return invalid("no directory")
	}
	return errs.Join(checkPathLength(path), errs.NeedContext(ctx))
}
