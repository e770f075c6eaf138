package main

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cgroupslib/cgrouptest"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs/procstest"
)

func damage(t *testing.T, path string) { must.NoError(t, os.WriteFile(path, []byte("{"), 0o600)) }

func TestForeignDirectoryIsLeftAlone(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	project := t.TempDir() + "/project"
	must.NoError(t, os.MkdirAll(project+"/tasks/build", 0o700))
	r.fails("holds other files", "gc", "-state", project)
	r.fails("holds other files", "rm", "-f", "-state", project, "build")
	must.DirExists(t, project+"/tasks/build")
}

func TestMovedDirectoryIsRefused(t *testing.T) {
	r := newRig(t, cgroupslib.V2, cgrouptest.Unprivileged())
	w, _ := r.start("a", procstest.Behavior{})
	must.NoError(t, os.Rename(r.dir, r.dir+"2"))
	_, stderr, _ := r.run("rm", "-f", "-state", r.dir+"2", "a")
	must.NoError(t, os.Rename(r.dir+"2", r.dir))
	must.StrContains(t, stderr, "moved or copied")
	must.Len(t, 1, w.Running())
}

func TestGCSparesATaskWithADamagedRecord(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	w, _ := r.start("a", procstest.Behavior{})
	damage(t, r.file("tasks/a/record.json"))
	r.fails("record.json", "gc")
	must.Len(t, 1, w.Running())
	must.Eq(t, damaged, r.ps()[0].State)
	r.ok("rm", "-f", "a")
}

func TestDamagedSupervisorRecord(t *testing.T) {
	onBothVersions(t, func(t *testing.T, r *rig) {
		w, s := r.start("a", procstest.Behavior{}, "-cores=1")
		supervisor := parentOf(s.PID)
		damage(t, r.file("tasks/a/procs/task.json"))
		must.Eq(t, damaged, r.ps()[0].State)
		r.ok("rm", "-f", "a")
		must.SliceEmpty(t, w.Running())
		r.mustBeEmpty()
		testenv.Eventually(t, "the supervisor to end", func() bool { return !alive(supervisor) })
	})
}

func TestDamagedSupervisorRecordStaysWithoutACgroup(t *testing.T) {
	r := newRig(t, cgroupslib.V2, cgrouptest.Unprivileged())
	r.ok("start", "-wait", "a", "true")
	damage(t, r.file("tasks/a/procs/task.json"))
	r.fails("and delete "+r.file("tasks/a"), "rm", "-f", "a")
	must.NoError(t, os.RemoveAll(r.file("tasks/a")))
}

func TestDamagedParentRecord(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	w, _ := r.start("a", procstest.Behavior{}, "-cpus=1")
	file := r.file("parent.json")
	damage(t, file)
	r.fails("delete the file, then run driver doctor", "gc")
	must.NoError(t, os.Remove(file))
	r.ok("doctor")
	r.ok("gc")
	must.Len(t, 1, w.Running())
	r.fails("task-a", "start", "-cpus=1", "b", "true")
}

func TestTaskThatIsBeingRemovedIsNotDamaged(t *testing.T) {
	r := newRig(t, cgroupslib.V2)
	r.ok("start", "-wait", "a", "true")
	d := r.driver()
	record, err := os.ReadFile(r.file("tasks/a/record.json"))
	must.NoError(t, err)
	must.NoError(t, d.Destroy(r.ctx, "a", false))

	// Through a FIFO, the record is read whole although it has gone by the end.
	must.NoError(t, os.Mkdir(r.file("tasks/a"), 0o700))
	must.NoError(t, syscall.Mkfifo(r.file("tasks/a/record.json"), 0o600))
	removed := make(chan error)
	go func() {
		f, err := os.OpenFile(r.file("tasks/a/record.json"), os.O_WRONLY, 0)
		if err == nil {
			_, err = f.Write(record)
			err = errors.Join(err, os.RemoveAll(r.file("tasks/a")), f.Close())
		}
		removed <- err
	}()
	_, err = d.tasks.Recover(r.ctx, "a")
	must.NoError(t, <-removed)
	must.EqError(t, err, "no task is named a")
}
