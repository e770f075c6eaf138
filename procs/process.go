package procs

import (
	"context"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
)

// A Process is one process's identity. Unlike a PID, it never comes to mean
// another, and may be stored.
type Process struct {
	BootID     string `json:"boot_id"`
	PID        int    `json:"pid"`
	StartTicks uint64 `json:"start_ticks"`

	// Inode is that of its pidfd, or 0 if unknown. From Linux 6.9 it tells apart
	// two holders of a PID that started within the same 10 ms.
	Inode uint64 `json:"pidfd_inode,omitempty"`
}

func publicID(id proc.ID) Process { return Process{id.Boot, id.PID, id.Start, id.Inode} }

// Find returns the identity of the process that has pid now. The error is
// [ErrGone] if there is none, or if pid is a thread's, and matches
// [fs.ErrInvalid] if pid is not positive.
func Find(pid int) (Process, error) {
	return new(Host).Find(pid)
}

// Find is the function [Find], on h.
func (h *Host) Find(pid int) (Process, error) {
	if pid <= 0 {
		return Process{}, wrap("find process", pid, invalid("not a PID"))
	}
	id, err := h.machine().Find(pid)
	return publicID(id), wrap("find process", pid, err)
}

// KillTree kills p and its descendants without a cgroup, and returns once they
// have exited; it reaps none. It stops them first, until no new one appears, so
// that a fork loop cannot outrun it. An orphan is found only if it is still in
// a session that one of them created.
//
// It returns nil if p is gone. PID 1, a kernel thread, the caller and its
// ancestors are refused with an error that matches [fs.ErrInvalid].
func KillTree(ctx context.Context, p Process) error {
	return new(Host).KillTree(ctx, p)
}

// KillTree is the function [KillTree], on h.
func (h *Host) KillTree(ctx context.Context, p Process) error {
	err := errs.NeedContext(ctx)
	if err == nil {
		err = h.machine().KillTree(ctx, p.id())
	}
	return wrap("kill the tree of process", p.PID, err)
}

func (p Process) id() proc.ID {
	return proc.ID{Boot: p.BootID, PID: p.PID, Start: p.StartTicks, Inode: p.Inode}
}
