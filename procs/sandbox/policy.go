package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/corral/corral/procs/internal/capset"
)

// ErrNotAllowed means that a policy keeps a capability that is missing from its
// allow-list.
var ErrNotAllowed = errors.New("capability not allowed")

const (
	maxPaths   = 1024
	maxPathLen = 4095
)

// Policy confines a task. The zero Policy restricts nothing. A Policy
// round-trips through encoding/json.
type Policy struct {
	// NoNewPrivs stops setuid, setgid and file-capability programs from giving
	// the task privileges. Paths implies it. So does Capabilities when the
	// caller lacks CAP_SETPCAP, as nothing else would then hold the set.
	NoNewPrivs bool `json:"no_new_privs,omitempty"`

	// Capabilities, if not nil, is the only capabilities that the task has.
	Capabilities *Capabilities `json:"capabilities,omitempty"`

	// Paths, if not nil, is the only files that the task may use.
	Paths *Paths `json:"paths,omitempty"`

	// Seccomp, if not nil, filters the task's system calls. It implies NoNewPrivs.
	Seccomp *Filter `json:"seccomp,omitempty"`

	// Isolation, if not nil, gives the task at least a mount namespace of its own.
	Isolation *Isolation `json:"isolation,omitempty"`
}

// Capabilities is a task's capability set. The zero value drops them all.
// In names, case and the prefix do not matter: "net_raw" is "CAP_NET_RAW".
type Capabilities struct {
	// Keep is what the task has, whether it runs as root or as another user,
	// and the most that any program it runs can gain. The kernel refuses to run
	// a program whose effective file capabilities exceed the bounding set.
	Keep []string `json:"keep,omitzero"`

	// Allowed is the operator's allow-list, which must cover Keep. It grants
	// nothing itself. Empty allows none; the name "all" allows any.
	Allowed []string `json:"allowed,omitzero"`
}

// Paths lists files, and directories with all that is beneath them. Rights add
// up: a path cannot take away what a directory above it gives. They apply on top
// of ordinary permissions, and to root too.
//
// Nothing is implied. List the task's program, its interpreter and libraries
// under Execute, and devices such as /dev/null under Write.
//
// Each path must be absolute, valid UTF-8 and at most 4,095 bytes long, and must
// exist when the task starts; there may be 1,024 in all. Symbolic links are
// followed at each start, so list no path that an earlier task could have replaced with
// one. A command from Exec gets only the files that its task got.
//
// A grant for something beneath /proc lasts as long as the task's supervisor or, without
// one, its caller. With Isolation.PID, grant all of /proc rather than /proc/self.
type Paths struct {
	// Read is what the task may read and list.
	Read []string `json:"read,omitzero"`

	// Write is what it may read and change, and where it may create, rename and
	// remove anything but device nodes. Before Linux 5.19 no file can be
	// renamed or linked into another directory.
	Write []string `json:"write,omitzero"`

	// Execute is what it may read and run.
	Execute []string `json:"execute,omitzero"`

	// TolerateTruncate accepts a kernel before 6.2, on which the task can
	// truncate any file that ordinary permissions let it write. Otherwise such
	// a kernel is refused. Later kernels stop truncation either way.
	TolerateTruncate bool `json:"tolerate_truncate,omitempty"`
}

// Validate checks p without looking at the host, so it works on any OS. The
// error matches [ErrNotAllowed] for a capability outside the allow-list, and
// [fs.ErrInvalid] for anything malformed. A nil Policy is valid.
func (p *Policy) Validate() error {
	if p == nil {
		return nil
	}
	if err := p.Capabilities.validate(); err != nil {
		return fmt.Errorf("sandbox: %w", err)
	}
	if err := cmp.Or(p.Paths.validate(), p.Isolation.validate()); err != nil {
		return fmt.Errorf("sandbox: %w: %w", err, fs.ErrInvalid)
	}
	return p.Seccomp.validate(p.Capabilities)
}

func (c *Capabilities) validate() error {
	if c == nil {
		return nil
	}
	keep, err := capset.Parse(c.Keep...)
	if err != nil {
		return fmt.Errorf("keep: %w: %w", err, fs.ErrInvalid)
	}
	var allowed capset.Set
	for _, name := range c.Allowed {
		s := capset.Named
		if !strings.EqualFold(name, "all") {
			if s, err = capset.Parse(name); err != nil {
				return fmt.Errorf("allow-list: %w: %w", err, fs.ErrInvalid)
			}
		}
		allowed |= s
	}
	if extra := keep &^ allowed; extra != 0 {
		return fmt.Errorf("keep %v: %w", extra, ErrNotAllowed)
	}
	return nil
}

func (p *Paths) validate() error {
	if p == nil {
		return nil
	}
	if n := len(p.Read) + len(p.Write) + len(p.Execute); n > maxPaths {
		return fmt.Errorf("%d paths are more than %d", n, maxPaths)
	}
	for _, path := range slices.Concat(p.Read, p.Write, p.Execute) {
		if err := checkPath(path); err != nil {
			return err
		}
	}
	return nil
}

func checkPath(path string) error {
	switch {
	case len(path) > maxPathLen:
		return fmt.Errorf("path %.40q... is longer than %d bytes", path, maxPathLen)
	case !strings.HasPrefix(path, "/"):
		return fmt.Errorf("path %q is not absolute", path)
	case strings.Contains(path, "\x00") || !utf8.ValidString(path):
		// JSON would turn invalid UTF-8 into the name of another file.
		return fmt.Errorf("path %q holds a NUL or invalid UTF-8", path)
	}
	return nil
}
