package cpuset_test

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func set(list string) cpuset.Set { return cpuset.MustParse(list) }

func of(t must.T, ids ...int) cpuset.Set {
	t.Helper()
	s, err := cpuset.Of(ids...)
	must.NoError(t, err)
	return s
}

// same compares sets with ==, and prints them as lists.
func same(t must.T, want, got cpuset.Set) {
	t.Helper()
	must.True(t, want == got, must.Sprintf("want %q, got %q", want, got))
}
