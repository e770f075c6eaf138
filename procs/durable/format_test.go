package durable

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A change of the ID would hide every running task's cgroup and namespace.
func TestIDIsPinned(t *testing.T) {
	must.Eq(t, "corral-driver-dc0b438dafe6", state{Config{Dir: "/var/lib/corral-driver"}}.id())
	must.Eq(t, "_my_st_te-022cf70d00a7", state{Config{Dir: "/home/a/.my stäte"}}.id())
}

func TestParentRecordIsPinned(t *testing.T) {
	file := filepath.Join(t.TempDir(), "parent.json")
	must.NoError(t, writeJSON(file, parentRecord{"boot", cgroupslib.Location{V2: "/sys/fs/cgroup/a"}, true}))
	data, err := os.ReadFile(file)
	must.NoError(t, err)
	must.Eq(t, `{"boot_id":"boot","location":{"v2":"/sys/fs/cgroup/a"},"ready":true}`+"\n", string(data))
}
