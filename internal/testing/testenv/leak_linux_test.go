package testenv

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

// leakers each leak one thing, in a run of their own. They get a directory.
var leakers = map[string]func(dir string) error{
	"nothing": func(string) error {
		signal.Notify(make(chan os.Signal, 1), unix.SIGUSR1)
		go time.Sleep(50 * time.Millisecond)
		return exec.Command("true").Run()
	},
	"descriptor": func(string) error {
		_, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		return err
	},
	"goroutine": func(string) error {
		go func() { select {} }()
		return nil
	},
	"zombie": func(string) error { return exec.Command("true").Start() },
	"orphan": func(string) error {
		// The orphan lives until this run's standard input is closed.
		cmd := exec.Command("sh", append([]string{"-c", `"$@" <&3 &`, "sh"}, Command("drain")...)...)
		cmd.ExtraFiles = []*os.File{os.Stdin}
		_, err := cmd.Output() // until it runs: during an exec it has no command line
		return err
	},
	"cgroup":    func(dir string) error { return os.Mkdir(filepath.Join(dir, Name()), 0o755) },
	"namespace": func(dir string) error { return os.WriteFile(filepath.Join(dir, Name()), nil, 0) },
}

func init() {
	Program("drain", func() {
		os.Stdout.Close()
		os.Stderr.Close()
		_, _ = io.Copy(io.Discard, os.Stdin)
	})
	if kind := os.Getenv("LEAK"); kind != "" && kind != "nothing" {
		leakGrace = 0
	}
}

// ownCgroup returns a directory of the caller's in which it can make cgroups.
func ownCgroup(t *testing.T) string {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	must.NoError(t, err)
	file, err := os.Open("/proc/self/cgroup")
	must.NoError(t, err)
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		fields := strings.SplitN(lines.Text(), ":", 3)
		for _, m := range mounts {
			v1 := fields[1] == "pids" && slices.Contains(strings.Split(m.VFSOptions, ","), "pids")
			v2 := fields[1] == "" && m.FSType == "cgroup2" && len(mounts) == 1
			dir := filepath.Join(m.Mountpoint, strings.TrimPrefix(fields[2], m.Root))
			if (v1 || v2) && unix.Access(dir, unix.W_OK) == nil {
				return dir
			}
		}
	}
	t.Skip("no writable cgroup")
	return ""
}

func TestLeaksFailTheRun(t *testing.T) {
	if kind := os.Getenv("LEAK"); kind != "" {
		must.NoError(t, leakers[kind](os.Getenv("LEAK_DIR")))
		fmt.Printf("prefix=%s\n", prefix())
		return
	}
	for kind, want := range map[string]string{
		"nothing":    "",
		"descriptor": "leaked descriptor",
		"goroutine":  "leaked goroutine",
		"zombie":     "leaked process",
		"orphan":     "leaked process",
		"cgroup":     "leaked cgroup",
		"namespace":  "leaked namespace",
	} {
		t.Run(kind, func(t *testing.T) {
			var dir string
			switch kind {
			case "cgroup":
				Root(t)
				dir = ownCgroup(t)
			case "namespace":
				Root(t)
				dir = "/run/netns"
				must.NoError(t, os.MkdirAll(dir, 0o755))
			}
			cmd := exec.Command(Command("drain")[0], "-test.run=^TestLeaksFailTheRun$")
			cmd.Env = append(os.Environ(), "LEAK="+kind, "LEAK_DIR="+dir, "GORACE=atexit_sleep_ms=0")
			_, err := cmd.StdinPipe()
			must.NoError(t, err)
			raw, _ := cmd.CombinedOutput()
			out := string(raw)

			var run string
			_, err = fmt.Sscanf(out, "prefix=%s", &run)
			must.NoError(t, err, must.Sprint(out))
			if dir != "" {
				must.NoError(t, os.Remove(filepath.Join(dir, run+"-1")))
			}
			must.StrContains(t, out, "PASS")
			must.StrContains(t, out, want)
			must.Eq(t, want == "", cmd.ProcessState.Success(), must.Sprint(out))
		})
	}
}
