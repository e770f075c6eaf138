package devices

import (
	"io/fs"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestNarrowedDefaultsHold(t *testing.T) {
	g := restricted(t)
	p := startTask(t, g)
	rules, err := Without(Defaults(), "/dev/full")
	must.NoError(t, err)
	rules, err = ReadOnly(rules, "/dev/zero")
	must.NoError(t, err)
	must.NoError(t, Allow(testenv.Context(t), g, rules))
	for path, want := range map[string][3]bool{"/dev/full": {}, "/dev/zero": {true}, "/dev/null": {true, true, true}} {
		must.Eq(t, want, [3]bool{p.can(t, path, Read), p.can(t, path, Write), p.can(t, path, Read|Write)}, must.Sprint(path))
	}
	_, err = Without(rules, "/dev/no such device")
	must.ErrorIs(t, err, fs.ErrNotExist)
}
