package cpuset

import (
	"errors"
	"io/fs"
	"syscall"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

// Making or removing a task takes many steps, and what a crash leaves of it may
// look whole and yet lack its limits. So its name is recorded meanwhile, and
// whoever finds the record removes the task.

func (s *state) setPending(dir string) error {
	err := s.reserve.SetAttr(cgfs.AttrPending, dir)
	if err == nil {
		s.pending = dir
	}
	return err
}

// add makes a task with create, wholly or not at all. It must follow removeUnfinished.
func (s *state) add(dir string, create func() (*cgfs.Group, error)) (*cgroupslib.Group, error) {
	if err := s.setPending(dir); err != nil {
		return nil, err
	}
	g, err := create()
	if err == nil || errors.Is(err, fs.ErrExist) { // a cgroup that was there already is not ours to remove
		err = errs.Join(err, s.setPending(""))
	}
	if err != nil {
		return nil, errs.Join(err, cgfs.Undo(func() error {
			if err := s.load(); err != nil {
				return err
			}
			return s.repair()
		}))
	}
	return (*cgroupslib.Group)(g), nil
}

// removeTask removes seen, the task that had this name before the lock was taken, unless that
// is nil or gone. It never removes another task that has taken the name since.
func (s *state) removeTask(dir string, seen *cgfs.Group) error {
	// There is room to record one pending task. If an earlier one cannot be cleared away,
	// this task is removed without a record.
	canRecord := s.removeUnfinished() == nil
	var g *cgfs.Group
	var err error
	if seen != nil {
		if err = seen.Exists(); err == nil {
			g, err = s.p.find(dir) // it may have been half made then
		}
	}
	if g != nil {
		recorded := canRecord && s.setPending(dir) == nil
		if err = remove(g); recorded {
			err = errs.Join(err, s.setPending(""))
		}
	} else {
		err = ignore(err, cgfs.ErrGone)
	}
	if loadErr := s.load(); loadErr != nil {
		return errs.Join(err, loadErr)
	}
	return errs.Join(err, s.sync())
}

// removeUnfinished removes the pending task and the unfinished reservations. One that holds
// processes is left for Release.
func (s *state) removeUnfinished() error {
	dirs := s.unfinished
	if s.pending != "" && cgfs.CheckName(s.pending) == nil {
		dirs = append(dirs, s.pending)
	}
	for _, dir := range dirs {
		g, _, err := s.p.locate(dir)
		if g != nil {
			err = remove(g)
		}
		if err := ignore(err, syscall.EBUSY); err != nil {
			return err
		}
	}
	if s.pending != "" {
		if err := errs.Join(s.setPending(""), s.load()); err != nil {
			return err
		}
	}
	s.unfinished = nil
	return nil
}
