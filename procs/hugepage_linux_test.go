package procs_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/procs"
)

func TestSupervisorHasNoHugePages(t *testing.T) {
	if mode, _ := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled"); !strings.Contains(string(mode), "[always]") {
		t.Skip("transparent huge pages are not always on")
	}
	task := start(t, procs.Spec{Argv: sleeper(), StateDir: stateDir(t)})
	usage, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", stat(t, task.PID()).Parent))
	must.NoError(t, err)
	must.RegexMatch(t, regexp.MustCompile(`AnonHugePages: +0 kB`), string(usage))
}
