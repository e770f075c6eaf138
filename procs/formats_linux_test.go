package procs_test

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/launch"
	"github.com/corral/corral/procs/internal/taskstate"
)

//go:embed testdata/v1/task-isolated.json
var goldenIsolatedTask []byte

var goldenTasks, goldenExits = [][]byte{goldenTask, goldenJobTask, goldenIsolatedTask}, [][]byte{goldenExit, goldenJobExit}

// mustEncodeAs compares byte for byte. The test data differs from a record only in its indentation.
func mustEncodeAs(t *testing.T, golden []byte, value any) {
	t.Helper()
	var want bytes.Buffer
	must.NoError(t, json.Compact(&want, golden))
	written, err := json.Marshal(value)
	must.NoError(t, err)
	must.Eq(t, want.String(), string(written))
}

// A handle keeps its settings as text, so decoding the handle alone proves nothing of them.
func TestStoredRecordsOpenWhole(t *testing.T) {
	for _, golden := range goldenTasks {
		task, err := taskstate.ParseTask(golden)
		must.NoError(t, err)
		var command launch.Program
		must.NoError(t, command.Join(task.Process.PID, task.Setting, nil))
		must.NoError(t, command.Sandbox.Validate())
		task.Setting, err = json.Marshal(command.Settings)
		must.NoError(t, err)
		mustEncodeAs(t, golden, task)
	}
	for _, golden := range goldenExits {
		exit, err := taskstate.ParseExit(golden)
		must.NoError(t, err)
		mustEncodeAs(t, golden, exit)
	}
}

// A new field needs an example in testdata/v1, and a line in docs/formats-procs.md.
func TestEveryStoredFieldIsPinned(t *testing.T) {
	pinned := string(bytes.Join(append(goldenTasks, goldenExits...), nil))
	var walk func(reflect.Type)
	walk = func(typ reflect.Type) {
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice:
			walk(typ.Elem())
		case reflect.Struct:
			for field := range typ.Fields() {
				if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
					must.True(t, strings.Contains(pinned, `"`+name+`":`), must.Sprint(typ, ".", field.Name))
				}
				if field.Type != reflect.TypeFor[time.Time]() {
					walk(field.Type)
				}
			}
		}
	}
	for _, record := range []any{taskstate.Task{}, taskstate.Exit{}, launch.Settings{}} {
		walk(reflect.TypeOf(record))
	}
}

func TestRecoverAStoredJobAfterAReboot(t *testing.T) {
	dir := t.TempDir()
	must.NoError(t, os.Chmod(dir, 0o700))
	for name, data := range map[string][]byte{"task.json": goldenIsolatedTask, "exit.json": goldenJobExit, "command.4242.123456.4250.123500.5003": nil} {
		must.NoError(t, os.WriteFile(dir+"/"+name, data, 0o600))
	}
	task, err := procs.Recover(testenv.Context(t), dir)
	exit := wait(t, keep(t, task, err))
	must.Eq(t, procs.Signaled, exit.Reason)
	must.Eq(t, 137, exit.Code)
	must.Eq(t, 512, exit.LogDropped)
	must.Eq(t, 1500*time.Millisecond, exit.Usage.CPUTime.Value)
	must.Eq(t, 64<<20, exit.Usage.PeakMemory.Value)
	must.Eq(t, 8192, exit.Usage.IO.WriteBytes.Value)
	must.False(t, exit.Usage.IO.Writes.Valid)
	must.NoError(t, procs.Destroy(testenv.Context(t), dir))
	must.DirNotExists(t, dir)
}
