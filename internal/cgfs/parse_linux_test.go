package cgfs

import (
	"strings"
	"testing"

	"github.com/containerd/cgroups/v3"
	"github.com/shoenig/test/must"
)

func FuzzMembership(f *testing.F) {
	f.Add("9:name=systemd:/\n2:cpu,cpuacct:/a b:c \n0::/user.slice/x.scope\n")
	f.Add("0::/../..")
	f.Fuzz(func(t *testing.T, text string) {
		v1, v2 := parseMembership(text)
		// The independent reader drops a carriage return, which a name may end in.
		wantV1, wantV2, err := cgroups.ParseCgroupFromReaderUnified(strings.NewReader(text))
		if err == nil && !strings.Contains(text, "\r") {
			must.Eq(t, wantV1, v1)
			must.Eq(t, wantV2, v2)
		}
	})
}
