package proc

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const statFormat = "42 (%s) S 7 40 39 0 -1 4194304 90 0 0 0 150 25 0 0 20 0 3 0 98765 5570560 320 18446744073709551615 0 0\n"

func TestParseStatWithAnyName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringOf(rapid.SampledFrom([]rune("() \nZ1é"))).Draw(t, "name")
		got, err := ParseStat(fmt.Appendf(nil, statFormat, name))
		must.NoError(t, err)
		must.Eq(t, Stat{
			PID: 42, Name: name, State: 'S', Parent: 7, Group: 40, Session: 39, Flags: 4194304, Threads: 3, Start: 98765,
			User: 1500 * time.Millisecond, System: 250 * time.Millisecond, RSS: 320 * int64(os.Getpagesize()),
		}, got)
	})
}

func TestParseStatRefusesDamage(t *testing.T) {
	whole := fmt.Sprintf(statFormat, "sh")
	for n := range strings.Index(whole, " 320") + 1 {
		_, err := ParseStat([]byte(whole[:n]))
		must.Error(t, err)
	}
}

func FuzzParseStat(f *testing.F) {
	f.Add(fmt.Appendf(nil, statFormat, "a) R ("))
	f.Add([]byte("9 (sh) X 0 -1 -1 0 -1 4 0 0 0 0 0 0 0 0 20 0 0 0 5 0 0 0"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := ParseStat(data); err == nil {
			must.StrContains(t, string(data), "("+s.Name+")")
			must.True(t, s.PID >= 0 && s.Session >= 0 && s.User >= 0 && s.System >= 0 && s.RSS >= 0)
		}
	})
}
