package main

// What the crash test sees of the machine, through /proc and /sys alone.

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
)

// bystanders are a process, its cgroup, an empty cgroup and a namespace.
type bystanders struct {
	pid        int
	cgroup     string // the process's directory in one hierarchy
	membership string
	files      map[string]fs.FileInfo
	spareCPU   bool
}

// newStranger makes the process's cgroup. The driver's parent may come to be
// beneath it, so it has to outlast the installation.
func newStranger(t *testing.T) *cgroupslib.Group {
	return testcg.Group(t, cgroupslib.Limits{PidsMax: cgroupslib.Max(1000)})
}

func newBystanders(t *testing.T, group *cgroupslib.Group, id string, netns bool) *bystanders {
	ctx := testenv.Context(t)
	sleep := exec.Command("sleep", "3000")
	must.NoError(t, sleep.Start())
	t.Cleanup(func() {
		must.NoError(t, sleep.Process.Kill())
		_ = sleep.Wait() // it was killed
	})
	b := &bystanders{pid: sleep.Process.Pid, cgroup: group.Dir("pids"), files: map[string]fs.FileInfo{}}
	must.NoError(t, os.WriteFile(b.cgroup+"/cgroup.procs", []byte(strconv.Itoa(b.pid)), 0))
	b.membership = procFile(b.pid, "cgroup")
	cpus, err := cpuset.Effective(group)
	b.spareCPU = err == nil && cpus.Len() > 1

	paths := []string{b.cgroup, testcg.Parent(t).Dir("pids")} // a sibling of the driver's parent
	if netns {
		// It has the name that one of the driver's could have.
		store, err := netnsutil.NewStore(testenv.Name())
		must.NoError(t, err)
		path, err := store.Create(ctx, id+"-bystander")
		must.NoError(t, err)
		t.Cleanup(func() { must.NoError(t, store.Delete(ctx, id+"-bystander")) })
		paths = append(paths, path)
	}
	for _, path := range paths {
		b.files[path], err = os.Stat(path)
		must.NoError(t, err)
	}
	return b
}

func (b *bystanders) harm() (faults []string) {
	if procStatus(b.pid, "State") != "S" || procFile(b.pid, "cgroup") != b.membership || read(b.cgroup, "pids.max") != "1000" {
		faults = append(faults, "the bystander was killed, stopped, moved or limited")
	}
	for path, was := range b.files {
		if now, err := os.Stat(path); err != nil || !os.SameFile(was, now) {
			faults = append(faults, path+" was removed")
		}
	}
	return faults
}

func list(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // a missing one is empty
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func allPIDs() (pids []int) {
	for _, name := range list("/proc") {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// isDriver is true of supervisors and helpers too.
func (c *crasher) isDriver(pid int) bool {
	exe, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/exe")
	return exe == c.binary
}

func differ(what string, want, got []string) []string {
	slices.Sort(want)
	slices.Sort(got)
	if slices.Equal(want, got) {
		return nil
	}
	return []string{fmt.Sprintf("%s: want %q, got %q", what, want, got)}
}

// wanted names the listed tasks that match.
func (c *crasher) wanted(prefix string, match func(Status) bool) (names []string) {
	for name, s := range c.tasks {
		if match == nil || match(s) {
			names = append(names, prefix+name)
		}
	}
	return names
}

// processFaults finds tasks by their environment, wherever they may have got to.
func (c *crasher) processFaults() (faults []string) {
	var want, got []string
	supervisors, namespaces := map[int]bool{}, map[string]bool{}
	for name, s := range c.tasks {
		if s.State == running {
			want = append(want, name, name) // and its daemon
			supervisors[parentOf(s.PID)] = true
			if s.Isolate {
				namespaces[pidNamespace(s.PID)] = true
			}
		}
	}
	for _, pid := range allPIDs() {
		exe, err := os.Readlink("/proc/" + strconv.Itoa(pid) + "/exe")
		if err != nil {
			continue // a zombie or a kernel thread
		} else if exe == c.binary && !supervisors[pid] && !namespaces[pidNamespace(pid)] { // else it is a task's init
			faults = append(faults, fmt.Sprintf("process %d of the driver supervises nothing", pid))
		}
		if _, rest, ok := strings.Cut(procFile(pid, "environ"), "TASK="+c.id+"/"); ok {
			name, _, _ := strings.Cut(rest, "\x00")
			got = append(got, name)
			if !strings.Contains(procFile(pid, "cgroup"), "/task-"+name) || procStatus(pid, "State") != "S" {
				faults = append(faults, fmt.Sprintf("process %d of %s is not asleep in its cgroup", pid, name))
			}
		}
	}
	return append(faults, differ("processes", want, got)...)
}

func (c *crasher) cgroupFaults() (faults []string) {
	parents := map[string][]string{} // the tasks in each
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, d fs.DirEntry, err error) error {
		above, _, ours := strings.Cut(path, "/"+c.id)
		if err != nil || !d.IsDir() || !ours {
			return nil // others' cgroups come and go
		}
		if top := above + "/" + c.id; path == top {
			parents[top] = nil
		} else if !slices.Contains([]string{"supervisors", "corral-share", "corral-reserve"}, d.Name()) {
			parents[top] = append(parents[top], d.Name())
		}
		if state := read(path, "freezer.state"); state != "" && state != "THAWED" || read(path, "cgroup.freeze") == "1" {
			faults = append(faults, path+" is frozen")
		}
		return nil
	})
	if (len(parents) == 0) != (len(c.tasks) == 0) {
		faults = append(faults, fmt.Sprintf("%d tasks, and the parents %q", len(c.tasks), parents))
	}
	for top, got := range parents {
		want := c.wanted("task-", nil)
		v1 := read(top, "cpuset.effective_cpus")
		if v1 != "" { // where only reservations have a cpuset each
			want = c.wanted("task-", func(s Status) bool { return s.Cores > 0 })
		}
		faults = append(faults, differ(top, want, got)...)

		if all := v1 + read(top, "cpuset.cpus.effective"); all != "" {
			shared := cpuset.MustParse(all)
			for _, s := range c.tasks {
				shared = shared.Difference(s.Reserved)
			}
			got := read(top, "corral-share/cpuset.effective_cpus") + read(top, "corral-share/cpuset.cpus.effective")
			faults = append(faults, differ("shared CPUs", []string{shared.String()}, []string{got})...)
		}
	}
	return faults
}

func (c *crasher) nameFaults() []string {
	faults := differ("state directories", c.wanted("", nil), list(c.dir+"/tasks"))
	for _, dir := range []string{"/run/netns", "/run/netns.owners"} {
		got := slices.DeleteFunc(list(dir), func(name string) bool {
			return !strings.Contains(name, c.id) || name == c.id+"-bystander"
		})
		faults = append(faults, differ(dir, c.wanted(c.id+"-", func(s Status) bool { return s.NetNS }), got)...)
	}
	return faults
}

func pidNamespace(pid int) string {
	name, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/ns/pid")
	return name
}
