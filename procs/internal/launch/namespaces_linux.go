package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/capset"
	"github.com/corral/corral/procs/sandbox"
)

const stepIsolate = "isolate"

var (
	// These are shared with the init, which would otherwise show the host's under /proc/1.
	sharedNamespacesStep = step{stepIsolate, (*Program).prepareNamespaces, (*Program).enterSharedNamespaces}

	// These are the task's alone. A cgroup namespace has its root where the task is.
	ownNamespacesStep = step{name: stepIsolate, calls: (*Program).enterOwnNamespaces}
)

// Namespaces is what an isolated start has found out in the caller.
type Namespaces struct {
	// Unprivileged says that the namespaces belong to a user namespace that is made
	// for them. The task is then in a second, beneath it, so it has no say over them.
	Unprivileged bool

	// Joined has the task's namespaces, for a command, by their CLONE_NEW flags.
	// Owner is the user namespace that they belong to.
	Joined map[int]FD
	Owner  FD
}

// isolation returns nil if the program has none.
func (p *Program) isolation() *sandbox.Isolation { return p.policy().Isolation }

// namespaceFlags returns the kinds of namespace that an isolated task has.
func namespaceFlags(iso *sandbox.Isolation) (flags int) {
	for flag, wanted := range map[int]bool{
		unix.CLONE_NEWNS: true, unix.CLONE_NEWPID: iso.PID, unix.CLONE_NEWIPC: iso.IPC, unix.CLONE_NEWUTS: iso.UTS || iso.Hostname != "",
		unix.CLONE_NEWCGROUP: iso.Cgroup, unix.CLONE_NEWNET: iso.Net, unix.CLONE_NEWUSER: iso.UserNS != nil,
	} {
		if wanted {
			flags |= flag
		}
	}
	return flags
}

var namespaceNames = map[int]string{
	unix.CLONE_NEWNS: "mnt", unix.CLONE_NEWPID: "pid", unix.CLONE_NEWIPC: "ipc", unix.CLONE_NEWUTS: "uts",
	unix.CLONE_NEWCGROUP: "cgroup", unix.CLONE_NEWNET: "net", unix.CLONE_NEWUSER: "user",
}

func (p *Program) prepareNamespaces() error {
	iso := p.isolation()
	if iso == nil {
		return nil
	}
	if iso.Net && p.NetNS != "" && p.task == 0 {
		return Fail(StepSpec, errs.Invalidf("Isolation.Net and NetNS exclude each other"))
	}
	caps, err := capset.Current()
	if err != nil {
		return err
	}
	p.Namespaces.Unprivileged = !caps.Effective.Has(unix.CAP_SYS_ADMIN)
	if p.Namespaces.Unprivileged && iso.UserNS == nil {
		return fmt.Errorf("it takes CAP_SYS_ADMIN, or Isolation.UserNS: %w", fs.ErrPermission)
	}
	if p.task != 0 {
		return p.openTaskNamespaces(namespaceFlags(iso))
	}
	return nil
}

// openTaskNamespaces finds the namespaces that the task was given, by who owns them. Its
// main process may have made others, beneath a user namespace of its own. A command that
// entered those with its usual IDs could be fed any file, and so could a setuid program.
func (p *Program) openTaskNamespaces(flags int) (err error) {
	joined := map[int]FD{}
	p.Namespaces.Joined = joined
	for flag, name := range namespaceNames {
		if flags&flag == 0 {
			continue
		}
		if joined[flag], err = p.openOfTask("ns/"+name, unix.O_RDONLY); err != nil {
			return err
		}
	}
	var own unix.Stat_t
	if err := unix.Stat("/proc/self/ns/user", &own); err != nil {
		return err
	}
	depth := 1 // from a namespace up to the caller's user namespace
	if p.Namespaces.Unprivileged {
		depth = 2
	}
	for flag, fd := range joined {
		chain, err := p.ownersOf(fd, own.Ino)
		switch {
		case err != nil:
			return fmt.Errorf("find the owner of the task's %s namespace: %w", namespaceNames[flag], err)
		case flag == unix.CLONE_NEWUSER && len(chain) >= depth:
			joined[flag] = chain[len(chain)-depth]
		case len(chain) != depth:
			return fmt.Errorf("the task has moved to a %s namespace of its own making, which no command may enter: %w", namespaceNames[flag], fs.ErrPermission)
		case p.Namespaces.Unprivileged:
			p.Namespaces.Owner = chain[1]
		}
	}
	return nil
}

// ownersOf returns a namespace, its owner, that one's parent and so on, up to but without
// the user namespace whose inode is top.
func (p *Program) ownersOf(ns FD, top uint64) (chain []FD, err error) {
	for {
		chain = append(chain, ns)
		owner, err := unix.IoctlRetInt(p.Files.number(ns), unix.NS_GET_USERNS)
		if err != nil {
			return nil, err
		}
		var st unix.Stat_t
		if err := unix.Fstat(owner, &st); err != nil || st.Ino == top {
			unix.Close(owner)
			return chain, err
		}
		if ns, err = p.Files.Take(owner); err != nil {
			return nil, err
		}
	}
}

// enter makes, or for a command joins, those of the given namespaces that the task has.
func (p *Program) enter(s *script, flags ...int) {
	has := namespaceFlags(p.isolation())
	for _, flag := range flags {
		name := namespaceNames[flag]
		if fd := p.Namespaces.Joined[flag]; fd != 0 {
			s.call("join the "+name+" namespace", unix.SYS_SETNS, fd, flag)
		} else if has&flag != 0 {
			unshare(s, flag)
		}
	}
}

func unshare(s *script, flag int) {
	name := namespaceNames[flag]
	s.call("make a "+name+" namespace", unix.SYS_UNSHARE, flag).explain(func(errno unix.Errno) error {
		switch {
		case errno == unix.ENOSPC:
			return errs.Mark(fmt.Errorf("the sysctl user.max_%s_namespaces allows no more", name), errno)
		case errno == unix.EINVAL:
			return errs.Mark(because(errno, "the kernel was built without them"), errors.ErrUnsupported)
		case flag == unix.CLONE_NEWUSER:
			return explainUserNS(errno)
		}
		return causes{unix.EPERM: "a seccomp filter, such as RestrictNamespaces= in a service, or a security module forbids it"}.explain(errno)
	})
}

func (p *Program) enterSharedNamespaces(s *script) error {
	if p.isolation() == nil {
		return nil
	}
	if s.inPlace {
		return fmt.Errorf("it needs amd64 or arm64, Linux 5.12, and a clone3 that no seccomp filter hides: %w", errors.ErrUnsupported)
	}
	if p.Namespaces.Owner != 0 {
		s.call("join the owner of the task's namespaces", unix.SYS_SETNS, p.Namespaces.Owner, unix.CLONE_NEWUSER)
	} else if p.Namespaces.Unprivileged {
		enterOwningUserNS(s)
	}
	p.enter(s, unix.CLONE_NEWNET, unix.CLONE_NEWIPC, unix.CLONE_NEWUTS, unix.CLONE_NEWPID)
	return nil
}

func (p *Program) enterOwnNamespaces(s *script) error {
	iso := p.isolation()
	if iso == nil {
		return nil
	}
	p.holdProcSelf(s)
	p.enter(s, unix.CLONE_NEWCGROUP, unix.CLONE_NEWNS)
	if p.Namespaces.Joined != nil {
		return nil
	}
	if iso.Hostname != "" {
		s.call("set the host name", unix.SYS_SETHOSTNAME, iso.Hostname, len(iso.Hostname))
	}
	if iso.Net {
		request, err := unix.NewIfreq("lo")
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_UP)
		socket := s.call("make a socket", unix.SYS_SOCKET, unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC).result()
		s.call("bring loopback up", unix.SYS_IOCTL, socket, unix.SIOCSIFFLAGS, unsafe.Pointer(request))
	}
	return nil
}
