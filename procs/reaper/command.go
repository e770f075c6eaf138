package reaper

import (
	"fmt"
	"io/fs"
	"os/exec"
	"sync"

	"github.com/corral/corral/procs/internal/children"
)

// Run is cmd.Run for a process that may have a [Reaper]. Like [StartCommand] and
// [Hold], it also works without one, and on any OS.
func Run(cmd *exec.Cmd) error {
	wait, err := StartCommand(cmd)
	if err != nil {
		return err
	}
	return wait()
}

// StartCommand is cmd.Start for a process that may have a [Reaper]. Call wait in
// place of cmd.Wait; further calls return the same result. Until then the
// command's status is kept for it, and orphans are reaped as usual.
func StartCommand(cmd *exec.Cmd) (wait func() error, err error) {
	if cmd == nil {
		return nil, fmt.Errorf("reaper: start a nil command: %w", fs.ErrInvalid)
	}
	pid, err := children.Fork(func() (int, error) {
		if err := cmd.Start(); err != nil {
			return 0, err
		}
		return cmd.Process.Pid, nil
	})
	if err != nil {
		return nil, err
	}
	return sync.OnceValue(func() error {
		defer children.Release(pid)
		return cmd.Wait()
	}), nil
}

// Hold calls f, and keeps the [Reaper] from the children that f both starts and
// waits for. It is for code that cannot use [Run], such as another library.
// Orphans stay zombies until f returns, so f should be brief. Calls may overlap
// and nest, and delay no start.
func Hold(f func() error) error {
	if f == nil {
		return fmt.Errorf("reaper: hold for a nil function: %w", fs.ErrInvalid)
	}
	defer children.Pause()()
	return f()
}
