package launch

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/sandbox"
)

// The task's user namespace comes after all the others, so that it owns none of them.
var userNSStep = step{stepIsolate, (*Program).checkIDMaps, (*Program).enterUserNS}

func (p *Program) hasUserNS() bool { return p.isolation() != nil && p.isolation().UserNS != nil }

// hostUser returns the task's IDs on the host. Groups is nil if they are inherited.
func (p *Program) hostUser() User {
	if p.User != nil {
		return *p.User
	}
	return User{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
}

// idMaps returns the maps of the task's user namespace.
func (p *Program) idMaps() (uids, gids []sandbox.IDMap) {
	same := func(ids ...uint32) (maps []sandbox.IDMap) {
		for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
			maps = append(maps, sandbox.IDMap{Inside: id, Host: id, Count: 1})
		}
		return maps
	}
	u, asked := p.hostUser(), p.isolation().UserNS
	if uids = asked.UIDs; len(uids) == 0 {
		uids = same(u.UID)
	}
	if gids = asked.GIDs; len(gids) == 0 {
		gids = same(append([]uint32{u.GID}, u.Groups...)...)
	}
	return uids, gids
}

func mapID(maps []sandbox.IDMap, host uint32) (inside uint32, ok bool) {
	for _, m := range maps {
		if host-m.Host < m.Count { // it wraps around below the range
			return m.Inside + host - m.Host, true
		}
	}
	return 0, false
}

// insideUser returns the task's IDs as the task knows them.
func (p *Program) insideUser() (u User, err error) {
	if u = p.hostUser(); !p.hasUserNS() {
		return u, nil
	}
	translate := func(field string, maps []sandbox.IDMap, host uint32) uint32 {
		inside, ok := mapID(maps, host)
		if !ok {
			err = errs.Invalidf("UserNS.%s does not hold %d, which the task has on the host", field, host)
		}
		return inside
	}
	uids, gids := p.idMaps()
	inside := User{UID: translate("UIDs", uids, u.UID), GID: translate("GIDs", gids, u.GID)}
	for _, gid := range u.Groups {
		inside.Groups = append(inside.Groups, translate("GIDs", gids, gid))
	}
	return inside, err
}

func (p *Program) checkIDMaps() error {
	if !p.hasUserNS() {
		return nil
	}
	if _, err := p.insideUser(); err != nil {
		return err
	}
	uids, gids := p.idMaps()
	if p.Namespaces.Unprivileged && (p.User != nil || len(uids) > 1 || len(gids) > 1 || uids[0].Count > 1 || gids[0].Count > 1) {
		return fmt.Errorf("a caller without CAP_SYS_ADMIN can map only its own user and group: %w", fs.ErrPermission)
	}
	return nil
}

// enterOwningUserNS gives a caller without privilege the right to make namespaces.
func enterOwningUserNS(s *script) {
	uid, gid := uint32(os.Geteuid()), uint32(os.Getegid())
	self := s.open("/proc/self", unix.O_PATH).result()
	unshare(s, unix.CLONE_NEWUSER)
	mapSelf(s, self, []sandbox.IDMap{{Inside: uid, Host: uid, Count: 1}}, []sandbox.IDMap{{Inside: gid, Host: gid, Count: 1}})
}

// mapSelf writes the maps of a new user namespace from inside, which the kernel allows
// for the writer's own IDs. Self is the writer's directory under /proc.
func mapSelf(s *script, self result, uids, gids []sandbox.IDMap) {
	for _, file := range [][2]string{{"setgroups", "deny"}, {"uid_map", mapText(uids)}, {"gid_map", mapText(gids)}} {
		fd := s.call("open "+file[0], unix.SYS_OPENAT, self, file[0], unix.O_WRONLY|unix.O_CLOEXEC).explain(explainUserNS).result()
		s.call("write "+file[0], unix.SYS_WRITE, fd, file[1], len(file[1])).explain(explainUserNS)
	}
}

func mapText(maps []sandbox.IDMap) string {
	var text strings.Builder
	for _, m := range maps {
		fmt.Fprintln(&text, m.Inside, m.Host, m.Count)
	}
	return text.String()
}

// holdProcSelf keeps the child's directory under /proc for enterUserNS, since the new
// root may have none, or a read-only one.
func (p *Program) holdProcSelf(s *script) {
	if p.hasUserNS() && p.Namespaces.Unprivileged && p.Namespaces.Joined == nil {
		s.procSelf = s.open("/proc/self", unix.O_PATH).result()
	}
}

func (p *Program) enterUserNS(s *script) error {
	switch {
	case !p.hasUserNS():
	case p.Namespaces.Joined != nil:
		// In there, the task may have every capability that this process has.
		s.call("forbid tracing", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
		p.enter(s, unix.CLONE_NEWUSER)
	default:
		unshare(s, unix.CLONE_NEWUSER)
		if p.Namespaces.Unprivileged {
			uids, gids := p.idMaps()
			mapSelf(s, s.procSelf, uids, gids)
		}
	}
	return nil
}

// mapsFromOutside reports whether the caller writes the maps, as only a process
// outside may for other IDs than its own.
func (p *Program) mapsFromOutside() bool {
	return p.hasUserNS() && !p.Namespaces.Unprivileged && p.Namespaces.Joined == nil
}

func (p *Program) writeIDMaps(pid int) error {
	if !p.mapsFromOutside() {
		return nil
	}
	uids, gids := p.idMaps()
	return cmp.Or(
		os.WriteFile(fmt.Sprintf("/proc/%d/uid_map", pid), []byte(mapText(uids)), 0),
		os.WriteFile(fmt.Sprintf("/proc/%d/gid_map", pid), []byte(mapText(gids)), 0),
	)
}

// explainUserNS names the setting with which a host forbids user namespaces.
func explainUserNS(errno unix.Errno) error {
	if errno != unix.EPERM && errno != unix.EACCES {
		return errno
	}
	for _, setting := range [][2]string{{"unprivileged_userns_clone", "0"}, {"apparmor_restrict_unprivileged_userns", "1"}} {
		if value, _ := os.ReadFile("/proc/sys/kernel/" + setting[0]); string(value) == setting[1]+"\n" {
			return because(errno, "the sysctl kernel."+setting[0]+" is "+setting[1])
		}
	}
	return because(errno, "the caller is in a chroot or is not dumpable; or a seccomp filter, such as RestrictNamespaces= in a service, forbids user namespaces")
}
