// Package errs joins, marks and wraps errors, so that they have the same shape in
// every package.
package errs

import (
	"context"
	"fmt"
	"io/fs"
	"strings"

	"github.com/hashicorp/go-multierror"
)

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
