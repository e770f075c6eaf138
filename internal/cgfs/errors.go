package cgfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/hashicorp/go-multierror"
)

// These are documented where cgroupslib exports them.
var (
	ErrGone              = errors.New("cgroup is gone")
	ErrBorrowed          = errors.New("cgroup is borrowed")
	ErrProtected         = errors.New("cgroup is protected")
	ErrUnavailable       = errors.New("not available")
	ErrNotDelegated      = Mark(errors.New("no cgroup is delegated to this process"), ErrUnavailable)
	ErrInternalProcesses = errors.New("on cgroup v2 a cgroup either holds processes or passes controllers to children, never both (the no-internal-process rule)")
	ErrBelowUsage        = errors.New("limit is below what is in use")
	ErrFrozen            = errors.New("cgroup is frozen")
)

// errNoGroup is what a nil or zero Group answers.
var errNoGroup = Invalidf("no cgroup: the Group is nil or zero")

type marked struct {
	error
	kind error
}

func (m *marked) Unwrap() []error { return []error{m.error, m.kind} }

// Mark makes err match kind as well, without changing its text.
func Mark(err, kind error) error { return &marked{err, kind} }

// Invalidf describes bad input. The result matches fs.ErrInvalid.
func Invalidf(format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), fs.ErrInvalid)
}

// NeedContext refuses a nil context. It is for work that goes ahead even if ctx has ended.
func NeedContext(ctx context.Context) error {
	if ctx == nil {
		return Invalidf("nil context")
	}
	return nil
}

// CheckContext refuses a context that is nil or has ended.
func CheckContext(ctx context.Context) error {
	if err := NeedContext(ctx); err != nil {
		return err
	}
	return ctx.Err()
}

// Unavailablef says why something cannot be had. The result matches ErrUnavailable.
func Unavailablef(format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), ErrUnavailable)
}

// Denied reports whether err means that the caller may not write there.
func Denied(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)
}

// Join returns all the errors that are not nil as one, on one line.
func Join(errs ...error) error {
	all := multierror.Append(nil, errs...)
	switch len(all.Errors) {
	case 0:
		return nil
	case 1:
		return all.Errors[0]
	}
	all.ErrorFormat = func(errs []error) string {
		texts := make([]string, len(errs))
		for i, err := range errs {
			texts[i] = err.Error()
		}
		return strings.Join(texts, "; ")
	}
	return all
}

func ignoreGone(err error) error {
	if errors.Is(err, ErrGone) {
		return nil
	}
	return err
}
