package cgfs

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/corral/corral/internal/errs"
)

// These are documented where cgroupslib exports them.
var (
	ErrGone              = errors.New("cgroup is gone")
	ErrBorrowed          = errors.New("cgroup is borrowed")
	ErrProtected         = errors.New("cgroup is protected")
	ErrUnavailable       = errors.New("not available")
	ErrNotDelegated      = errs.Mark(errors.New("no cgroup is delegated to this process"), ErrUnavailable)
	ErrInternalProcesses = errors.New("on cgroup v2 a cgroup either holds processes or passes controllers to children, never both (the no-internal-process rule)")
	ErrBelowUsage        = errors.New("limit is below what is in use")
	ErrFrozen            = errors.New("cgroup is frozen")
)

// errNoGroup is what a nil or zero Group answers.
var errNoGroup = errs.Invalidf("no cgroup: the Group is nil or zero")

// Unavailablef says why something cannot be had. The result matches ErrUnavailable.
func Unavailablef(format string, args ...any) error {
	return errs.Mark(fmt.Errorf(format, args...), ErrUnavailable)
}

// maxShown lets an error show any valid name, and nearly every real path, in full.
const maxShown = 300

// Short returns a name or a path for an error's text, without its middle if it is long.
func Short(s string) string {
	if len(s) <= maxShown {
		return s
	}
	return strings.ToValidUTF8(s[:maxShown/3]+"..."+s[len(s)-maxShown/3:], "")
}

// Denied reports whether err means that the caller may not write there.
func Denied(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)
}

// IgnoreGone returns err, unless that is ErrGone.
func IgnoreGone(err error) error {
	if errors.Is(err, ErrGone) {
		return nil
	}
	return err
}
