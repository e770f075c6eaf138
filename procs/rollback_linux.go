package procs

import (
	"context"
	"time"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
)

// rollBack undoes everything but an eviction, and returns every error.
func (s *starter) rollBack(ctx context.Context) error {
	// The start may have failed for want of descriptors, so give them up first.
	s.program.Files.Close()
	s.streams.abandon()
	if err := s.killChild(ctx); err != nil {
		return err // if a process survived, its records are how to find it
	}
	err := s.cgroup.restoreOwner()
	if s.state != nil && s.state.Created {
		return errs.Join(err, s.state.Remove())
	} else if s.cleared {
		return errs.Join(err, s.state.Clear())
	}
	return err
}

// killChild ends and reaps the child, if there is one, and all that it may have started.
func (s *starter) killChild(ctx context.Context) error {
	child := s.child
	if child == nil {
		return nil
	}
	s.child = nil
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), overtime)
	defer cancel()
	var family proc.Family
	defer family.Release()
	kill := func() error { return errs.Join(s.cgroup.kill(ctx), family.Kill(ctx)) }
	var err error
	if s.supervisor != nil {
		if main := s.supervisor.Main; main != nil {
			family.Add(main.ID()) // in case the supervisor has died
			main.Close()
		}
		// Let the supervisor exit of its own accord, so that it reaps them and not init.
		family.SetSubreaper(child.ID())
		for deadline := time.Now().Add(supervisorTimeout); err == nil && !child.Exited() && time.Now().Before(deadline); {
			err = kill()
			brief, cancel := context.WithTimeout(ctx, 5*time.Millisecond)
			_ = child.Wait(brief) // the loop asks again
			cancel()
		}
		family.SetSubreaper(proc.ID{})
	}
	family.AddOpen(child.FD)
	// The child may join, and fork, just after the cgroup has been emptied.
	err = errs.Join(err, kill(), s.cgroup.kill(ctx))
	child.Discard(ctx) // which works even if all that failed
	return err
}
