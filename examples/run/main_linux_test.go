package main

import (
	"bufio"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/internal/testing/testcg"
	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/netnsutil"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type result struct {
	code           int
	stdout, stderr string
}

func command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(testenv.Context(t), testenv.Binary(t, "github.com/corral/corral/examples/run"), args...)
	cmd.Dir, cmd.Stderr = "/", new(strings.Builder)
	return cmd
}

// finish waits for the example, and checks that it left nothing with its name.
func finish(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	_ = cmd.Wait()
	name := fmt.Sprintf("corral-run-%d-", cmd.Process.Pid)
	for _, top := range []string{"/sys/fs/cgroup", "/run/netns", "/run/netns.owners"} {
		_ = filepath.WalkDir(top, func(path string, _ fs.DirEntry, _ error) error {
			must.StrNotContains(t, path, name)
			return nil
		})
	}
	return result{code: cmd.ProcessState.ExitCode(), stderr: fmt.Sprint(cmd.Stderr)}
}

func output(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var stdout strings.Builder
	cmd.Stdout = &stdout
	must.NoError(t, cmd.Start())
	r := finish(t, cmd)
	r.stdout = stdout.String()
	return r
}

func (r result) is(t *testing.T, code int, says ...string) {
	t.Helper()
	must.Eq(t, code, r.code, must.Sprint(r.stderr))
	for _, text := range says {
		must.StrContains(t, r.stderr, text)
	}
}

func TestOOMDemonstration(t *testing.T) {
	testenv.Root(t)
	stats, err := testcg.Parent(t, "cpu", "memory", "pids").Stats()
	must.NoError(t, err)
	peak := "64."
	if !stats.Memory.Peak.Valid { // on v2 before Linux 5.19
		peak = "unknown"
	}
	store, err := netnsutil.NewStore("test")
	must.NoError(t, err)
	name := testenv.Name()
	if _, err := store.Create(t.Context(), name); err != nil {
		t.Skipf("no namespaces: %v", err)
	}
	must.NoError(t, store.Delete(t.Context(), name))

	r := output(t, command(t, strings.Fields("-memory 64MiB -cpu-shares 500 -pids 100 -netns -- tail /dev/zero")...))
	r.is(t, 137, "run: tail was OOM-killed; peak memory "+peak, "CPU time ")
	must.StrNotContains(t, r.stderr, "time unknown")

	r = output(t, command(t, "-netns", "-memory", "max", "-pids", "-1", "--", "sh", "-c", "cat /proc/net/dev /proc/self/cgroup"))
	r.is(t, 0)
	must.Eq(t, 1, strings.Count(r.stdout, ": "), must.Sprint("want loopback alone: ", r.stdout))
	must.StrContains(t, r.stdout, "/corral-run-")

	if !testenv.InGuest() { // how so small a limit fails depends on the kernel
		output(t, command(t, "-memory", "64", "true")).is(t, 125, "the memory limit of 0 bytes")
	}
}

func TestExitCodes(t *testing.T) {
	for _, c := range []struct {
		args string
		code int
		says string
	}{
		{"sh|-c|exit 7", 7, "sh exited with 7"},
		{"sh|-c|kill -9 $$", 137, "ended by signal 9"},
		{"no-such-program", 127, "no-such-program"},
		{"/etc/passwd", 126, "permission denied"},
		{"-memory|lots|true", 125, `"lots" is not an amount`},
		{"-memory||true", 125, "want an amount"},
		{"-pids|9999999|true", 125, "PidsMax is 9999999"},
		{"-cpus||true", 125, "at least one CPU"},
		{"", 127, "name is empty"},
		{"-cpus|3-1|true", 125, "3-1"},
		{"-cpus|0|-cores|1|true", 125, "not both"},
		{"-oom-score-adj|1001|true", 125, "1001"},
		{"-address|10.88.0.2|true", 125, "no '/'"},
		{"-gateway|10.88.0.1|true", 125, "need -address"},
		{"--", 125, "no command"},
		{"-help", 0, "usage"},
	} {
		output(t, command(t, strings.Split(c.args, "|")...)).is(t, c.code, c.says)
	}
}

func TestPassesOnEnvironmentAndInput(t *testing.T) {
	cmd := command(t, "-oom-score-adj", "1000", "sh", "-c", `echo "$GREETING"; cat - /proc/self/oom_score_adj`)
	cmd.Env, cmd.Stdin = append(os.Environ(), "GREETING=hello"), strings.NewReader("in\n")
	r := output(t, cmd)
	r.is(t, 0)
	must.Eq(t, "hello\nin\n1000\n", r.stdout)
}

func TestSignalsStopTheTask(t *testing.T) {
	for sig, c := range map[syscall.Signal]struct {
		trap, grace string
		code        int
	}{syscall.SIGINT: {"exit 3", "5m", 3}, syscall.SIGTERM: {"", "50ms", 137}} {
		cmd := command(t, "-grace", c.grace, "sh", "-c", `trap "$0" TERM; sh -c 'echo $$; exec sleep 1000' & wait`, c.trap)
		stdout, err := cmd.StdoutPipe()
		must.NoError(t, err)
		must.NoError(t, cmd.Start())
		line, err := bufio.NewReader(stdout).ReadString('\n')
		must.NoError(t, err)
		child, err := strconv.Atoi(strings.TrimSpace(line))
		must.NoError(t, err)
		must.NoError(t, cmd.Process.Signal(sig))
		finish(t, cmd).is(t, c.code)
		cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", child))
		must.StrNotContains(t, string(cmdline), "sleep")
	}
}

func TestPlainUser(t *testing.T) {
	testenv.Root(t)
	asNobody := func(args string) result {
		cmd := command(t, strings.Fields(args)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		return output(t, cmd)
	}
	for _, flag := range []string{"-memory 1.5g", "-netns", "-cores 1"} {
		r := asNobody(flag + " echo ran")
		r.is(t, 125, "cannot enforce", "-best-effort", "root")
		must.Eq(t, "", r.stdout)
	}
	r := asNobody("-best-effort -memory 64M -cpu-shares 500 -pids 9 -cores 1 -netns echo ran")
	r.is(t, 0, "not enforced: -memory:", "not enforced: -cpu-shares:", "not enforced: -pids:", "not enforced: -cpus or -cores:", "not enforced: -netns:")
	must.Eq(t, "ran\n", r.stdout)
	if testenv.InGuest() { // elsewhere the user may have inherited the right
		asNobody("-oom-score-adj -1000 true").is(t, 125, "cannot enforce -oom-score-adj")
		asNobody("-best-effort -oom-score-adj -1000 true").is(t, 0, "not enforced: -oom-score-adj")
	}
}

func TestCPUs(t *testing.T) {
	testenv.Root(t)
	all, err := cpuset.Effective(testcg.Parent(t, "cpuset"))
	must.NoError(t, err)
	allowed := func(args ...string) cpuset.Set {
		r := output(t, command(t, append(args, "grep", "Cpus_allowed_list", "/proc/self/status")...))
		r.is(t, 0)
		return cpuset.MustParse(strings.TrimPrefix(r.stdout, "Cpus_allowed_list:"))
	}
	last := ""
	for id := range all.All() {
		last = strconv.Itoa(id)
	}
	must.Eq(t, last, allowed("-cpus", last).String())
	must.Eq(t, 1, allowed("-cores", "1").Len())
	must.Eq(t, all.String(), allowed("-cores", strconv.Itoa(all.Len())).String())
	output(t, command(t, "-best-effort", "-cpus", "16000", "true")).is(t, 125, "16000")
	output(t, command(t, "-cores", "16000", "true")).is(t, 125, "too few")
}
