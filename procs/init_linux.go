package procs

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/internal/sys"
	"github.com/corral/corral/procs/internal/launch"
)

// A task with a PID namespace has an init. That is no process of the task's, but takes its
// orphans, and exits once it is alone and the main process has been reaped.

// ownInit returns the init if the caller must reap it.
func (t *kernelTask) ownInit() *launch.Child {
	if t.child == nil {
		return nil
	}
	return t.child.Init
}

func (t *kernelTask) isInit(s proc.Stat) bool {
	init := t.record.Init
	return init != nil && s.PID == init.PID && s.Start == init.Start
}

func (t *kernelTask) initLives() bool {
	if t.record.Init == nil {
		return false
	}
	s, err := t.record.Init.Stat()
	return err == nil && s.Alive()
}

// killInit has the kernel kill all that is in the namespace. It ignores errors, since the
// task's processes are killed one by one as well.
func (t *kernelTask) killInit() {
	if own := t.ownInit(); own != nil {
		_ = own.Signal(unix.SIGKILL)
	} else if t.record.Init != nil {
		inTurn(func() { _ = t.record.Init.Signal(unix.SIGKILL) })
	}
}

// awaitInit waits for an init that has been killed. It gives up after a while, since the
// kernel keeps one for as long as anybody fails to reap a process of its namespace.
func (t *kernelTask) awaitInit(ctx context.Context) {
	if t.record.Init != nil && t.ownInit() == nil { // watch waits for an init that is the caller's child
		_, _ = sys.PollFor(ctx, supervisorTimeout, func() (gone bool, _ error) {
			inTurn(func() {
				s, err := t.record.Init.Stat()
				gone = !sys.OutOfDescriptors(err) && (err != nil || !s.Alive())
			})
			return gone, nil
		})
	}
}

func (t *kernelTask) reapInit() {
	if own := t.ownInit(); own != nil {
		_, _ = own.Reap() // its status does not matter
	}
}
