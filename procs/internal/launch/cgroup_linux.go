package launch

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sysfilter"
	"github.com/corral/corral/procs/internal/vfork"
)

var cgroupStep = step{name: StepCgroup, calls: (*Program).joinCgroup}

// Cgroup is where a program runs. The child opens the files to join through, so the
// caller needs no descriptor for each hierarchy.
type Cgroup struct {
	Dirs    []CgroupDir
	Unified FD   // the directory on v2, for CLONE_INTO_CGROUP
	Cpuset  bool // a cpuset decides its CPUs

	// MayShareMemory says that a child may enter with its parent's memory. See needsHelper.
	MayShareMemory bool
}

// CgroupDir is a cgroup in one hierarchy.
type CgroupDir struct {
	Path string
	ID   cgfs.ID
	V2   bool
}

// SetCgroup sets the cgroup. Alone says that no other process is in it.
func (p *Program) SetCgroup(e *cgfs.Entry, alone bool) (err error) {
	if len(e.Nodes()) == 0 {
		return nil
	}
	p.Cgroup, p.rescue = &Cgroup{MayShareMemory: alone && e.AdmitsSharedMemory()}, e.Rescue
	for _, n := range e.Nodes() {
		p.Cgroup.Dirs = append(p.Cgroup.Dirs, CgroupDir{n.Dir(), n.ID, n.V2()})
		p.Cgroup.Cpuset = p.Cgroup.Cpuset || n.Hierarchy.Controllers&cgfs.Cpuset != 0
	}
	if fd, ok := e.CloneFD(); ok {
		p.Cgroup.Unified, err = p.Files.Dup(fd)
	}
	return Fail(StepCgroup, err)
}

func (p *Program) joinCgroup(s *script) error {
	if p.Cgroup == nil {
		return nil
	}
	for _, dir := range p.Cgroup.Dirs {
		if !dir.V2 || !s.inCgroup {
			dir.join(s)
		}
	}
	if !p.Cgroup.Cpuset {
		return nil
	}
	// From Linux 6.2 a cpuset only narrows the affinity that the caller was given, and
	// before 6.3 a clone into one ignores it. Asking for every CPU gets all of the
	// cpuset's. A service that may not ask keeps the kernel's choice.
	safe, err := sysfilter.Survives(unix.SYS_SCHED_SETAFFINITY)
	if safe {
		s.call("reset the CPU affinity", unix.SYS_SCHED_SETAFFINITY, 0, len(everyCPU), at(&everyCPU[0])).tolerate(unix.EPERM)
	}
	return err
}

// everyCPU is a mask of as many CPUs as a kernel can be built for.
var everyCPU = bytes.Repeat([]byte{0xff}, 8192/8)

// callsToJoin is how many calls join adds.
const callsToJoin = 5

func (d CgroupDir) join(s *script) {
	// On v1 "tasks" moves the writer alone, and so needs no system-wide lock.
	dir, name := d.Path, "/tasks"
	if d.V2 {
		name = "/cgroup.procs"
	}
	file := s.open(dir+name, unix.O_WRONLY).explain(d.explain).result()

	// The file is this cgroup's if the directory still is, now that it is open.
	found, wanted := new(unix.Statx_t), &unix.Statx_t{Ino: d.ID.Ino, Dev_major: unix.Major(d.ID.Dev), Dev_minor: unix.Minor(d.ID.Dev)}
	s.call(dir, unix.SYS_STATX, unix.AT_FDCWD, dir, 0, unix.STATX_INO, at(found)).explain(d.explain)
	s.call(dir, vfork.Compare, at(&found.Ino), at(&wanted.Ino)).explain(d.explain)
	s.call(dir, vfork.Compare, at(&found.Dev_major), at(&wanted.Dev_major)).explain(d.explain) // and the minor
	s.call("write "+dir+name, unix.SYS_WRITE, file, "0", 1).explain(d.explain)
}

func (d CgroupDir) explain(errno unix.Errno) error {
	if slices.Contains([]unix.Errno{unix.ENOENT, unix.ENODEV, vfork.Differ}, errno) {
		return cgfs.ErrGone
	}
	if errno == unix.ENOSPC {
		for _, file := range []string{"cpuset.cpus", "cpuset.mems", "cpus", "mems"} { // the last two under noprefix
			if list, err := os.ReadFile(d.Path + "/" + file); err == nil && len(bytes.TrimSpace(list)) == 0 {
				return errs.Mark(fmt.Errorf("%s/%s is empty, so nothing can run there", d.Path, file), errno)
			}
		}
	}
	if errno == unix.EBUSY {
		return errs.Mark(cgfs.ErrInternalProcesses, errno)
	}
	return causes{
		unix.ENOSPC:     "its cpuset has no CPU or no memory node online",
		unix.EACCES:     "it takes write access to this file and, on v2, to cgroup.procs of the closest common ancestor",
		unix.EROFS:      "cgroups are mounted read-only, as under ProtectControlGroups= in a service",
		unix.EOPNOTSUPP: `its cgroup.type is "domain invalid"`,
		unix.EINVAL:     "a real-time caller can enter only a cgroup that has cpu.rt_runtime_us",
	}.explain(errno)
}
