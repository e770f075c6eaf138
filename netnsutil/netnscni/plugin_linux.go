package netnscni

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sys"
)

// maxMessage is how much of a plugin's own words an error quotes.
const maxMessage = 1000

// RunPlugin runs a plugin, which inherits a lock on the attachment's directory as descriptor
// 3, and passes it on to its children. The lock is held while any of them runs, even
// if this process dies, so no DEL can overtake an ADD that is still taking a lease.
func (a *attachment) RunPlugin(ctx context.Context, plugin string, stdin []byte, env []string, started func()) ([]byte, error) {
	lock, err := os.Open(a.dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := a.awaitPlugins(ctx, lock); err != nil {
		return nil, fmt.Errorf("wait for an earlier plugin: %w", err)
	}
	_ = os.Chtimes(a.dir, time.Time{}, time.Now()) // without it, an orphan only gets less time

	var stdout, stderr limitedBuffer
	cmd := exec.Command(plugin)
	cmd.Env, cmd.ExtraFiles = env, []*os.File{lock}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = time.Second // a daemon that the plugin started may keep the pipes
	if err := cmd.Start(); err != nil {
		sys.Unlock(int(lock.Fd()))
		return nil, err
	}
	started()
	killed := awaitExit(ctx, cmd.Process.Pid, func() {
		_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL) // the group has at least its unreaped leader
		_ = a.killPlugins(lock)                       // the next run tries again
	})
	err = cmd.Wait()
	if a.killed = killed; killed { // the lock stays with whatever is still dying
		return nil, fmt.Errorf("killed%s: %w", quote(stderr.data), ctx.Err())
	}
	sys.Unlock(int(lock.Fd())) // what the plugin left running is meant to stay
	var refusal types.Error
	switch {
	case cmd.ProcessState == nil:
		return nil, err
	case stdout.overflowed:
		return nil, fmt.Errorf("its output is over %d bytes", maxJSON)
	case cmd.ProcessState.Success():
		return stdout.data, checkNoNulls(stdout.data)
	case json.Unmarshal(stdout.data, &refusal) == nil && refusal.Msg != "":
		refusal.Msg, refusal.Details = fmt.Sprintf("%.*s", maxMessage, refusal.Msg), fmt.Sprintf("%.*s", maxMessage, refusal.Details)
		return nil, &refusal
	}
	return nil, fmt.Errorf("%v%s%s", cmd.ProcessState, quote(stdout.data), quote(stderr.data))
}

// awaitExit waits for a child to end, but does not reap it, so that its ID stays its
// own for as long as kill may run. It calls kill if ctx ends first, and says so.
func awaitExit(ctx context.Context, pid int, kill func()) (killed bool) {
	done := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { defer close(done); kill() })
	for errors.Is(unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	if stop() {
		return false
	}
	<-done
	return true
}

// awaitPlugins takes the lock that running plugins hold. Those whose caller has died
// are killed when their time is up.
func (a *attachment) awaitPlugins(ctx context.Context, lock *os.File) error {
	info, err := lock.Stat()
	if err != nil {
		return err
	}
	deadline := time.Now().Add(a.runtime.orphanTimeout - max(0, time.Since(info.ModTime())))
	if a.killed { // one pass misses a process that is in the middle of a fork or an execve
		deadline = time.Now()
	}
	return sys.Poll(ctx, func() (bool, error) {
		if locked, err := sys.TryLock(int(lock.Fd())); locked || err != nil || time.Now().Before(deadline) {
			return locked, err
		}
		return false, a.killPlugins(lock)
	})
}

// killPlugins kills the processes that have inherited the lock, and have the
// attachment's container ID in their environment.
func (a *attachment) killPlugins(lock *os.File) error {
	dir, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(int(lock.Fd())))
	if err != nil {
		return err
	}
	entries, err := os.ReadDir("/proc")
	failures := []error{err}
	for _, entry := range entries {
		process := "/proc/" + entry.Name()
		if target, _ := os.Readlink(process + "/fd/3"); target == dir && entry.IsDir() {
			failures = append(failures, killIfPlugin(process, a.ContainerID))
		}
	}
	return errs.Join(failures...)
}

// killIfPlugin opens /proc/PID first: a signal sent through it cannot reach a later
// process with the same ID.
func killIfPlugin(process, containerID string) error {
	f, err := os.Open(process)
	if err != nil {
		return ignoreAbsent(err)
	}
	defer f.Close()
	env, err := os.ReadFile(process + "/environ")
	if bytes.Contains(env, []byte("CNI_CONTAINERID="+containerID+"\x00")) {
		err = unix.PidfdSendSignal(int(f.Fd()), unix.SIGKILL, nil, 0)
	}
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return ignoreAbsent(err)
}

// A limitedBuffer drops what is written beyond maxJSON.
type limitedBuffer struct {
	data       []byte
	overflowed bool
}

func (b *limitedBuffer) Write(p []byte) (int, error) {
	room := maxJSON - len(b.data)
	b.data, b.overflowed = append(b.data, p[:min(room, len(p))]...), b.overflowed || len(p) > room
	return len(p), nil
}

// quote returns the start of a plugin's output as part of an error's text.
func quote(output []byte) string {
	if output = bytes.TrimSpace(output); len(output) == 0 {
		return ""
	}
	return fmt.Sprintf(": %.*q", maxMessage, output)
}
