package oomscore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// Get returns a process's oom_score_adj. The error matches syscall.ESRCH and
// fs.ErrNotExist if there is no such process, and fs.ErrInvalid if pid is not positive.
func Get(pid int) (int, error) {
	var score int
	err := withProcess(pid, func() (err error) {
		score, err = sys.OOMScore(pid)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("get the OOM score of process %d: %w", pid, err)
	}
	return score, nil
}

// Set sets a process's oom_score_adj, from -1000 (never killed) to 1000 (killed
// first). Children that it already has keep theirs; to give a task a score from its
// first instruction, use the Spec of package procs.
func Set(pid, score int) error {
	err := sys.CheckOOMScore(score)
	if err == nil {
		err = withProcess(pid, func() error { return writeScore(pid, score) })
	}
	if err != nil {
		return fmt.Errorf("set the OOM score of process %d to %d: %w", pid, score, err)
	}
	return nil
}

func writeScore(pid, score int) error {
	f, err := os.OpenFile(sys.OOMScoreFile(pid), os.O_WRONLY, 0)
	if err == nil {
		_, err = f.WriteString(strconv.Itoa(score))
		f.Close()
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w (it takes the process's owner or root, and lowering a score takes CAP_SYS_RESOURCE)", err)
	}
	return err
}

func withProcess(pid int, use func() error) error {
	if pid <= 0 {
		return errs.Invalidf("want a PID above 0")
	}
	if runtime.GOOS != "linux" {
		return errors.ErrUnsupported
	}
	err := use()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return errs.Mark(syscall.ESRCH, fs.ErrNotExist)
	}
	return err
}
