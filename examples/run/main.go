// Run runs one command in a cgroup of its own, and in a network namespace if asked,
// and leaves nothing behind.
//
//	run [flags] -- command [arg...]
//
// It exits as the command does, with 128 plus the signal if that was killed. Like
// env(1), it exits with 125 if it fails itself, 126 if the command cannot be run, and
// 127 if it is not found.
//
// Ctrl-C or SIGTERM sends the command SIGTERM, and a second Ctrl-C kills it. The command
// has a session of its own, so it cannot open /dev/tty and Ctrl-Z does not reach it.
//
// main.go runs the command, box.go makes and removes its cgroup and namespace, and
// flags.go and sandbox.go read the command line.
//
// Run keeps no state, so after a SIGKILL the command and its corral-run-* cgroup and
// namespace stay; examples/driver shows how to survive that. In a delegated v2 cgroup,
// the corral-caller leaf that it moves into goes with that cgroup.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs"
)

const failed, cannotRun, notFound = 125, 126, 127

func main() {
	log.SetFlags(0)
	log.SetPrefix("run: ")
	o, err := parse(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		os.Exit(failed)
	}
	// No signal may end this process before it has cleaned up, not even a SIGPIPE.
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	b := &box{options: o, name: fmt.Sprintf("corral-run-%d-%x", os.Getpid(), time.Now().UnixNano())}
	code, err := run(ctx, b)
	if err != nil {
		log.Print(err)
	}
	if err := b.remove(); err != nil {
		log.Print(err)
		code = failed
	}
	stop()
	os.Exit(code)
}

// run returns the exit status. The caller removes the box, whether or not it fails.
func run(ctx context.Context, b *box) (code int, err error) {
	if err := b.create(ctx); err != nil {
		return failed, err
	}
	if err := ctx.Err(); err != nil {
		return failed, err
	}
	// A signal must not cancel the start: the command may be running by then, and is to get
	// SIGTERM and its grace period.
	task, err := start(context.WithoutCancel(ctx), b)
	if err != nil {
		return explain(b, err)
	}
	defer task.Close()

	// Whether the command has ended or a signal has come, Stop ends what is left and
	// has the result. A further Ctrl-C cuts the grace period short.
	_, _ = task.Wait(ctx)
	impatient, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	exit, err := task.Stop(impatient, syscall.SIGTERM, b.grace)
	if err != nil {
		return failed, err
	}
	log.Print(b.argv[0], " ", outcome(exit), usage(exit))
	return exit.Code, nil
}

// start tries again without a setting that cannot be enforced, if -best-effort allows.
func start(ctx context.Context, b *box) (*procs.Task, error) {
	spec := procs.Spec{
		Argv: b.argv, Env: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		Cgroup: b.group, NetNS: b.netnsPath, OOMScoreAdj: b.score, Sandbox: b.policy,
		Timeout: b.timeout, CPUTime: b.cpuTime,
	}
	if b.log.Path != "" {
		spec.Stdout, spec.Stderr, spec.StdoutLog, spec.StderrLog = nil, nil, &b.log, &b.log
	}
	spec.User, spec.Group, _ = strings.Cut(b.user, ":")
	task, err := procs.Start(ctx, spec)
	if spec.CPUTime > 0 && errors.Is(err, cgroupslib.ErrUnavailable) {
		if err := b.doWithout("-cpu-time", errors.Unwrap(err)); err != nil {
			return nil, err
		}
		spec.CPUTime = 0
		task, err = procs.Start(ctx, spec)
	}
	if e, ok := errors.AsType[*procs.StartError](err); ok && e.Step == procs.StepOOMScore && errors.Is(err, fs.ErrPermission) {
		if err := b.doWithout("-oom-score-adj", e.Err); err != nil {
			return nil, err
		}
		spec.OOMScoreAdj = nil
		return procs.Start(ctx, spec)
	}
	return task, err
}

// explain returns the exit status and the message for a start that failed.
func explain(b *box, err error) (int, error) {
	e, _ := errors.AsType[*procs.StartError](err)
	switch {
	case b.argv[0] == "":
		return notFound, errors.New("the command's name is empty")
	case e == nil || e.Step != procs.StepExec:
		return failed, err
	case errors.Is(err, fs.ErrNotExist):
		return notFound, err
	}
	return cannotRun, err
}

func outcome(exit procs.Exit) string {
	text := fmt.Sprintf("exited with %d", exit.Code)
	switch {
	case exit.Reason == procs.OutOfMemory:
		return "was OOM-killed"
	case exit.Reason == procs.TimedOut:
		text = "timed out"
	case exit.Reason == procs.OutOfCPUTime:
		text = "ran out of CPU time"
	case exit.Signal != 0:
		text = fmt.Sprintf("ended by signal %d (%v)", exit.Signal, exit.Signal)
	}
	if exit.OOMKills > 0 {
		text += fmt.Sprintf(", and %d of its processes were OOM-killed", exit.OOMKills)
	}
	return text
}

func usage(exit procs.Exit) string {
	peak, cpu := "unknown", "unknown"
	if m := exit.Usage.PeakMemory; m.Valid {
		peak = fmt.Sprintf("%.1f MiB", float64(m.Value)/(1<<20))
	}
	if m := exit.Usage.CPUTime; m.Valid {
		cpu = m.Value.Round(100 * time.Microsecond).String()
	}
	text := "; peak memory " + peak + ", CPU time " + cpu
	if exit.LogDropped > 0 {
		text += fmt.Sprintf("; %d bytes could not be written to the log", exit.LogDropped)
	}
	return text
}
