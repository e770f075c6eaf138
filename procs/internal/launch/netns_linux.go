package launch

import (
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/taskstate"
)

var netNSStep = step{StepNetNS, (*Program).openNetNS, (*Program).enterNetNS}

const threadNetNS = "/proc/thread-self/ns/net"

// SetNetNS sets the network namespace by its path; "" is the calling thread's.
func (p *Program) SetNetNS(path string) error {
	path, err := Absolute(path)
	p.NetNS = taskstate.Text(path)
	return err
}

// inOwnNetNS reports whether the calling thread has left its process's namespace, as
// it has inside netnsutil.Do. Commands must then follow the task there.
func inOwnNetNS() bool {
	thread, threadErr := os.Readlink(threadNetNS)
	process, err := os.Readlink("/proc/self/ns/net")
	return threadErr == nil && err == nil && thread != process
}

func (p *Program) openNetNS() (err error) {
	switch {
	case p.NetNS == "":
	case p.task != 0: // the path may name another namespace by now
		p.NetNSFile, err = p.openOfTask("ns/net", unix.O_RDONLY)
	default:
		p.NetNSFile, err = p.Files.Open(string(p.NetNS), unix.O_RDONLY|unix.O_NONBLOCK)
	}
	return err
}

// openOfTask opens a file under /proc of the task that the program joins.
func (p *Program) openOfTask(name string, flags int) (fd FD, err error) {
	threads, err := proc.Threads(p.task)
	for _, tid := range threads { // the leader may have ended
		if fd, err = p.Files.Open(fmt.Sprintf("/proc/%d/task/%d/%s", p.task, tid, name), flags); err == nil {
			return fd, nil
		}
	}
	if err == nil {
		err = proc.ErrGone
	}
	return 0, err
}

func (p *Program) enterNetNS(s *script) error {
	if p.NetNSFile != 0 {
		s.call(string(p.NetNS), unix.SYS_SETNS, p.NetNSFile, unix.CLONE_NEWNET).explain(explainSetns)
	}
	return nil
}

func explainSetns(errno unix.Errno) error {
	if errno == unix.EINVAL {
		return errs.Mark(because(errno, "it is not a network namespace"), fs.ErrInvalid)
	}
	return causes{unix.EPERM: "it takes CAP_SYS_ADMIN, and no RestrictNamespaces= in a service"}.explain(errno)
}
