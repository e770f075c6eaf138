package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs"
)

// A worker runs rows. It leaves cleaning up to its runner, so any failure may
// simply end it.
type worker struct {
	ctx     context.Context
	scratch string
	parents map[need]*cgroupslib.Group
	sleep   []string // the workload
	names   int
}

func work(scratch string, list []row, profiles string) {
	log.SetFlags(log.Lshortfile)
	if cmdline, _ := os.ReadFile("/proc/cmdline"); os.Getpid() == 1 {
		check(unix.Mount("proc", "/proc", "proc", 0, ""))
		check(unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"))
	} else {
		expect(bytes.Contains(cmdline, []byte("corral.guest=1")), "a worker runs only in its own namespaces, or in a guest")
	}
	ctx, cancel := context.WithCancel(context.Background()) // as a driver's can be, which costs a little
	defer cancel()
	w := &worker{ctx: ctx, scratch: scratch, sleep: []string{must(exec.LookPath("sleep")), "3600"}}
	for _, row := range list {
		w.parents = must(claimParents(w.ctx, filepath.Base(scratch), row.needs))
		if profiles != "" {
			check(pprof.StartCPUProfile(must(os.Create(filepath.Join(profiles, row.name+".pprof")))))
		}
		row.run(w)
		pprof.StopCPUProfile()
	}
}

// die names the line that called check, must or expect.
func die(message string) {
	_ = log.Output(3, message)
	os.Exit(1)
}

func check(err error) {
	if err != nil {
		die(err.Error())
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		die(err.Error())
	}
	return value
}

func expect(ok bool, format string, args ...any) {
	if !ok {
		die(fmt.Sprintf(format, args...))
	}
}

func emit(lines ...line) {
	for _, l := range lines {
		check(json.NewEncoder(os.Stdout).Encode(l))
	}
}

func eventually(what string, done func() bool) {
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		expect(time.Now().Before(deadline), "timed out waiting for %s", what)
	}
}

func (w *worker) name() string {
	w.names++
	return "task-" + strconv.Itoa(w.names)
}

func (w *worker) program(name string) string { return filepath.Join(w.scratch, "bin", name) }

func (w *worker) startSleep() *exec.Cmd {
	cmd := &exec.Cmd{Path: w.sleep[0], Args: w.sleep, Env: []string{}}
	check(cmd.Start())
	return cmd
}

// forkExec starts a process with the least that Go can do.
func forkExec(argv []string, sys *syscall.SysProcAttr, files ...uintptr) int {
	return must(syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Files: append([]uintptr{0, 1, 2}, files...), Sys: sys}))
}

// startFamily starts a task of n processes, a shell and its sleeping children,
// and returns once all are asleep.
func (w *worker) startFamily(g *cgroupslib.Group, n int) *procs.Task {
	script := fmt.Sprintf("i=1; while [ $i -lt %d ]; do %s & i=$((i+1)); done; wait", n, strings.Join(w.sleep, " "))
	task := must(procs.Start(w.ctx, procs.Spec{Argv: []string{"sh", "-c", script}, Cgroup: g}))
	eventually("the task's children", func() bool {
		time.Sleep(time.Duration(n) * 100 * time.Microsecond)
		asleep := 0
		for _, p := range must(task.Processes()) {
			if p.Name == "sleep" {
				asleep++
			}
		}
		return asleep == n-1
	})
	return task
}

// stop kills a task that must have been running.
func (w *worker) stop(task *procs.Task) {
	exit := must(task.Stop(w.ctx, unix.SIGKILL, 0))
	expect(exit.Signal == unix.SIGKILL, "the task ended with %+v", exit)
	check(task.Close())
}

// reap waits for a child, or with -1 for any, that must have been killed.
func reap(pid int) {
	var status unix.WaitStatus
	must(unix.Wait4(pid, &status, 0, nil))
	expect(status.Signal() == unix.SIGKILL, "a process ended with status %#x", status)
}

// reapCommand is reap for os/exec.
func reapCommand(cmd *exec.Cmd) {
	err := cmd.Wait()
	expect(cmd.ProcessState != nil && cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == unix.SIGKILL, "a command ended with %v", err)
}

func read(path string) string { return strings.TrimSpace(string(must(os.ReadFile(path)))) }

// write and readInto are the floor's: three system calls each.
func write(path, value string) {
	fd := must(unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0))
	must(unix.Write(fd, []byte(value)))
	unix.Close(fd)
}

func readInto(path string, buf []byte) []byte {
	fd := must(unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0))
	defer unix.Close(fd)
	return buf[:must(unix.Read(fd, buf))]
}

// procField returns what follows "key:" in a file of a process's.
func procField(pid int, file, key string) string {
	_, rest, ok := strings.Cut(read(fmt.Sprintf("/proc/%d/%s", pid, file)), "\n"+key+":")
	expect(ok, "no %s in the %s of process %d", key, file, pid)
	return strings.Fields(rest)[0]
}

func procNumber(pid int, file, key string) int { return must(strconv.Atoi(procField(pid, file, key))) }
