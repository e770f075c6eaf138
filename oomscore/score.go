package oomscore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/cgfs"
)

const minScore, maxScore = -1000, 1000

// Get returns a process's oom_score_adj. The error matches syscall.ESRCH and
// fs.ErrNotExist if there is no such process, and fs.ErrInvalid if pid is not positive.
func Get(pid int) (int, error) {
	var score int
	err := withFile(pid, func(file string) error {
		data, err := os.ReadFile(file)
		if err == nil {
			score, err = strconv.Atoi(strings.TrimSpace(string(data)))
		}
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
	err := withFile(pid, func(file string) error {
		if score < minScore || score > maxScore {
			return cgfs.Invalidf("want %d to %d", minScore, maxScore)
		}
		f, err := os.OpenFile(file, os.O_WRONLY, 0)
		if err == nil {
			_, err = f.WriteString(strconv.Itoa(score))
			f.Close()
		}
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w (it takes the process's owner or root, and lowering a score takes CAP_SYS_RESOURCE)", err)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("set the OOM score of process %d to %d: %w", pid, score, err)
	}
	return nil
}

func withFile(pid int, use func(file string) error) error {
	if pid <= 0 {
		return cgfs.Invalidf("want a PID above 0")
	}
	if runtime.GOOS != "linux" {
		return errors.ErrUnsupported
	}
	err := use("/proc/" + strconv.Itoa(pid) + "/oom_score_adj")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return cgfs.Mark(syscall.ESRCH, fs.ErrNotExist)
	}
	return err
}
