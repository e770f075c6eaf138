package procs

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/internal/proc"
	"github.com/corral/corral/procs/internal/confine"
	"github.com/corral/corral/procs/internal/helper"
	"github.com/corral/corral/procs/internal/taskstate"
)

const (
	maxArgBytes = 6 << 20 // the most that any kernel takes
	maxGroups   = 65536
)

// check refuses what could never work, without looking at the host.
func (s *Spec) check() error {
	if len(s.Argv) == 0 || s.Argv[0] == "" {
		return invalid("Argv is empty")
	}
	size := 0
	for _, text := range slices.Concat(s.Argv, s.Env) {
		if size += len(text) + 1; size > maxArgBytes {
			return fmt.Errorf("arguments and environment take more than %d bytes: %w", maxArgBytes, unix.E2BIG)
		}
		if strings.Contains(text, "\x00") {
			return invalid("Argv or Env holds a NUL") // no quote: it may be a secret
		}
	}
	for _, text := range slices.Concat([]string{s.Dir, s.NetNS, s.StateDir, s.Helper, s.User, s.Group}, s.Groups) {
		if len(text) >= unix.PathMax || strings.Contains(text, "\x00") || !utf8.ValidString(text) {
			return invalid("%.64q is too long, or holds a NUL or invalid UTF-8", text)
		}
	}
	switch {
	case s.IfOccupied < Refuse || s.IfOccupied > Share:
		return invalid("IfOccupied is %d", s.IfOccupied)
	case s.OOMScoreAdj != nil && (*s.OOMScoreAdj < -1000 || *s.OOMScoreAdj > 1000):
		return invalid("OOM score %d is not from -1000 to 1000", *s.OOMScoreAdj)
	case len(s.Groups) > maxGroups:
		return invalid("more than %d groups", maxGroups)
	case s.StateDir != "":
		return s.checkSupervised()
	case s.SupervisorCgroup != nil:
		return invalid("SupervisorCgroup needs StateDir")
	}
	return nil
}

func (s *Spec) checkSupervised() error {
	if s.DieWithCaller || s.Terminal != nil {
		return invalid("with StateDir a task outlives the caller, so it cannot have DieWithCaller or a Terminal")
	}
	for i, stream := range []any{s.Stdin, s.Stdout, s.Stderr} {
		if _, isFile := stream.(*os.File); !isFile && !isNull(stream) {
			return invalid("%s is a %T, which cannot outlive the caller: with StateDir use an *os.File", streamNames[i], stream)
		}
	}
	for _, outer := range (*cgfs.Group)(s.Cgroup).Nodes() {
		for _, inner := range (*cgfs.Group)(s.SupervisorCgroup).Nodes() {
			if !outer.Shared && strings.HasPrefix(inner.Dir()+"/", outer.Dir()+"/") {
				return invalid("SupervisorCgroup is within the task's cgroup")
			}
		}
	}
	return nil
}

// setting resolves names and relative paths, for another process to use later.
func (s *Spec) setting() (*taskstate.Setting, error) {
	set := &taskstate.Setting{Dir: s.Dir, NetNS: s.NetNS}
	if s.OOMScoreAdj != nil {
		set.OOMScoreAdj = new(*s.OOMScoreAdj)
	}
	var err error
	if set.Sandbox, err = taskstate.CopyPolicy(s.Sandbox); err != nil {
		return nil, helper.Fail(helper.StepSandbox, err)
	}
	if err := makeAbsolute(&set.Dir, &set.NetNS, &s.StateDir, &s.Helper); err != nil {
		return nil, helper.Fail(helper.StepSpec, err)
	}
	if set.Rlimits, err = resolveRlimits(s.Rlimits); err != nil {
		return nil, helper.Fail(helper.StepRlimits, err)
	}
	set.User, err = s.resolveUser()
	return set, helper.Fail(helper.StepUser, err)
}

// makeAbsolute does not clean: "link/.." is not ".".
func makeAbsolute(paths ...*string) error {
	for _, path := range paths {
		if *path == "" || filepath.IsAbs(*path) {
			continue
		}
		dir, err := unix.Getwd()
		if err != nil {
			return os.NewSyscallError("getcwd", err)
		}
		if *path = strings.TrimSuffix(dir, "/") + "/" + *path; !utf8.ValidString(dir) {
			return invalid("%q is not UTF-8", *path)
		}
	}
	return nil
}

func resolveRlimits(limits []Rlimit) (list []taskstate.Rlimit, err error) {
	for _, l := range limits {
		name := strings.TrimPrefix(strings.ToLower(l.Resource), "rlimit_")
		switch {
		case !helper.IsResource(name):
			return nil, invalid("unknown resource %.32q", l.Resource)
		case l.Soft > l.Hard:
			return nil, invalid("%s: the soft limit %d is above the hard one, %d", name, l.Soft, l.Hard)
		case slices.ContainsFunc(list, func(l taskstate.Rlimit) bool { return l.Resource == name }):
			return nil, invalid("%s is limited twice", name)
		}
		list = append(list, taskstate.Rlimit{Resource: name, Soft: l.Soft, Hard: l.Hard})
	}
	return list, nil
}

// resolveUser returns nil if the task keeps the caller's credentials.
func (s *Spec) resolveUser() (*taskstate.User, error) {
	if s.User == "" && s.Group == "" && s.Groups == nil {
		return nil, nil
	}
	account, err := findUser(s.User)
	if err != nil {
		return nil, err
	}
	group, groups := account.Gid, s.Groups
	if s.Group != "" {
		group = s.Group
	}
	if groups == nil && account.Username != "" {
		if groups, err = account.GroupIds(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	u := new(taskstate.User)
	if u.UID, err = parseID(account.Uid); err != nil {
		return nil, err
	}
	if u.GID, err = findGroup(group); err != nil {
		return nil, err
	}
	for _, name := range groups {
		gid, err := findGroup(name)
		if err != nil {
			return nil, err
		}
		u.Groups = append(u.Groups, gid)
	}
	// A plain user may name itself, but may not call setgroups.
	if u.UID != 0 && u.UID == uint32(os.Geteuid()) && u.GID == uint32(os.Getegid()) && s.Groups == nil {
		return nil, nil
	}
	return u, nil
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "-0123456789") == "" }

// parseID refuses the ID that setresuid takes to mean "no change".
func parseID(s string) (uint32, error) {
	n, err := strconv.ParseUint(s, 10, 32)
	if err != nil || n == math.MaxUint32 {
		return 0, invalid("%.32q is no user or group ID", s)
	}
	return uint32(n), nil
}

func findUser(name string) (*user.User, error) {
	if name == "" {
		return &user.User{Uid: strconv.Itoa(os.Geteuid()), Gid: strconv.Itoa(os.Getegid())}, nil
	}
	if !isNumber(name) {
		return user.Lookup(name)
	}
	uid, err := parseID(name)
	if err != nil {
		return nil, err
	}
	name = strconv.FormatUint(uint64(uid), 10)
	account, err := user.LookupId(name)
	if _, unknown := errors.AsType[user.UnknownUserIdError](err); unknown || errors.Is(err, fs.ErrNotExist) {
		return &user.User{Uid: name, Gid: name}, nil
	}
	return account, err
}

func findGroup(name string) (uint32, error) {
	if isNumber(name) {
		return parseID(name)
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return 0, err
	}
	return parseID(group.Gid)
}

// newProgram checks what it can against the host before anything is launched.
func newProgram(spec *Spec, set *taskstate.Setting) (*helper.Program, error) {
	p := &helper.Program{
		Argv: spec.Argv, Env: lastValues(spec.Env), Dir: set.Dir, User: set.User, Rlimits: set.Rlimits,
		Terminal: spec.Terminal != nil, DieWithParent: spec.DieWithCaller,
	}
	var err error
	if p.Confine, err = confine.New(set.Sandbox); err != nil {
		return nil, helper.Fail(helper.StepSandbox, err)
	}
	if p.OOMScoreAdj, err = scoreToSet(set.OOMScoreAdj); err != nil {
		return nil, helper.Fail(helper.StepScore, err)
	}
	p.Path, err = lookPath(p.Argv[0], p.Env)
	return p, helper.Fail(StepExec, err)
}

// scoreToSet returns nil if the task will inherit the right score.
func scoreToSet(wanted *int) (*int, error) {
	data, err := proc.ReadFile("/proc/self/oom_score_adj", nil)
	if err != nil {
		return nil, err
	}
	own, err := strconv.Atoi(strings.TrimSpace(string(data)))
	if wanted == nil {
		wanted = new(max(own, 0))
	}
	if err != nil || *wanted == own {
		return nil, err
	}
	return wanted, nil
}

// lastValues returns a copy of env with only the last entry for each name.
func lastValues(env []string) []string {
	seen := make(map[string]bool, len(env))
	kept := make([]string, 0, len(env))
	for _, entry := range slices.Backward(env) {
		if name, _, _ := strings.Cut(entry, "="); !seen[name] {
			seen[name] = true
			kept = append(kept, entry)
		}
	}
	slices.Reverse(kept)
	return kept
}

func lookPath(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	dirs := os.Getenv("PATH")
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			dirs = value
		}
	}
	failure := errs.Mark(exec.ErrNotFound, fs.ErrNotExist)
	for dir := range strings.SplitSeq(dirs, ":") {
		var st unix.Stat_t
		path := strings.TrimSuffix(dir, "/") + "/" + name
		if !filepath.IsAbs(dir) || unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if st.Mode&0o111 != 0 {
			return path, nil
		}
		failure = fmt.Errorf("%s: %w", path, unix.EACCES)
	}
	return "", failure
}
