package cgroupslib_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/internal/testing/testsystemd"
)

func init() {
	testenv.Program("claimed-hierarchies", func() {
		s := scene{ctx: context.Background()}
		host, name := s.detect(), testenv.Name()
		parent, err := host.Claim(s.ctx, name)
		must.NoError(s, err)
		for _, controller := range []string{"cpu", "memory", "io", "devices", "freezer"} {
			if parent.Dir(controller) != "" {
				fmt.Print(controller, " ")
			}
		}
		_, err = host.ClaimLocation(name, cgroupslib.RequireDelegated("io"))
		must.Eq(s, parent.Dir("io") == "", errors.Is(err, cgroupslib.ErrNotDelegated))
		fmt.Print(feature(s, host, "delegated").Available)
		must.NoError(s, parent.Remove(s.ctx))
	})
}

//ci:guest systemd-hybrid
func TestSystemdHybridClaimTakesWhatIsDelegated(t *testing.T) {
	testsystemd.RequireHybrid(t)
	for delegate, want := range map[string]string{
		"yes":                                   "cpu memory freezer false",
		"memory pids":                           "memory freezer false",
		"cpu cpuacct memory pids blkio devices": "cpu memory io devices freezer true",
		"no":                                    "cpu memory io devices freezer false",
	} {
		out, status := testsystemd.Place{Properties: []string{"Delegate=" + delegate}}.Run(t, testenv.Command("claimed-hierarchies")...)
		must.Eq(t, want, out, must.Sprint("Delegate=", delegate))
		must.Zero(t, status)
	}
}
