package capset

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestNamesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Set(rapid.Uint64().Draw(t, "set")) & Named
		got, err := Parse(want.Names()...)
		must.NoError(t, err)
		must.Eq(t, want, got)
	})
	must.Eq(t, "CAP_SETPCAP, CAP_63", (SetPCap | 1<<63).String())
}

func FuzzParse(f *testing.F) {
	for _, name := range []string{"net_raw", "CAP_NET_RAW", "Cap_Kill", "", "cap_", "cap_cap_kill", "\u212aill", "13", "kill "} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		var want Set
		for n, full := range Named.Names() {
			for _, spelling := range []string{full, full[len("CAP_"):]} {
				if len(name) == len(spelling) && strings.EqualFold(name, spelling) {
					want = 1 << n
				}
			}
		}
		got, err := Parse(name)
		must.Eq(t, want, got)
		must.Eq(t, want != 0, err == nil)
	})
}
