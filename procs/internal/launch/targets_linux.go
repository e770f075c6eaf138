package launch

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/sandbox"
)

// A MountPlan is what the caller has found out about one of Isolation.Mounts. It only
// says where to work: the child's own lookups keep that inside the root.
type MountPlan struct {
	SourceType uint32 // as S_IFMT
	Target     string // clean, with the links in the root followed
	MayMake    bool   // the target, if it is missing
}

func describeMount(m sandbox.Mount) string { return m.Source + string(m.Type) + " on " + m.Target }

func (p *Program) planMounts() error {
	iso := p.isolation()
	if iso == nil || p.task != 0 {
		return nil
	}
	var st unix.Stat_t
	if iso.Root != "" {
		if err := unix.Stat(iso.Root+"/", &st); err != nil {
			return &fs.PathError{Op: "root", Path: iso.Root, Err: err}
		}
	}
	for _, m := range iso.Mounts {
		target, err := p.followLinks(m.Target)
		if st.Mode = 0; err == nil && m.Source != "" {
			err = unix.Stat(m.Source, &st)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", describeMount(m), err)
		}
		// A bind mount's source is the host's, so only a target that names it is made there.
		mayMake := iso.Root != ""
		if i := p.mountOver(target); i >= 0 {
			_, named := beneath(m.Target, iso.Mounts[i].Target)
			mayMake = iso.Mounts[i].Type != "" || named && !iso.Mounts[i].ReadOnly
		}
		p.MountPlans = append(p.MountPlans, MountPlan{st.Mode & unix.S_IFMT, target, mayMake})
	}
	return nil
}

// mountOver returns the index of the latest planned mount that holds name, or -1.
func (p *Program) mountOver(name string) int {
	for i, plan := range slices.Backward(p.MountPlans) {
		if _, ok := beneath(name, plan.Target); ok {
			return i
		}
	}
	return -1
}

// followLinks resolves a target as the task would, as far as that is in the root itself.
// So /var/run/x is /run/x, which an earlier mount may hold.
func (p *Program) followLinks(target string) (string, error) {
	const maxLinks = 40
	done, rest := "/", strings.Split(target, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(done, rest[0])
		rest = rest[1:]
		_, inProc := beneath(next, "/proc")
		to, err := os.Readlink(p.isolation().Root + next)
		if err != nil || inProc || p.mountOver(next) >= 0 {
			done = next
			continue
		}
		if links++; links > maxLinks {
			return "", unix.ELOOP
		}
		if rest = append(strings.Split(to, "/"), rest...); path.IsAbs(to) {
			done = "/"
		}
	}
	if done == "/" {
		return "", errs.Invalidf(`the target leads to "/"`)
	}
	return done, nil
}

// holder returns the tree that a target will be in, and its path there.
func holder(root tree, earlier []tree, target string) (tree, string) {
	for _, t := range slices.Backward(earlier) {
		if rest, ok := beneath(target, t.target); ok {
			return t, rest
		}
	}
	return root, target[1:]
}

// makeTarget makes rest, if it is missing, without leaving the tree base.
func makeTarget(s *script, base result, rest string, t tree) {
	if rest == "" {
		return
	}
	open := func(path string, flags, mode uint64) op {
		how := &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Mode: mode, Resolve: unix.RESOLVE_IN_ROOT}
		return s.call(t.what+": make the target", unix.SYS_OPENAT2, base, path, at(how), unix.SizeofOpenHow).explain(explainTarget)
	}
	fd := new(int32)
	exists := open(rest, unix.O_PATH, 0).tolerate(anyErrno)
	exists.into(fd)
	names, dir := strings.Split(rest, "/"), base
	for i, name := range names {
		last := i == len(names)-1
		if last && t.isFile {
			open(rest, unix.O_CREAT|unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0o644).into(fd)
			break
		}
		s.call(t.what+": make the target", unix.SYS_MKDIRAT, dir, name, 0o755).tolerate(unix.EEXIST).explain(explainTarget)
		if !last {
			dir = open(path.Join(names[:i+1]...), unix.O_PATH|unix.O_DIRECTORY, 0).result()
		}
	}
	exists.ifPositiveSkipToHere()
}

func explainTarget(errno unix.Errno) error {
	if errno == unix.EAGAIN { // a mount or a rename, anywhere, while a link with ".." was followed
		return errs.Mark(errno, ErrBusy)
	}
	return causes{
		unix.ENOENT: "it must exist, unless it is in Root or beneath an earlier mount that is writable",
		unix.EXDEV:  "a link on the way leads outside",
		unix.ELOOP:  "a link on the way loops, or leads outside",
	}.explain(errno)
}
