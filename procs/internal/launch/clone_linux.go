package launch

import (
	"context"
	"errors"
	"os"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/vfork"
)

// errNoClone means that a clone ran nothing, and that another way may succeed.
var errNoClone = errors.New("this host cannot clone the child as asked")

// A clone runs a script in a child, and waits until that has called execve.
type clone struct {
	script
	args  vfork.Args
	pidfd atomic.Int32 // the kernel sets it, and the PID in birth, before the child runs
}

// newClone writes the script for a child that shares this process's memory. The child is
// born in the program's v2 cgroup, if it has one and intoCgroup is set; otherwise it
// joins that by a write, which is much slower.
func newClone(p *Program, socket int, intoCgroup bool, r *report) (*clone, error) {
	c := &clone{script: script{files: &p.Files, socket: socket, report: r, calls: make([]vfork.Call, 0, 128), labels: make([]label, 0, 48)}}
	c.pidfd.Store(-1)
	c.args = vfork.Args{
		// The child shares the table of descriptors at first, so that if it is born
		// frozen it keeps nobody's pipe or lock open.
		Flags:      unix.CLONE_VM | unix.CLONE_VFORK | unix.CLONE_CLEAR_SIGHAND | unix.CLONE_FILES | unix.CLONE_PIDFD | unix.CLONE_PARENT_SETTID,
		PidFD:      uint64(c.address(at(&c.pidfd))),
		ParentTID:  uint64(c.address(at(&c.birth.PID))),
		ExitSignal: uint64(unix.SIGCHLD),
	}
	if c.inCgroup = intoCgroup && p.Cgroup != nil && p.Cgroup.Unified != 0; c.inCgroup {
		c.args.Flags |= unix.CLONE_INTO_CGROUP
		c.args.Cgroup = uint64(p.Files.number(p.Cgroup.Unified))
	}
	return c, p.write(&c.script)
}

// newSibling is newClone for a helper. The child is that of the helper's parent.
//
// It gets a copy of the helper's memory, and shares only what it reports in. The OOM
// killer spares a child that shares its parent's memory, but would take this one and
// the helper together, and count that in the caller's cgroup.
func newSibling(p *Program, socket int, intoCgroup bool) (*clone, error) {
	r, err := shared[report](1)
	if err != nil {
		return nil, err
	}
	c, err := newClone(p, socket, intoCgroup, &r[0])
	if err != nil {
		return nil, err
	}
	c.args.Flags = c.args.Flags&^unix.CLONE_VM | unix.CLONE_PARENT
	c.args.ExitSignal = 0 // it gets the helper's
	calls, err := shared[vfork.Call](len(c.calls))
	copy(calls, c.calls)
	c.memory, c.calls = append(c.memory, c.calls), calls
	return c, err
}

// shared returns memory that a fork does not copy. It lasts as long as the process.
func shared[T any](count int) ([]T, error) {
	memory, err := unix.Mmap(-1, 0, count*int(unsafe.Sizeof(*new(T))), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), count), nil
}

// run returns when the child has called execve or ended. There is a child to reap if
// pid is not 0.
//
// If ctx ends while the child is held up, as in a cgroup that has just been frozen,
// the child is killed; and rescue, if not nil, is called until it has died.
func (c *clone) run(ctx context.Context, rescue func(pid int)) (pid int, err error) {
	returned, watched := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(watched)
		for pause := time.Duration(0); ; pause = 5 * time.Millisecond {
			select {
			case <-returned:
				return
			case <-time.After(pause):
			}
			// Until there is a PID, the pidfd may yet be withdrawn. The PID is safe
			// to use, since nobody reaps the child before run returns.
			if pid := atomic.LoadInt32(&c.birth.PID); pid != 0 {
				_ = unix.PidfdSendSignal(int(c.pidfd.Load()), unix.SIGKILL, nil, 0) // fails if it has ended
				if rescue != nil {
					rescue(int(pid))
				}
			}
		}
	})
	pid, errno := vfork.Clone(&c.args, c.calls, &c.failed)
	runtime.KeepAlive(c)
	close(returned)
	if !stop() {
		<-watched
		if pid != 0 {
			return pid, Fail(StepClone, ctx.Err())
		}
	}
	switch {
	case errno != 0:
		// The kernel lacks clone3, a filter hides it, or the cgroup refuses. What
		// is tried next will say why, if it fails too.
		return 0, errors.Join(errNoClone, os.NewSyscallError("clone3", unix.Errno(errno)))
	case !c.calls[0].Begun:
		// Some kernels kill every clone into a cgroup whose cgroup.kill was ever written.
		return pid, errNoClone
	}
	return pid, c.outcome()
}
