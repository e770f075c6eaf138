package cgfs

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func FuzzMembership(f *testing.F) {
	for _, path := range []string{"/", "/a b:c ", "/../..", "/ends in\r"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		if strings.Contains(path, "\n") || len(path) > maxPath {
			return
		}
		v1, v2, err := parseMembership("9:name=systemd:/\n2:cpu,cpuacct:" + path + "\n0::" + path + "\n")
		must.NoError(t, err)
		must.Eq(t, map[string]string{"name=systemd": "/", "cpu": path, "cpuacct": path}, v1)
		must.Eq(t, path, v2)
	})
}
