package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/sysfilter"
	"github.com/corral/corral/procs/internal/capset"
)

const (
	StepUser  = "change user"
	maxGroups = 65536
)

var userStep = step{name: StepUser, calls: (*Program).changeUser}

// User is a set of credentials.
type User struct {
	UID    uint32   `json:"uid"`
	GID    uint32   `json:"gid"`
	Groups []uint32 `json:"groups,omitempty"`
}

// SetUser resolves names and numbers, as procs.Spec describes.
func (p *Program) SetUser(name, group string, groups []string) error {
	if name == "" && group == "" && groups == nil {
		return nil
	}
	if len(groups) > maxGroups {
		return Fail(StepSpec, errs.Invalidf("more than %d groups", maxGroups))
	}
	for _, text := range append([]string{name, group}, groups...) {
		if err := checkText(text); err != nil {
			return err
		}
	}
	var u User
	var err error
	if find := func() (User, error) { return findUser(name, group, groups) }; usersAreInFiles && name != "" && groups == nil {
		u, err = users.get(name, group, find)
	} else {
		u, err = find()
	}
	if err == nil && !u.isCaller(groups != nil) {
		p.User = &u
	}
	return Fail(StepUser, err)
}

func findUser(name, group string, groups []string) (User, error) {
	account, err := findAccount(name, group == "" || groups == nil)
	if err != nil {
		return User{}, err
	}
	if group == "" {
		group = account.Gid
	}
	if groups == nil && account.Username != "" {
		if groups, err = account.GroupIds(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return User{}, err
		}
	}
	var u User
	if u.UID, err = parseID(account.Uid); err != nil {
		return User{}, err
	}
	// The primary group is a supplementary one too, or running a setgid program
	// would let the task shed it.
	for _, name := range append([]string{group}, groups...) {
		gid, err := findGroup(name)
		if err != nil {
			return User{}, err
		}
		u.Groups = append(u.Groups, gid)
	}
	u.GID = u.Groups[0]
	slices.Sort(u.Groups)
	u.Groups = slices.Compact(u.Groups)
	return u, nil
}

// isCaller reports whether u only names the caller, who may not be able to call
// setgroups. Listed says that u's groups were asked for, not looked up.
func (u *User) isCaller(listed bool) bool {
	switch {
	case u.UID != uint32(os.Geteuid()) || u.GID != uint32(os.Getegid()):
		return false
	case !listed:
		return u.UID != 0 || whyNoSetgroups() != ""
	}
	own, err := os.Getgroups()
	held := []uint32{u.GID}
	for _, gid := range own {
		held = append(held, uint32(gid))
	}
	slices.Sort(held)
	return err == nil && slices.Equal(slices.Compact(held), u.Groups) && whyNoSetgroups() != ""
}

// whyNoSetgroups returns "" unless setgroups is known to fail.
func whyNoSetgroups() string {
	if caps, err := capset.Current(); err == nil && !caps.Effective.Has(unix.CAP_SETGID) {
		return "it takes CAP_SETGID"
	}
	if mode, _ := os.ReadFile("/proc/self/setgroups"); string(mode) == "deny\n" {
		return "this user namespace denies it: see /proc/self/setgroups"
	}
	return ""
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "-0123456789") == "" }

// parseID refuses the ID that setresuid takes to mean "no change".
func parseID(s string) (uint32, error) {
	n, err := strconv.ParseUint(s, 10, 32)
	if err != nil || n == math.MaxUint32 {
		return 0, errs.Invalidf("%.32q is no user or group ID", s)
	}
	return uint32(n), nil
}

// findAccount looks a number up only if its groups are wanted.
func findAccount(name string, wantGroups bool) (*user.User, error) {
	if name == "" {
		return &user.User{Uid: strconv.Itoa(os.Geteuid()), Gid: strconv.Itoa(os.Getegid())}, nil
	}
	if !isNumber(name) {
		account, err := user.Lookup(name)
		if _, unknown := errors.AsType[user.UnknownUserError](err); unknown {
			err = because(err, "a binary built without cgo reads only /etc/passwd, not the name service; a number always works")
		}
		return account, err
	}
	uid, err := parseID(name)
	if err != nil {
		return nil, err
	}
	name = strconv.FormatUint(uint64(uid), 10)
	if wantGroups {
		account, err := user.LookupId(name)
		if _, unknown := errors.AsType[user.UnknownUserIdError](err); !unknown && !errors.Is(err, fs.ErrNotExist) {
			return account, err
		}
	}
	return &user.User{Uid: name, Gid: name}, nil
}

func findGroup(name string) (uint32, error) {
	if isNumber(name) {
		return parseID(name)
	}
	group, err := user.LookupGroup(name)
	if _, unknown := errors.AsType[user.UnknownGroupError](err); unknown {
		err = because(err, "a binary built without cgo reads only /etc/group, not the name service; a number always works")
	}
	if err != nil {
		return 0, err
	}
	return parseID(group.Gid)
}

func (p *Program) changeUser(s *script) error {
	if p.User == nil {
		return nil
	}
	u, err := p.insideUser()
	if err != nil {
		return err
	}
	// Whoever holds a session keyring may use its keys, whatever its user.
	if p.User.UID != uint32(os.Geteuid()) {
		if safe, err := sysfilter.Survives(unix.SYS_KEYCTL); err != nil {
			return err
		} else if safe {
			s.call("leave the session keyring", unix.SYS_KEYCTL, unix.KEYCTL_JOIN_SESSION_KEYRING, 0).tolerate(anyErrno) // no keyrings here
		}
	}
	// The permitted set stays until the next step, which narrows it. Until then it
	// keeps the new user's other processes from tracing this one. If the flag is
	// locked and a capability had to be kept, that step fails.
	s.call("keep capabilities", unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1).tolerate(anyErrno)
	s.call("set groups", sysSetgroups, len(u.Groups), at(unsafe.SliceData(u.Groups))).explain(func(errno unix.Errno) error {
		return causes{unix.EPERM: whyNoSetgroups(), unix.EINVAL: fmt.Sprintf("one of %.200s is %s", fmt.Sprint(u.Groups), unmapped)}.explain(errno)
	})
	s.call("set group "+strconv.FormatUint(uint64(u.GID), 10), sysSetresgid, u.GID, u.GID, u.GID).explain(setgidCauses.explain)
	s.call("set user "+strconv.FormatUint(uint64(u.UID), 10), sysSetresuid, u.UID, u.UID, u.UID).explain(setuidCauses.explain)
	return nil
}

const unmapped = "not mapped in this user namespace, as under PrivateUsers= in a service"

var (
	setgidCauses = causes{unix.EPERM: "it takes CAP_SETGID", unix.EINVAL: "it is " + unmapped}
	setuidCauses = causes{unix.EPERM: "it takes CAP_SETUID", unix.EINVAL: "it is " + unmapped}
)
