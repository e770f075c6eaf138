package systemd

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

var (
	// ErrNoManager means that systemd is not running, or that its bus or the user's
	// manager cannot be reached. It also matches [cgroupslib.ErrUnavailable].
	ErrNoManager = errs.Mark(errors.New("no systemd manager can be reached"), cgfs.ErrUnavailable)
	// ErrRefused means that systemd or its bus turned the request down. It also
	// matches [cgroupslib.ErrNotDelegated] and [cgroupslib.ErrUnavailable].
	ErrRefused = errs.Mark(errors.New("systemd refused"), cgfs.ErrNotDelegated)
)

// An Option changes the unit that [Claim] makes.
type Option func(*config)

type config struct{ slice string }

// InSlice puts a new unit in a slice, such as "batch.slice", whose limits then
// bound all the tasks together. The name is as systemctl shows it, with any
// escapes: `my\x2djobs.slice`. A unit that is running stays where it is.
//
// So does a released unit while another refers to it, as with After=, since systemd
// keeps it loaded. Asking for a different slice then fails with [ErrRefused].
func InSlice(slice string) Option {
	return func(c *config) { c.slice = slice }
}

// Claim makes or finds the transient unit corral-NAME.service, and returns the
// owned parent in it. The same name gives the same parent to every process of a
// user. A name has 1 to 200 letters, digits, "_", "-" and ".", and must be one
// that [cgroupslib.Group.Create] would take.
//
// The unit runs one sleeping process, since systemd takes an empty unit's cgroup
// away. It stays until [Release], even if the parent is removed or Claim fails.
//
// The kernel lets a plain user place tasks only from inside that user's manager.
// So a caller in a scope outside it, such as a login shell's, is moved into a new
// scope there. A system service is left where it is, and the error matches
// [cgroupslib.ErrNotDelegated]: it needs Delegate=yes instead.
//
// Other errors match [ErrNoManager], [ErrRefused], the context's error, or
// fs.ErrExist if the unit is someone else's. Without cgroup v2 the error matches
// [cgroupslib.ErrUnavailable].
func Claim(ctx context.Context, host *cgroupslib.Host, name string, opts ...Option) (*cgroupslib.Group, error) {
	var c config
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	var parent *cgroupslib.Group
	err := errs.Join(errs.NeedContext(ctx), check(host, name, c))
	if err == nil {
		parent, err = claim(ctx, host, name, c)
	}
	if err != nil {
		return nil, fmt.Errorf("claim unit %.250s: %w", unitName(name), err)
	}
	return parent, nil
}

// Release kills everything in the unit that [Claim] made, and returns once the
// unit and its cgroups are gone. It returns nil if there is no such unit. Its
// errors are those of Claim, and [cgroupslib.ErrProtected] if the caller is in
// the unit.
func Release(ctx context.Context, host *cgroupslib.Host, name string) error {
	err := errs.Join(errs.NeedContext(ctx), check(host, name, config{}))
	if err == nil {
		err = release(ctx, host, name)
	}
	if err != nil {
		return fmt.Errorf("release unit %.250s: %w", unitName(name), err)
	}
	return nil
}

func unitName(name string) string { return "corral-" + name + ".service" }

var (
	validName  = regexp.MustCompile(`^[\w.-]{1,200}$`)
	validSlice = regexp.MustCompile(`^([\w.:\\-]{1,249}\.slice)?$`) // as systemd.unit(5) has it
)

func check(host *cgroupslib.Host, name string, c config) error {
	switch {
	case !validName.MatchString(name):
		return errs.Invalidf(`the name must have 1 to 200 letters, digits, "_", "-" and "."`)
	case !validSlice.MatchString(c.slice):
		return errs.Invalidf(`%.80q is not the name of a slice, such as "batch.slice"`, c.slice)
	}
	return errs.Join(cgfs.CheckName(name), supported(host))
}
