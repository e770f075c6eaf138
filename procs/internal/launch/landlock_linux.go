package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/taskstate"
	"github.com/corral/corral/procs/sandbox"
)

var (
	// The caller makes the ruleset. The child adds the paths that mean itself.
	landlockRulesStep = step{StepSandbox, (*Program).makeRuleset, (*Program).allowOwnPaths}

	landlockStep = step{name: StepSandbox, calls: (*Program).enterRuleset}
)

const (
	readAccess    = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	executeAccess = readAccess | unix.LANDLOCK_ACCESS_FS_EXECUTE
	writeAccess   = readAccess | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE |
		unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_REFER |
		unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SYM |
		unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_MAKE_FIFO

	// Never granted: a disk's node in a writable directory opens every file.
	deviceAccess = unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK

	// All that the kernel accepts in a rule for anything but a directory.
	fileAccess = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
		unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_EXECUTE
)

// A Ruleset is a Landlock ruleset.
type Ruleset struct {
	File    FD
	Handled uint64 // the rights that are denied unless a rule grants them
}

// handledAccess refuses a host that cannot enforce paths.
func handledAccess(paths *sandbox.Paths, host sandbox.Support) (uint64, error) {
	switch {
	case host.Landlock == 0:
		return 0, fmt.Errorf("sandbox: paths need Landlock (Linux 5.13, with landlock in the lsm= boot parameter, and its calls in a service's SystemCallFilter=): %w", errors.ErrUnsupported)
	case !host.Truncate && !paths.TolerateTruncate:
		return 0, fmt.Errorf("sandbox: paths: Landlock ABI %d cannot stop truncation (use Linux 6.2, or set TolerateTruncate): %w", host.Landlock, errors.ErrUnsupported)
	}
	var handled uint64 = writeAccess | executeAccess | deviceAccess
	if host.Landlock < 3 {
		handled &^= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if host.Landlock < 2 {
		handled &^= unix.LANDLOCK_ACCESS_FS_REFER
	}
	return handled, nil
}

// A rule grants access to a path and all that is beneath it.
type rule struct {
	path   string
	access uint64
}

// rules lists Read, Write and Execute, which is the order of Settings.Granted.
func (p *Program) rules() (list []rule) {
	if paths := p.policy().Paths; paths != nil {
		for i, group := range [][]string{paths.Read, paths.Write, paths.Execute} {
			for _, path := range group {
				list = append(list, rule{path, [...]uint64{readAccess, writeAccess, executeAccess}[i] & p.Ruleset.Handled})
			}
		}
	}
	return list
}

// beneath returns what follows dir in name, and whether name is dir or lies in it.
func beneath(name, dir string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(path.Clean(name)+"/", strings.TrimSuffix(path.Clean(dir), "/")+"/")
	return strings.TrimSuffix(rest, "/"), ok
}

// isOwn reports whether the rule's path means something else to each process.
func (r rule) isOwn() bool {
	return slices.ContainsFunc([]string{"/proc/self", "/proc/thread-self", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr"}, func(dir string) bool {
		_, ok := beneath(r.path, dir)
		return ok
	})
}

func (p *Program) makeRuleset() error {
	paths := p.policy().Paths
	if paths == nil {
		return nil
	}
	host, err := sandbox.Probe()
	if err == nil {
		p.Ruleset.Handled, err = handledAccess(paths, host)
	}
	if err != nil {
		return err
	}
	// This is the first field of landlock_ruleset_attr, which every ABI accepts alone.
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&p.Ruleset.Handled)), 8, 0)
	if errno != 0 {
		return fmt.Errorf("create Landlock ruleset: %w", errno)
	}
	if p.Ruleset.File, err = p.Files.Take(int(fd)); err != nil {
		return err
	}
	switch {
	case p.pathsAreInside():
		return nil
	case p.isolation() != nil:
		root, err := p.openOfTask("root", unix.O_PATH)
		if err != nil {
			return err
		}
		p.root = p.Files.number(root)
	}
	return p.allowPaths()
}

// pathsAreInside reports whether the paths can be opened only once the child has made
// its mounts.
func (p *Program) pathsAreInside() bool {
	return p.policy().Paths != nil && p.isolation() != nil && p.Namespaces.Joined == nil
}

func (p *Program) allowPathsInside(pid int) (err error) {
	if !p.pathsAreInside() {
		return nil
	}
	if p.root, err = unix.Open("/proc/"+strconv.Itoa(pid)+"/root", unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return fmt.Errorf("open the task's root: %w", err)
	}
	defer unix.Close(p.root)
	return p.allowPaths()
}

// allowPaths notes in Granted which file each of a task's paths led to. A command
// gets a rule only for that same file, since the task may have put a link to any
// other in its place. The task's rules keep those files' inode numbers from reuse.
func (p *Program) allowPaths() error {
	rules := p.rules()
	if p.task == 0 {
		p.Granted = make([]string, len(rules))
	} else if p.Granted != nil && len(p.Granted) != len(rules) {
		return fmt.Errorf("%w: its paths do not match what was granted", taskstate.ErrFormat)
	}
	for i, r := range rules {
		if r.isOwn() {
			continue
		}
		err := p.allowPath(i, r)
		if p.task != 0 && slices.ContainsFunc([]error{unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.EXDEV}, func(gone error) bool { return errors.Is(err, gone) }) {
			continue
		}
		if err != nil {
			return &fs.PathError{Op: "sandbox: allow path", Path: r.path, Err: err}
		}
	}
	return nil
}

func (p *Program) allowPath(index int, r rule) error {
	fd, err := p.openRule(r)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	var mount unix.Statfs_t
	if err := errors.Join(unix.Fstat(fd, &st), unix.Fstatfs(fd, &mount)); err != nil {
		return err
	}
	if id := fmt.Sprint(st.Dev, ":", st.Ino); p.task == 0 {
		p.Granted[index] = id
	} else if p.Granted != nil && p.Granted[index] != id {
		return unix.ENOENT
	}
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		r.access &= fileAccess
	}
	attr := unix.LandlockPathBeneathAttr{Allowed_access: r.access, Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(p.Files.number(p.Ruleset.File)), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&attr)), 0, 0, 0)
	if errno != 0 && errno != errNeverRestricted {
		return errno
	}
	// A rule binds an inode, and procfs makes a new one whenever the old was not held.
	const procRoot = 1
	if mount.Type == unix.PROC_SUPER_MAGIC && st.Ino != procRoot && !p.pathsAreInside() {
		held, err := p.Files.Dup(fd)
		if err != nil {
			return err
		}
		p.Files.Lasting = append(p.Files.Lasting, held)
	}
	return nil
}

// errNeverRestricted is the answer to a rule for a pipe or the like.
const errNeverRestricted = unix.EBADFD

// openRule opens the rule's path. The handle of a task may have no Granted; its
// command then follows no link out of a directory that the task can write.
func (p *Program) openRule(r rule) (int, error) {
	const flags = unix.O_PATH | unix.O_CLOEXEC
	for p.root != 0 {
		fd, err := unix.Openat2(p.root, r.path, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_IN_ROOT})
		if !errors.Is(err, unix.EAGAIN) { // a mount or a rename, anywhere, while ".." was followed
			return fd, err
		}
	}
	if p.task == 0 || p.Granted != nil {
		return unix.Open(r.path, flags, 0)
	}
	top, rest := r.path, ""
	for _, dir := range p.policy().Paths.Write {
		if longer, ok := beneath(r.path, dir); ok && len(longer) > len(rest) {
			top, rest = dir, longer
		}
	}
	dir, err := unix.Open(top, flags, 0)
	if err != nil || rest == "" {
		return dir, err
	}
	defer unix.Close(dir)
	return unix.Openat2(dir, rest, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_BENEATH})
}

func (p *Program) allowOwnPaths(s *script) error {
	for _, r := range p.rules() {
		if !r.isOwn() {
			continue
		}
		// The rights of a directory are added to those of a file, if it is one.
		for _, flags := range []int{0, unix.O_DIRECTORY} {
			attr := &unix.LandlockPathBeneathAttr{Allowed_access: r.access}
			open := s.open(r.path, unix.O_PATH|flags)
			if flags == 0 {
				attr.Allowed_access &= fileAccess
			} else {
				open.tolerate(unix.ENOTDIR)
			}
			fd := open.into(&attr.Parent_fd)
			s.call("allow path "+r.path, unix.SYS_LANDLOCK_ADD_RULE, p.Ruleset.File, unix.LANDLOCK_RULE_PATH_BENEATH, at(attr)).tolerate(errNeverRestricted)
			s.call("close", unix.SYS_CLOSE, fd)
			open.onErrorSkipToHere()
		}
	}
	return nil
}

// holdOwnPaths keeps the inodes in procfs that only the child could reach, as allowPath
// does others.
func (p *Program) holdOwnPaths(pid int) (fds []int) {
	for _, r := range p.rules() {
		rest, ok := beneath(r.path, "/proc/self")
		if _, inProc := beneath(r.path, "/proc"); !ok && inProc && p.pathsAreInside() {
			rest, ok = "root"+r.path, true
		}
		if !ok {
			continue
		}
		// If this fails the task has ended, or the grant lasts as long as the cache.
		if fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+rest, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
			fds = append(fds, fd)
		}
	}
	return fds
}

func (p *Program) enterRuleset(s *script) error {
	if p.Ruleset.File != 0 {
		s.call("enter Landlock domain", unix.SYS_LANDLOCK_RESTRICT_SELF, p.Ruleset.File).explain(landlockCauses.explain)
	}
	return nil
}

var landlockCauses = causes{unix.E2BIG: "the caller is in as many Landlock domains as can be nested"}
