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
	args vfork.Args

	// Task runs the program. With a PID namespace an intermediate child forks it and the init.
	task, init, intermediate process
}

// A process is one that a clone may make. The kernel sets both fields before it runs.
type process struct {
	pid   *int32 // 0 until then
	pidfd atomic.Int32
}

func (p *process) PID() int { return int(atomic.LoadInt32(p.pid)) }

// kill does nothing until there is a PID, since the pidfd may yet be withdrawn.
func (p *process) kill() {
	if p.PID() != 0 {
		_ = unix.PidfdSendSignal(int(p.pidfd.Load()), unix.SIGKILL, nil, 0) // fails if it has ended
	}
}

// newClone writes the script. The task is born in the program's v2 cgroup, if it has one
// and intoCgroup is set; otherwise it joins that by a write, which is much slower.
//
// With a nil r the child shares this process's memory. Otherwise this is a helper, and
// the child is that of the helper's parent. It then gets a copy of the memory, and
// reports in r. The OOM killer spares a child that shares its parent's memory, but would
// take this one and the helper together, and count that in the caller's cgroup.
func newClone(p *Program, socket int, intoCgroup bool, r *report) (*clone, error) {
	// A child shares the table of descriptors at first, so that if it is born frozen
	// it keeps nobody's pipe or lock open.
	var flags uint64 = unix.CLONE_VFORK | unix.CLONE_CLEAR_SIGHAND | unix.CLONE_FILES | unix.CLONE_PIDFD | unix.CLONE_PARENT_SETTID
	first := flags | unix.CLONE_PARENT
	if r == nil {
		flags |= unix.CLONE_VM
		first, r = flags, new(report)
	}
	// Most scripts fit. Lists that grew would leave garbage, which a supervisor never collects.
	room := 40
	if p.Cgroup != nil {
		room += callsToJoin * len(p.Cgroup.Dirs)
	}
	c := &clone{script: script{files: &p.Files, socket: socket, report: r, calls: make([]vfork.Call, 0, signalCount()+room), labels: make([]label, 0, room)}}
	c.task.pid, c.init.pid, c.intermediate.pid = &r.birth.PID, &r.birth.Init, &r.birth.Intermediate
	task := &c.args
	if c.args = c.argsFor(&c.task, first); p.hasPIDNS() {
		task, c.args = &c.forks.task, c.argsFor(&c.intermediate, first)
		c.forks.task, c.forks.init = c.argsFor(&c.task, flags|unix.CLONE_PARENT), c.argsFor(&c.init, flags|unix.CLONE_PARENT|unix.CLONE_VM)
	}
	if c.inCgroup = intoCgroup && p.Cgroup != nil && p.Cgroup.Unified != 0; c.inCgroup {
		task.Flags |= unix.CLONE_INTO_CGROUP
		task.Cgroup = uint64(p.Files.number(p.Cgroup.Unified))
	}
	if err := p.write(&c.script); err != nil {
		c.own.Close()
		return nil, err
	}
	return c, nil
}

func (c *clone) argsFor(p *process, flags uint64) vfork.Args {
	args := vfork.Args{Flags: flags, PidFD: uint64(c.address(at(&p.pidfd))), ParentTID: uint64(c.address(at(p.pid)))}
	if flags&unix.CLONE_PARENT == 0 { // else it gets its sibling's
		args.ExitSignal = uint64(unix.SIGCHLD)
	}
	return args
}

// newSibling is newClone for a helper.
func newSibling(p *Program, socket int, intoCgroup bool) (*clone, error) {
	r, err := shared[report](1)
	if err != nil {
		return nil, err
	}
	c, err := newClone(p, socket, intoCgroup, &r[0])
	if err != nil {
		return nil, err
	}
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

// run returns when the task has called execve or ended. Whatever it returns, each
// process that has a PID is there to be reaped, and c must live until then.
//
// If ctx ends while the task is held up, as in a cgroup that has just been frozen, it is
// killed; and rescue, if not nil, is called until it has died.
func (c *clone) run(ctx context.Context, rescue func(pid int)) error {
	defer c.own.Close()
	returned, watched := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(watched)
		for pause := time.Duration(0); ; pause = 5 * time.Millisecond {
			select {
			case <-returned:
				return
			case <-time.After(pause):
			}
			c.init.kill()
			// The PID is safe to use, since nobody reaps it before run returns.
			if c.task.kill(); rescue != nil && c.task.PID() != 0 {
				rescue(c.task.PID())
			}
		}
	})
	_, errno := vfork.Clone(&c.args, c.calls, &c.failed)
	runtime.KeepAlive(c)
	close(returned)
	if c.afterRun != nil {
		c.afterRun()
	}
	if !stop() {
		<-watched
		return Fail(StepClone, ctx.Err())
	}
	switch {
	case errno != 0:
		// The kernel lacks clone3, a filter hides it, or the cgroup refuses. What
		// is tried next will say why, if it fails too.
		*c.task.pid, *c.intermediate.pid = 0, 0
		return errors.Join(errNoClone, os.NewSyscallError("clone3", unix.Errno(errno)))
	case c.failed:
	case c.firstOfTask > 0 && !c.calls[c.firstOfTask-1].Begun:
		c.task.kill() // the intermediate child has died, so it may still be on its way
		return Fail(stepFork, ErrDied)
	case !c.calls[c.firstOfTask].Begun:
		// Some kernels kill every clone into a cgroup whose cgroup.kill was ever written.
		return errNoClone
	}
	return c.outcome()
}
