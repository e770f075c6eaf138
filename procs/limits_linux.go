package procs

import (
	"errors"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/job"
)

// limits returns the time limits of a spec that has been checked.
func (s *Spec) limits() job.Limits {
	limits := job.Limits{Timeout: s.Timeout, CPUTime: s.CPUTime, Signal: syscall.SIGTERM, Grace: s.TimeLimitGrace}
	if sig, ok := s.TimeLimitSignal.(syscall.Signal); ok {
		limits.Signal = sig
	}
	return limits
}

// checkCPUTime refuses a limit that could not be enforced.
func (s *Spec) checkCPUTime() error {
	if s.CPUTime == 0 {
		return nil
	}
	g := (*cgfs.Group)(s.Cgroup)
	if g == nil || s.IfOccupied == Share {
		return cannotLimitCPU(errSharedCPU)
	}
	if _, err := job.CPUTime(g); errors.Is(err, cgfs.ErrUnavailable) {
		return cannotLimitCPU(err)
	}
	return nil // entering the cgroup reports whatever else is wrong with it
}

var errSharedCPU = errors.New("it takes a cgroup that the task has to itself")

func cannotLimitCPU(why error) error {
	return errs.Mark(cgfs.Unavailablef("CPUTime cannot be enforced: %w", why), errors.ErrUnsupported)
}

// takeBaseline records what the cgroup has counted so far, which is not this task's.
func (s *starter) takeBaseline() error {
	c := s.record.Cgroup
	switch err := job.Baseline(s.cgroup.group, c); {
	case err != nil || s.spec.CPUTime == 0:
		return err
	case !c.Exclusive:
		return cannotLimitCPU(errSharedCPU)
	case !c.Unused && !c.Usage.CPUTime.Valid:
		return cannotLimitCPU(errors.New("the cgroup's CPU time cannot be read"))
	}
	return nil
}
