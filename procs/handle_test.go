package procs_test

import (
	"bytes"
	_ "embed"
	"encoding/gob"
	"encoding/json"
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/internal/taskstate"
)

// These are what version 1 wrote, and must be readable for good.
var (
	//go:embed testdata/v1/task.json
	goldenTask []byte
	//go:embed testdata/v1/exit.json
	goldenExit []byte

	// These have the fields that were added later.
	//go:embed testdata/v1/task-job.json
	goldenJobTask []byte
	//go:embed testdata/v1/exit-job.json
	goldenJobExit []byte
)

func TestGoldenFormats(t *testing.T) {
	var h, viaGob procs.Handle
	must.NoError(t, json.Unmarshal(goldenTask, &h))
	must.Eq(t, procs.Process{BootID: "00000000-0000-4000-8000-000000000001", PID: 4242, StartTicks: 123456, Inode: 5001}, h.Process())
	var buf bytes.Buffer
	must.NoError(t, gob.NewEncoder(&buf).Encode(h))
	must.NoError(t, gob.NewDecoder(&buf).Decode(&viaGob))
	must.True(t, h.Equal(viaGob))
	must.False(t, h.Equal(procs.Handle{}))
	written, err := json.Marshal(viaGob)
	must.NoError(t, err)
	must.EqJSON(t, string(goldenTask), string(written))

	exit, err := taskstate.ParseExit(goldenExit)
	must.NoError(t, err)
	written, err = json.Marshal(exit)
	must.NoError(t, err)
	must.EqJSON(t, string(goldenExit), string(written))
}

func TestGoldenJobFormats(t *testing.T) {
	task, err := taskstate.ParseTask(goldenJobTask)
	must.NoError(t, err)
	must.Eq(t, "/var/lib/driver/caf\xe9", task.Supervisor.StateDir)
	written, err := json.Marshal(task)
	must.NoError(t, err)
	must.EqJSON(t, string(goldenJobTask), string(written))

	exit, err := taskstate.ParseExit(goldenJobExit)
	must.NoError(t, err)
	must.False(t, exit.OOMKilled()) // the reason overrules the count
	must.Eq(t, 1500*time.Millisecond, exit.Usage.CPUTime.Value)
	written, err = json.Marshal(exit)
	must.NoError(t, err)
	must.EqJSON(t, string(goldenJobExit), string(written))

	written, err = json.Marshal([]procs.Reason{procs.Exited, procs.Signaled, procs.Stopped, procs.OutOfMemory, procs.TimedOut, procs.OutOfCPUTime})
	must.NoError(t, err)
	must.EqJSON(t, `["exited","signaled","stopped","out_of_memory","timed_out","out_of_cpu_time"]`, string(written))
}

func TestBadHandles(t *testing.T) {
	var h procs.Handle
	for n := range len(bytes.TrimSpace(goldenTask)) {
		must.ErrorIs(t, h.UnmarshalBinary(goldenTask[:n]), procs.ErrBadHandle)
	}
	changed := func(from, to string) []byte { return []byte(strings.Replace(string(goldenTask), from, to, 1)) }
	for _, data := range [][]byte{[]byte("{}"), []byte(`{"version":1}`), []byte("7"), changed("4242", "1"), changed("4242", "-1"), changed("4238", "0")} {
		must.ErrorIs(t, json.Unmarshal(data, &h), procs.ErrBadHandle)
	}
	err := json.Unmarshal([]byte(`{"process":"of another type","version":2}`), &h)
	must.ErrorIs(t, err, procs.ErrBadHandle)
	must.ErrorContains(t, err, "version 2 is newer")
	must.ErrorIs(t, err, errors.ErrUnsupported)

	_, err = procs.Attach(t.Context(), h)
	must.ErrorIs(t, err, procs.ErrBadHandle)
	must.NoError(t, json.Unmarshal(changed(`"id"`, `"added_later": true, "id"`), &h))
}

func FuzzRecords(f *testing.F) {
	f.Add(goldenTask)
	f.Add(goldenExit)
	f.Add(goldenJobTask)
	f.Add(goldenJobExit)
	f.Add([]byte("null"))
	f.Add([]byte(`{"version":1,"id":"x"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if exit, err := taskstate.ParseExit(data); err == nil && !bytes.ContainsAny(data, "0") {
			must.NotEq(t, 0, exit.Code) // a missing code is no success
		}
		var h, again procs.Handle
		if err := h.UnmarshalJSON(data); err != nil {
			must.ErrorIs(t, err, procs.ErrBadHandle)
			return
		}
		if written, err := json.Marshal(h); err == nil {
			must.NoError(t, json.Unmarshal(written, &again))
			must.True(t, h.Equal(again))
		}
	})
}

func TestZeroTask(t *testing.T) {
	for _, task := range []*procs.Task{nil, {}} {
		must.Eq(t, 0, task.PID())
		must.True(t, task.Handle().Equal(procs.Handle{}))
		must.Nil(t, task.Cgroup())
		must.Eq(t, procs.ByTree, task.Containment())
		exit, ended := task.Exit()
		must.True(t, exit.Code == -1 && !ended)
		_, waitErr := task.Wait(t.Context())
		_, stopErr := task.Stop(t.Context(), nil, 0)
		_, listErr := task.Processes()
		for _, err := range []error{waitErr, stopErr, listErr, task.Signal(os.Kill), task.Resize(procs.TerminalSize{})} {
			must.ErrorIs(t, err, os.ErrInvalid)
		}
		_, err := task.Exec(t.Context(), procs.Command{Argv: []string{"true"}})
		must.Error(t, err)
		must.NoError(t, task.Close())
	}
}

func TestZeroArguments(t *testing.T) {
	ctx := t.Context()
	_, startErr := procs.Start(ctx, procs.Spec{})
	_, recoverErr := procs.Recover(ctx, "", nil)
	_, listErr := procs.List(ctx, "")
	_, adoptErr := procs.Adopt(ctx, procs.Process{}, nil)
	for _, err := range []error{startErr, recoverErr, listErr, adoptErr, procs.Destroy(ctx, ""), procs.KillTree(ctx, procs.Process{})} {
		if runtime.GOOS == "linux" || !errors.Is(err, errors.ErrUnsupported) { // elsewhere either may be noticed first
			must.ErrorIs(t, err, os.ErrInvalid)
		}
	}
}
