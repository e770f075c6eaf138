package cpuset

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"syscall"

	"github.com/corral/corral/internal/errs"
)

// Affinity returns the online CPUs on which the main thread of a process may
// run. A pid of 0 means the calling process. Here and in [SetAffinity], the error
// matches [syscall.ESRCH] if there is no such process.
func Affinity(pid int) (Set, error) {
	var cpus Set
	err := withPID("get", pid, func(pid int) (err error) {
		cpus, err = threadAffinity(pid)
		return err
	})
	return cpus, err
}

// SetAffinity confines every thread of a process to cpus. A pid of 0 means the
// calling process. If some of cpus are offline or outside the process's cpuset,
// which the kernel would pass over in silence, the affinity is left as it was
// and the error matches [ErrNotAllowed].
//
// Children inherit an affinity, though not the tasks of procs.Start, and any process
// can widen its own. Use a [Partition] to confine a task.
func SetAffinity(pid int, cpus Set) error {
	return withPID("set", pid, func(pid int) error {
		if cpus.IsEmpty() {
			return fmt.Errorf("no CPUs: %w", fs.ErrInvalid)
		}
		// If the threads cannot be listed, not even the main one is changed.
		if _, err := threads(pid); err != nil {
			return err
		}
		if err := setMainThread(pid, cpus); err != nil {
			return err
		}
		return setThreads(pid, cpus)
	})
}

// ResetAffinity lets every thread of a process run on all that its cpuset
// allows, now and later. A pid of 0 means the calling process.
//
// From Linux 6.2 an inherited affinity narrows any cpuset that a process joins.
// procs.Start resets that of its tasks; call this for one that was started otherwise.
func ResetAffinity(pid int) error {
	return withPID("reset", pid, func(pid int) error { return setThreads(pid, everyCPU()) })
}

func everyCPU() Set { return bitmap(nil).addRange(0, MaxID).set() }

func withPID(op string, pid int, f func(pid int) error) error {
	if pid == 0 {
		pid = os.Getpid()
	}
	err := fs.ErrInvalid
	if pid > 0 && pid <= math.MaxInt32 { // the kernel would truncate a larger one to another PID
		err = f(pid)
	}
	if err != nil {
		return fmt.Errorf("cpuset: %s affinity of process %d: %w", op, pid, err)
	}
	return nil
}

// setMainThread gives the main thread all of cpus, or leaves it as it was.
func setMainThread(pid int, cpus Set) error {
	before, err := threadAffinity(pid)
	if err != nil {
		return err
	}
	if err := setThreadAffinity(pid, cpus); errors.Is(err, syscall.EINVAL) {
		return fmt.Errorf("%s: %w", cpus, ErrNotAllowed)
	} else if err != nil {
		return err
	}
	got, err := threadAffinity(pid)
	if err != nil || got == cpus {
		return err
	}
	// The kernel remembers a request, so asking for before would pin a thread
	// that had been free to follow its cpuset.
	err = setThreadAffinity(pid, everyCPU())
	if now, _ := threadAffinity(pid); now != before {
		err = setThreadAffinity(pid, before)
	}
	return errs.Join(fmt.Errorf("%s: %w", cpus.Difference(got), ErrNotAllowed), err)
}

// setThreads goes over the threads until a pass changes none, because one that
// is born meanwhile inherits from a thread that may not have had its turn.
func setThreads(pid int, cpus Set) error {
	const passes = 100
	for range passes {
		tids, err := threads(pid)
		if err != nil {
			return err
		}
		settled := true
		for _, tid := range tids {
			before, _ := threadAffinity(tid)
			if err := setThreadAffinity(tid, cpus); err != nil && !errors.Is(err, syscall.ESRCH) {
				return fmt.Errorf("thread %d: %w", tid, err)
			}
			after, _ := threadAffinity(tid)
			settled = settled && before == after
		}
		if settled {
			return nil
		}
	}
	return fmt.Errorf("its threads keep changing their affinity: %w", syscall.EAGAIN)
}
