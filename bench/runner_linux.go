package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
)

// A runner builds the programs, runs the workers and cleans up after them.
type runner struct {
	scratch  string // its base name is also that of the parent cgroups
	profiles string
	lines    []line
}

// command runs in a process group, so that cancelling reaches its children.
func (r *runner) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "TMPDIR="+r.scratch)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGTERM) }
	return cmd
}

// build makes static programs, so that no figure depends on the C library.
func (r *runner) build(ctx context.Context, list []row) error {
	has := func(name string) bool { return slices.ContainsFunc(list, func(r row) bool { return r.name == name }) }
	build := func(module, out string, packages ...string) error {
		args := []string{"build", "-C", module, "-buildvcs=false", "-o", filepath.Join(r.scratch, out) + "/"}
		if err := r.command(ctx, "go", append(args, packages...)...).Run(); err != nil {
			return fmt.Errorf("build %s: %w", strings.Join(packages, " "), err)
		}
		return nil
	}
	err := build(".", "bin", ".", "./cmd/helper")
	if err == nil && has("size") {
		err = build(".", "size", "./cmd/size/...")
	}
	if err == nil && has("supervisor") {
		err = build("..", "bin", "./examples/driver")
	}
	return err
}

func (r *runner) run(ctx context.Context, row row) error {
	var out []byte
	var err error
	if row.needs&needGuest != 0 {
		out, err = r.command(ctx, "../.ci/vm", "-t", "180", "-d", filepath.Join(r.scratch, "bin"), "--",
			"/src/bench", "-worker", "/tmp/corral-bench", "-rows", row.name).Output()
	} else {
		out, err = r.runHere(ctx, row)
	}
	for text := range bytes.Lines(out) {
		var l line
		if json.Unmarshal(text, &l) == nil {
			r.lines = append(r.lines, l)
		} else {
			log.Printf("%s: %s", row.name, text)
		}
	}
	return err
}

func (r *runner) runHere(ctx context.Context, row row) (output []byte, err error) {
	parents, err := claimParents(ctx, filepath.Base(r.scratch), row.needs)
	remove := func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		var errs []error
		for _, g := range parents {
			errs = append(errs, g.Remove(ctx))
		}
		return errors.Join(errs...)
	}
	defer func() { err = errors.Join(err, remove()) }()
	if errors.Is(err, cgroupslib.ErrUnavailable) {
		return json.Marshal(cost(row.name, "not run: "+err.Error()))
	} else if err != nil {
		return nil, err
	}

	runtime.LockOSThread() // for Pdeathsig
	defer runtime.UnlockOSThread()
	cmd := r.command(ctx, filepath.Join(r.scratch, "bin", "bench"), "-worker", r.scratch, "-rows", row.name, "-cpuprofile", r.profiles)
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWNET
	cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWNS // which also makes the mounts private
	cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
	// The worker cannot end while one of its processes is frozen, and removing thaws.
	cmd.Cancel = func() error { return errors.Join(cmd.Process.Kill(), remove()) }
	return cmd.Output()
}

func loadAverage() string {
	data, _ := os.ReadFile("/proc/loadavg")
	load, _, _ := strings.Cut(string(data), " ")
	return load
}

// stolen is how long a hypervisor has kept this machine's CPUs waiting, all added up.
func stolen() time.Duration {
	const tick = 10 * time.Millisecond
	data, _ := os.ReadFile("/proc/stat")
	var other, steal int64
	_, _ = fmt.Sscanf(string(data), "cpu %d %d %d %d %d %d %d %d", &other, &other, &other, &other, &other, &other, &other, &steal)
	return time.Duration(steal) * tick
}

func machine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	if m := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); m != nil {
		model = string(m[1])
	}
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return fmt.Sprintf("%d CPUs (%s), Linux %s, %s", runtime.NumCPU(), model, bytes.TrimSpace(release), runtime.Version())
}
