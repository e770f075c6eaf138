//go:build !linux

package seccomp

import (
	"errors"
	"testing"

	"github.com/shoenig/test/must"
)

func TestUnsupported(t *testing.T) {
	_, err := Default(nil)
	must.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = Parse([]byte(`{"defaultAction": "SCMP_ACT_ALLOW"}`), nil)
	must.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = Deny("mount")
	must.ErrorIs(t, err, errors.ErrUnsupported)
}
