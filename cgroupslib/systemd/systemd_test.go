package systemd

import (
	"errors"
	"io/fs"
	"runtime"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestBadInput(t *testing.T) {
	host := new(cgroupslib.Host)
	for _, name := range []string{"", "a/b", "..", "a b", "a\n", "a@b", "@holder", "tasks", "cpu.x", strings.Repeat("a", 201)} {
		_, err := Claim(t.Context(), host, name)
		must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint(name))
		must.ErrorIs(t, Release(t.Context(), host, name), fs.ErrInvalid)
	}
	for _, slice := range []string{"batch", ".slice", "a/b.slice", "a.service", "a b.slice", "a@b.slice", strings.Repeat("a", 250) + ".slice"} {
		_, err := Claim(t.Context(), host, "a", nil, InSlice(slice))
		must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint(slice))
	}

	want := fs.ErrInvalid
	if runtime.GOOS != "linux" {
		want = errors.ErrUnsupported
	}
	_, err := Claim(t.Context(), nil, "a")
	must.ErrorIs(t, err, want)
}
