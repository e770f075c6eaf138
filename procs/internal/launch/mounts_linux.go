package launch

import (
	"cmp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/sandbox"
)

// All mounts are made through descriptors, so that no link that is swapped in
// meanwhile can lead anything out of the new root:
//
//  1. Each is built while the host's files can still be seen, attached nowhere.
//  2. Missing targets are made, by lookups that cannot leave the tree they are in.
//  3. The root changes, and the host's is dropped.
//  4. Each is attached. By then a path can lead nowhere else.
var mountsStep = step{"mount", (*Program).planMounts, (*Program).makeMounts}

// A tree is a mount that is not attached yet.
type tree struct {
	fd       result
	target   string // clean
	what     string
	isFile   bool
	mayMake  bool   // the target
	optional bool   // fd may be -1
	attrs    uint64 // MOUNT_ATTR flags for all of it
}

func (p *Program) makeMounts(s *script) error {
	iso := p.isolation()
	if iso == nil || p.Namespaces.Joined != nil {
		return nil
	}
	// What the host unmounts still goes here too, so the task keeps no disk busy.
	s.call("keep mounts from the host", unix.SYS_MOUNT, 0, "/", 0, unix.MS_REC|unix.MS_SLAVE).explain(rootCauses.explain)
	umask := s.call("umask", unix.SYS_UMASK, 0).result()
	if p.hasOwnNetwork() && p.seesHostsSys() {
		replaceSysfs(s, unix.AT_FDCWD, "/sys")
	}

	root := tree{target: "/", what: "root " + cmp.Or(iso.Root, "/")}
	if iso.Root != "" {
		root.fd, root.attrs = cloneTree(s, root.what, unix.AT_FDCWD, iso.Root).result(), unix.MOUNT_ATTR_NOSUID
	} else {
		root.fd = s.open("/", unix.O_PATH).result()
	}
	var trees []tree
	if iso.PID {
		trees = append(trees, tree{fd: newProc(s), target: "/proc", what: "proc on /proc", mayMake: iso.Root != ""})
	}
	for i, m := range iso.Mounts {
		trees = append(trees, p.buildMount(s, m, p.MountPlans[i])...)
	}
	for i, t := range trees {
		if base, rest := holder(root, trees[:i], t.target); t.mayMake {
			makeTarget(s, base.fd, rest, t)
		}
	}
	for _, t := range trees {
		t.restrict(s)
	}
	if iso.Root != "" {
		s.call(root.what, unix.SYS_MOVE_MOUNT, root.fd, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH)
		if p.hasOwnNetwork() {
			replaceSysfs(s, root.fd, "sys")
		}
	}
	if iso.ReadOnlyRoot {
		root.attrs |= unix.MOUNT_ATTR_RDONLY
	}
	root.restrict(s)
	if iso.PID {
		attachProc(s, root.fd, trees[0].fd)
		s.proc, trees = trees[0].fd, trees[1:]
	}
	if iso.Root != "" {
		s.call(root.what, unix.SYS_FCHDIR, root.fd)
		s.call(root.what, unix.SYS_PIVOT_ROOT, ".", ".").explain(rootCauses.explain)
		s.call("drop the host's root", unix.SYS_UMOUNT2, ".", unix.MNT_DETACH)
	}
	for _, t := range trees {
		t.attach(s)
	}
	s.call("umask", unix.SYS_UMASK, umask)
	return nil
}

var rootCauses = causes{unix.EINVAL: "the caller is in a chroot, or the host's root is its initramfs"}

// cloneTree copies a file or directory of this namespace, with the mounts beneath it.
func cloneTree(s *script, what string, dir any, path string) op {
	return s.call(what, unix.SYS_OPEN_TREE, dir, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
}

// newFileSystem makes one that has no source. Options are keys and values.
func newFileSystem(s *script, what, kind string, attrs int, options ...string) result {
	config := s.call(what, unix.SYS_FSOPEN, kind, unix.FSOPEN_CLOEXEC).result()
	for pair := range slices.Chunk(append([]string{"source", kind}, options...), 2) {
		s.call(what, unix.SYS_FSCONFIG, config, unix.FSCONFIG_SET_STRING, pair[0], pair[1])
	}
	s.call(what, unix.SYS_FSCONFIG, config, unix.FSCONFIG_CMD_CREATE)
	return s.call(what, unix.SYS_FSMOUNT, config, unix.FSMOUNT_CLOEXEC, attrs|unix.MOUNT_ATTR_NOSUID).explain(newMountCauses.explain).result()
}

var newMountCauses = causes{unix.EPERM: "without privilege the host's own must be wholly visible, and a container or a service's ProtectKernelTunables= covers parts of it"}

func newTmpfs(s *script, what string, size int64) result {
	options := []string{"mode", "1777"}
	if size > 0 {
		options = append(options, "size", strconv.FormatInt(size, 10))
	}
	return newFileSystem(s, what, "tmpfs", unix.MOUNT_ATTR_NODEV, options...)
}

// buildMount returns the trees that make up a mount.
func (p *Program) buildMount(s *script, m sandbox.Mount, plan MountPlan) []tree {
	t := tree{target: plan.Target, what: describeMount(m), mayMake: plan.MayMake}
	if m.ReadOnly {
		t.attrs = unix.MOUNT_ATTR_RDONLY
	}
	switch m.Type {
	case sandbox.Dev:
		return p.buildDev(s, t)
	case sandbox.Tmpfs:
		t.fd = newTmpfs(s, t.what, m.Size)
	default:
		t.fd, t.isFile = cloneTree(s, t.what, unix.AT_FDCWD, m.Source).result(), plan.SourceType != unix.S_IFDIR
		if t.attrs |= unix.MOUNT_ATTR_NOSUID; plan.SourceType != unix.S_IFCHR && plan.SourceType != unix.S_IFBLK {
			t.attrs |= unix.MOUNT_ATTR_NODEV
		}
	}
	return []tree{t}
}

func (t tree) restrict(s *script) {
	if t.attrs == 0 {
		return
	}
	attr := &unix.MountAttr{Attr_set: t.attrs}
	if t.attrs&unix.MOUNT_ATTR_RDONLY != 0 {
		attr.Propagation = unix.MS_PRIVATE // or what the host mounts there later would be writable
	}
	call := s.call(t.what, unix.SYS_MOUNT_SETATTR, t.fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, at(attr), unix.MOUNT_ATTR_SIZE_VER0)
	if call.explain(explainSetattr); t.optional {
		call.tolerate(unix.EBADF)
	}
}

func explainSetattr(errno unix.Errno) error {
	if errno == unix.ENOSYS {
		return because(errno, "isolation needs Linux 5.12")
	}
	return errno
}

func (t tree) attach(s *script) {
	var absent op
	if t.optional {
		absent = s.call(t.what, unix.SYS_FCNTL, t.fd, unix.F_GETFD).tolerate(unix.EBADF)
	}
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	target := s.call(t.what+": open the target", unix.SYS_OPENAT2, unix.AT_FDCWD, t.target, at(how), unix.SizeofOpenHow).explain(explainTarget).result()
	moveMount(s, t.what, t.fd, target)
	if t.optional {
		absent.onErrorSkipToHere()
	}
}

func moveMount(s *script, what string, tree, target result) op {
	return s.call(what, unix.SYS_MOVE_MOUNT, tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH).explain(moveCauses.explain)
}

var moveCauses = causes{unix.EINVAL: "a directory needs a directory as its target, and a file a file"}
