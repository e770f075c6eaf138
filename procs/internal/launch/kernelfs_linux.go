package launch

import (
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/vfork"
	"github.com/corral/corral/procs/sandbox"
)

// This file makes the /proc, /sys and /dev of an isolated task.

// What tells of the whole machine is masked, and what changes it is read-only.
var (
	maskedProcFiles = []string{"interrupts", "kcore", "keys", "latency_stats", "sched_debug", "timer_list", "timer_stats"}
	maskedProcDirs  = []string{"acpi", "asound", "scsi"}
	readOnlyProc    = []string{"bus", "fs", "irq", "sys", "sysrq-trigger"}
	maskedSysDirs   = []string{"devices/virtual/powercap", "firmware"}
)

const inertAttrs = unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC

func newProc(s *script) result { return newFileSystem(s, "proc on /proc", "proc", inertAttrs) }

// attachProc comes before the change of root, since it needs the host's /dev/null.
func attachProc(s *script, root, proc result) {
	target := s.call("proc on /proc: open the target", unix.SYS_OPENAT, root, "proc", unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC).result()
	moveMount(s, "proc on /proc", proc, target)
	s.call("enter /proc", unix.SYS_FCHDIR, proc)
	for _, name := range maskedProcFiles {
		bindReadOnly(s, "/dev/null", name) // or its owner could change the host's through it
	}
	maskDirs(s, maskedProcDirs)
	for _, name := range readOnlyProc {
		bindReadOnly(s, name, name)
	}
}

// bindReadOnly covers a name in /proc, the working directory, if it exists.
func bindReadOnly(s *script, source, name string) {
	what, readOnly := "protect /proc/"+name, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	bind := s.call(what, unix.SYS_MOUNT, source, name, 0, unix.MS_BIND).tolerate(unix.ENOENT)
	s.call(what, unix.SYS_MOUNT_SETATTR, unix.AT_FDCWD, name, 0, at(readOnly), unix.MOUNT_ATTR_SIZE_VER0).explain(explainSetattr)
	bind.onErrorSkipToHere()
}

// maskDirs covers those of the working directory's that exist.
func maskDirs(s *script, names []string) {
	for _, name := range names {
		s.call("mask "+name, unix.SYS_MOUNT, "tmpfs", name, "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC).tolerate(unix.ENOENT)
	}
}

func (p *Program) hasOwnNetwork() bool { return p.isolation().Net || p.NetNSFile != 0 }

// seesHostsSys reports whether the host's /sys, or a part of it, gets to the task.
func (p *Program) seesHostsSys() bool {
	return p.isolation().Root == "" || slices.ContainsFunc(p.isolation().Mounts, func(m sandbox.Mount) bool {
		_, inSys := beneath(m.Source, "/sys")
		_, holdsSys := beneath("/sys", m.Source)
		return m.Source != "" && (inSys || holdsSys)
	})
}

// replaceSysfs covers a sysfs, if that is what path is, with one that shows the child's
// network namespace. The cgroups beneath it stay.
func replaceSysfs(s *script, dir any, path string) {
	const what = "sysfs on /sys"
	found, wanted := new(unix.Statfs_t), &unix.Statfs_t{Type: unix.SYSFS_MAGIC}
	open := s.call(what, unix.SYS_OPENAT, dir, path, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC).tolerate(anyErrno)
	old := open.result()
	s.call(what, unix.SYS_FSTATFS, old, at(found))
	isSysfs := s.call(what, vfork.Compare, at(&found.Type), at(&wanted.Type)).tolerate(vfork.Differ)

	cgroups := cloneTree(s, "keep /sys/fs/cgroup", old, "fs/cgroup").tolerate(unix.ENOENT).into(new(int32(-1)))
	sysfs := newFileSystem(s, what, "sysfs", inertAttrs|unix.MOUNT_ATTR_RDONLY)
	moveMount(s, what, sysfs, old)
	s.call("keep /sys/fs/cgroup", unix.SYS_MOVE_MOUNT, cgroups, "", sysfs, "fs/cgroup", unix.MOVE_MOUNT_F_EMPTY_PATH).tolerate(unix.ENOENT)
	s.call(what, unix.SYS_FCHDIR, sysfs)
	maskDirs(s, maskedSysDirs)
	open.onErrorSkipToHere()
	isSysfs.onErrorSkipToHere()
}

var (
	devices = []struct {
		name         string
		major, minor uint32
	}{{"null", 1, 3}, {"zero", 1, 5}, {"full", 1, 7}, {"random", 1, 8}, {"urandom", 1, 9}, {"tty", 5, 0}}

	deviceLinks = [][2]string{
		{"fd", "/proc/self/fd"}, {"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"}, {"stderr", "/proc/self/fd/2"}, {"ptmx", "pts/ptmx"},
	}
)

// buildDev returns dev, filled in, and the trees beneath it.
func (p *Program) buildDev(s *script, dev tree) []tree {
	dev.fd = newFileSystem(s, dev.what, "tmpfs", 0, "mode", "755")
	trees := []tree{dev}
	beneathDev := func(name string) tree {
		return tree{target: dev.target + "/" + name, what: dev.what + ": " + name, mayMake: true}
	}
	// Being read-only keeps the mode and owner of a host's node safe; it can still be written.
	hostsNode := func(name string) tree {
		t := beneathDev(name)
		t.isFile, t.attrs = true, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOSUID
		return t
	}
	if p.Terminal { // it is not in the new pts, and ttyname(3) needs a name for it
		if name, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(p.Files.number(p.Stdio[0]))); err == nil {
			console := hostsNode("console")
			console.fd = cloneTree(s, console.what, unix.AT_FDCWD, name).result()
			trees = append(trees, console)
		}
	}
	for _, d := range devices {
		// In a user namespace no node can be made, so the host's is bound.
		node := hostsNode(d.name)
		node.optional = true
		mknod := s.call(node.what, unix.SYS_MKNODAT, dev.fd, d.name, unix.S_IFCHR|0o666, uintptr(unix.Mkdev(d.major, d.minor))).tolerate(unix.EPERM)
		made := s.jump()
		mknod.onErrorSkipToHere()
		node.fd = cloneTree(s, node.what, unix.AT_FDCWD, "/dev/"+d.name).into(new(int32(-1)))
		made.onErrorSkipToHere()
		trees = append(trees, node)
	}
	for _, link := range deviceLinks {
		s.call(dev.what+": "+link[0], unix.SYS_SYMLINKAT, link[1], dev.fd, link[0])
	}
	pts, shm := beneathDev("pts"), beneathDev("shm")
	pts.fd = newFileSystem(s, pts.what, "devpts", unix.MOUNT_ATTR_NOEXEC, "ptmxmode", "0666", "mode", "0620")
	shm.fd = newTmpfs(s, shm.what, 0)
	return append(trees, pts, shm)
}
