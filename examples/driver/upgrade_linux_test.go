package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs"
)

//ci:needs releases

// onEachRelease runs a test with an installation of each released driver. The
// test calls upgrade to put today's driver in its place.
func onEachRelease(t *testing.T, user *syscall.Credential, test func(t *testing.T, in *installation, upgrade func())) {
	dir := os.Getenv("CORRAL_RELEASES")
	if dir == "" {
		t.Skip("needs the released drivers: run .ci/compat drivers DIR, and set CORRAL_RELEASES=DIR")
	}
	releases := list(dir)
	must.SliceNotEmpty(t, releases)
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			in := install(t, user)
			today := in.binary
			in.binary = filepath.Join(dir, release)
			test(t, in, func() { in.binary = today })
		})
	}
}

// startScript starts a shell that runs setup, and returns once it has.
func (in *installation) startScript(name, setup string, flags ...string) Status {
	in.t.Helper()
	script := setup + "; echo ready; sleep 3000 & wait"
	s := decode[Status](in.t, in.ok(slices.Concat([]string{"start"}, flags, []string{name, "sh", "-c", script})...))
	testenv.Eventually(in.t, name+" to be ready", func() bool {
		return strings.HasSuffix(read(in.dir, "tasks", name, "stdout"), "ready")
	})
	return s
}

// waitFor returns how a task ended, which the driver's own status must match.
func (in *installation) waitFor(name string) procs.Exit {
	in.t.Helper()
	stdout, stderr, status := in.run("wait", name)
	must.Eq(in.t, "", stderr)
	exit := decode[procs.Exit](in.t, stdout)
	must.Eq(in.t, exit.Code, status)
	return exit
}

// removeAll removes the tasks, and checks that nothing of them is left. The leak
// check looks for their cgroups and namespaces.
func (in *installation) removeAll(names ...string) {
	in.t.Helper()
	for _, name := range names {
		in.ok("rm", name)
	}
	must.SliceEmpty(in.t, list(filepath.Join(in.dir, "tasks")))
	must.FileNotExists(in.t, filepath.Join(in.dir, "parent.json"))
}

//ci:cpus 3
func TestUpgradeKeepsSettings(t *testing.T) {
	testenv.Root(t)
	testcg.Group(t, cgroupslib.Limits{MemoryMax: cgroupslib.Max(64 << 20), SwapMax: cgroupslib.Max(0), PidsMax: cgroupslib.Max(40)})
	onEachRelease(t, nil, func(t *testing.T, in *installation, upgrade func()) {
		flags := []string{
			"-user=65534", "-dir=/tmp", "-env=COLOUR=deep blue", "-netns",
			"-memory=64M", "-pids=40", "-cpu-shares=500", "-cpu-quota=1.5",
		}
		// There have to be CPUs for an old task, a new one, and the rest.
		var reserve []string
		if runtime.NumCPU() > 2 {
			reserve = []string{"-cores=1"}
		}
		web := in.startScript("web", "true", slices.Concat(flags, reserve)...)
		shared := in.startScript("shared", "true")
		limits := limitFiles(t, web.Cgroup)
		const describe = `id -u; id -g; pwd; echo "$COLOUR"; readlink /proc/self/ns/net; taskset -p $$ | cut -d: -f2
			grep -E '^(CapEff|NoNewPrivs)' /proc/self/status; cat /proc/self/cgroup /proc/self/oom_score_adj`
		before := in.ok("exec", "web", "sh", "-c", describe)
		must.StrHasPrefix(t, "65534\n65534\n/tmp\ndeep blue\n", before)

		upgrade()
		must.Eq(t, Swept{[]string{}, []string{}, []string{}}, decode[Swept](t, in.ok("gc")))
		must.Eq(t, asJSON(t, []Status{shared, web}), asJSON(t, decode[[]Status](t, in.ok("ps"))))
		must.Eq(t, before, in.ok("exec", "web", "sh", "-c", describe))
		must.Eq(t, "ready\n", in.ok("logs", "web"))
		usage := decode[Usage](t, in.ok("stats", "web"))
		must.Positive(t, usage.Cgroup.Memory.Current.Value)
		must.True(t, slices.ContainsFunc(usage.Processes, func(p procs.ProcessInfo) bool { return p.PID == web.PID }))

		// A task of today's shares the parent, and the record of who has which CPU.
		fresh := in.startScript("fresh", "true", slices.Concat(flags, reserve)...)
		if reserve != nil {
			must.NotEq(t, web.Reserved.String(), fresh.Reserved.String())
			must.Eq(t, web.Reserved.String(), procStatus(web.PID, "Cpus_allowed_list"))
			rest, err := cpuset.Parse(procStatus(shared.PID, "Cpus_allowed_list"))
			must.NoError(t, err)
			must.False(t, rest.Overlaps(web.Reserved.Union(fresh.Reserved)), must.Sprint(rest))
		}
		must.Eq(t, limits, limitFiles(t, web.Cgroup))

		for _, s := range []Status{web, shared, fresh} {
			supervisor := parentOf(s.PID)
			must.Eq(t, syscall.SIGTERM, decode[procs.Exit](t, in.ok("stop", s.Name)).Signal)
			must.False(t, alive(s.PID))
			testenv.Eventually(t, "the supervisor to end", func() bool { return !alive(supervisor) })
		}
		in.removeAll("web", "shared", "fresh")
	})
}

func asJSON(t *testing.T, v any) string {
	t.Helper()
	data, err := json.Marshal(v)
	must.NoError(t, err)
	return string(data)
}

// limitFiles returns the kernel's view of the limits that the driver can set.
func limitFiles(t *testing.T, at cgroupslib.Location) map[string]string {
	t.Helper()
	g, err := testcg.Host(t).OpenAt(at)
	must.NoError(t, err)
	files := map[string]string{}
	for _, name := range []string{
		"pids.max", "memory.max", "cpu.weight", "cpu.max", "memory.limit_in_bytes", "cpu.shares", "cpu.cfs_quota_us",
	} {
		controller, _, _ := strings.Cut(name, ".")
		if text := read(g.Dir(controller), name); text != "" {
			files[name] = text
		}
	}
	must.MapLen(t, 4, files)
	return files
}

func TestUpgradeKeepsExits(t *testing.T) {
	testenv.Root(t)
	testcg.Group(t, cgroupslib.Limits{MemoryMax: cgroupslib.Max(8 << 20), SwapMax: cgroupslib.Max(0)})
	onEachRelease(t, nil, func(t *testing.T, in *installation, upgrade func()) {
		in.ok("start", "early", "sh", "-c", "exit 7")
		early := in.waitFor("early")
		in.startScript("late", "trap 'exit 3' USR1", "-user=65534")
		in.startScript("hog", `trap 's=0123456789abcdef; while [ ${#s} -lt 67108864 ]; do s=$s$s; done; exit' USR1`, "-memory=8M")
		orphan := in.startScript("orphan", "true")
		supervisor := parentOf(orphan.PID)
		must.NoError(t, syscall.Kill(supervisor, syscall.SIGKILL))
		testenv.Eventually(t, "the supervisor to die", func() bool { return !alive(supervisor) })

		upgrade()
		exit := in.waitFor("early")
		must.Eq(t, 7, exit.Code)
		must.True(t, exit.Started.Equal(early.Started) && exit.Ended.Equal(early.Ended), must.Sprint(early, exit))

		in.ok("signal", "late", "USR1")
		must.Eq(t, 3, in.waitFor("late").Code)

		in.ok("signal", "hog", "USR1")
		must.True(t, in.waitFor("hog").OOMKilled)

		must.Eq(t, "0\n", in.ok("exec", "orphan", "id", "-u"))
		in.ok("stop", "orphan")
		must.False(t, alive(orphan.PID))
		in.removeAll("early", "late", "hog", "orphan")
	})
}

// A plain user seldom has a cgroup, so only the old supervisor knows the task's daemon.
func TestUpgradeStopsEveryProcess(t *testing.T) {
	users := map[string]*syscall.Credential{"self": nil}
	if os.Geteuid() == 0 {
		users["plain user"] = &syscall.Credential{Uid: 1000, Gid: 1000}
	}
	for name, user := range users {
		t.Run(name, func(t *testing.T) {
			onEachRelease(t, user, func(t *testing.T, in *installation, upgrade func()) {
				s := in.startScript("stubborn", "trap '' TERM; (setsid sleep 3000 & echo $!)", "-best-effort", "-env=COLOUR=red")
				var daemon int
				_, err := fmt.Sscan(read(in.dir, "tasks/stubborn/stdout"), &daemon)
				must.NoError(t, err)

				upgrade()
				in.ok("gc")
				must.True(t, alive(daemon))
				_, stderr, status := in.run("exec", "stubborn", "sh", "-c", `echo "$COLOUR" >&2; exit 9`)
				must.Eq(t, "red\n9", stderr+strconv.Itoa(status))
				must.Eq(t, syscall.SIGKILL, decode[procs.Exit](t, in.ok("stop", "-grace=10ms", "stubborn")).Signal)
				must.False(t, alive(s.PID))
				must.False(t, alive(daemon))
				in.removeAll("stubborn")
			})
		})
	}
}
