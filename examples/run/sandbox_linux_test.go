package main

import (
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

func TestShellThatSeesOnlyItself(t *testing.T) {
	if s, err := procs.Probe(testenv.Context(t)); err != nil || !s.UserNS {
		t.Skip("needs Linux 5.12, and root or user namespaces")
	}
	args := []string{"-best-effort", "-root", t.TempDir(), "-read-only", "-hostname", "box", "-seccomp", "default", "-mount", "tmpfs:/tmp", "-mount", "dev:/dev"}
	for _, dir := range []string{"/bin", "/usr", "/lib", "/lib64"} {
		if _, err := os.Stat(dir); err == nil {
			args = append(args, "-mount", dir+":ro")
		}
	}
	script := `set -- /proc/[0-9]*; echo $#; uname -n; grep Seccomp: /proc/self/status; : >/tmp/f; ! ls /etc && ! touch /bin/f && ! touch /f`
	r := output(t, command(t, append(args, "--", "sh", "-c", script)...))
	r.is(t, 0)
	must.Eq(t, []string{"2", "box", "Seccomp:", "2"}, strings.Fields(r.stdout))

	output(t, command(t, "-mount", "/no/such:/mnt", "-best-effort", "--", "true")).is(t, failed, "/no/such on /mnt")
	output(t, command(t, "-root", "", "--", "true")).is(t, failed, "want a path")
}
