package main

import (
	"os"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib/cgrouptest"
)

func TestForeignDirectoryIsLeftAlone(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		project := t.TempDir() + "/project"
		must.NoError(t, os.MkdirAll(project+"/tasks/build", 0o700))
		r.fails("holds other files", "gc", "-state", project)
		r.fails("holds other files", "rm", "-f", "-state", project, "build")
		must.DirExists(t, project+"/tasks/build")
	})
}

func TestMovedDirectoryIsRefused(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		task := r.start("a", server)
		must.NoError(t, os.Rename(r.dir, r.dir+"2"))
		_, stderr, _ := r.run("rm", "-f", "-state", r.dir+"2", "a")
		must.NoError(t, os.Rename(r.dir+"2", r.dir))
		must.StrContains(t, stderr, "moved or copied")
		must.True(t, task.Running())
	}, cgrouptest.Unprivileged())
}

func TestGCSparesATaskWithADamagedRecord(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		task := r.start("a", server)
		r.damage("tasks/a/record.json")
		r.fails("record.json", "gc")
		must.True(t, task.Running())
		must.Eq(t, damaged, r.ps()[0].State)
		r.ok("rm", "-f", "a")
	})
}

func TestDamagedSupervisorRecord(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		r.start("a", stubborn, "-cores=1")
		r.damage("tasks/a/procs/task.json")
		must.Eq(t, damaged, r.ps()[0].State)
		r.ok("rm", "-f", "a")
		r.mustBeEmpty()
	})
}

func TestDamagedSupervisorRecordStaysWithoutACgroup(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		r.start("a", server).Exit(0)
		r.damage("tasks/a/procs/task.json")
		r.fails("and delete "+r.file("tasks/a"), "rm", "-f", "a")
		must.NoError(t, os.RemoveAll(r.file("tasks/a")))
	}, cgrouptest.Unprivileged())
}

func TestDamagedParentRecord(t *testing.T) {
	onFakes(t, func(t *testing.T, r *rig) {
		task := r.start("a", server, "-cpus=1")
		r.damage("parent.json")
		r.fails("delete the file, then run driver doctor", "gc")
		must.NoError(t, os.Remove(r.file("parent.json")))
		r.ok("doctor")
		r.ok("gc")
		must.True(t, task.Running())
		r.fails("task-a", "start", "-cpus=1", "b", "server")
	})
}
