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
// Run keeps no state, so after a SIGKILL the command and its corral-run-* cgroup and
// namespace stay; examples/driver shows how to survive that. In a delegated v2 cgroup,
// the corral-caller leaf that it moves into goes with that cgroup.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"net/netip"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/netnsutil/netnslink"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

const failed, cannotRun, notFound = 125, 126, 127

type options struct {
	limits            cgroupslib.Limits
	cpus              cpuset.Set
	cores             uint
	netns, bestEffort bool
	veth              netnslink.VethConfig
	score             *int
	user              string
	policy            *sandbox.Policy
	log               procs.Log
	timeout, cpuTime  time.Duration
	grace             time.Duration
	argv              []string
}

func parse(args []string) (o options, err error) {
	f := flag.NewFlagSet("run", flag.ContinueOnError)
	f.Usage = func() {
		log.Print("usage: run [flags] -- command [arg...]")
		f.PrintDefaults()
	}
	f.Func("memory", "memory limit, a `size` such as 64M, 64MiB, 1.5g or max; turns swap off", into(&o.limits.MemoryMax))
	f.Func("pids", "limit on the `number` of processes and threads", into(&o.limits.PidsMax))
	shares := f.Uint64("cpu-shares", 0, "share of busy CPUs, 2 to 262144; other tasks have 1024")
	f.Func("cpus", "run on this `list` of CPUs, such as 0-3,8; other runs are not kept off them", func(text string) error {
		if err := o.cpus.Set(text); err != nil || !o.cpus.IsEmpty() {
			return err
		}
		return errors.New("want at least one CPU")
	})
	f.UintVar(&o.cores, "cores", 0, "run on this `number` of CPUs, picked as whole cores on near nodes; other runs pick the same ones")
	f.BoolVar(&o.netns, "netns", false, "run in a new network namespace, with only loopback")
	f.Func("address", "like -netns, but with this `address`, such as 10.88.0.2/24, which the host can reach", func(text string) (err error) {
		o.veth.Address, err = netip.ParsePrefix(text)
		return err
	})
	f.Func("gateway", "the host's `address` for -address; the default is the subnet's first", func(text string) (err error) {
		o.veth.Gateway, err = netip.ParseAddr(text)
		return err
	})
	f.StringVar(&o.veth.Bridge, "bridge", "", "the `name` of a bridge for -address to join, which has the gateway")
	f.Func("oom-score-adj", "OOM `score`, -1000 to 1000", func(text string) error {
		n, err := strconv.Atoi(text)
		o.score = &n
		return err
	})
	f.Func("user", "run as this `user`: a name or number, then perhaps a colon and a group", func(text string) error {
		if o.user = text; text == "" {
			return errors.New("want a name or a number")
		}
		return nil
	})
	policy := sandboxFlags(f)
	f.DurationVar(&o.timeout, "timeout", 0, "kill the command after this `time`, such as 90s or 1h")
	f.DurationVar(&o.cpuTime, "cpu-time", 0, "kill the command once its processes have used this much CPU `time`")
	f.StringVar(&o.log.Path, "log", "", "append the command's output to this `file`, which rotates at 10 MiB; 10 are kept")
	f.DurationVar(&o.grace, "grace", 5*time.Second, "time between SIGTERM and SIGKILL, after a signal or the command's end")
	f.BoolVar(&o.bestEffort, "best-effort", false, "run even if something cannot be enforced")
	if err := f.Parse(args); err != nil {
		return o, err
	}
	o.policy = policy()
	o.argv, o.limits.CPUWeight = f.Args(), cgroupslib.Shares(int64(min(*shares, 1<<32)))
	if n, set := o.limits.MemoryMax.Value(); set && n != cgroupslib.Unlimited {
		o.limits.SwapMax = cgroupslib.Max(0)
	}
	if o.veth.Address.IsValid() {
		o.netns = true
		o.veth.Gateway = cmp.Or(o.veth.Gateway, o.veth.Address.Masked().Addr().Next())
	}
	switch err = o.limits.Validate(); {
	case len(o.argv) == 0:
		err = errors.New("no command; see -help")
	case o.cores > 0 && !o.cpus.IsEmpty():
		err = errors.New("give -cpus or -cores, not both")
	case !o.veth.Address.IsValid() && o.veth != netnslink.VethConfig{}:
		err = errors.New("-gateway and -bridge need -address")
	case min(o.grace, o.timeout, o.cpuTime) < 0:
		err = errors.New("-grace, -timeout and -cpu-time must not be negative")
	}
	if err != nil {
		log.Print(err)
	}
	return o, err
}

// into refuses an empty value, which is more likely an unset variable than a wish for no limit.
func into(limit *cgroupslib.Limit) func(string) error {
	return func(text string) (err error) {
		if *limit, err = cgroupslib.ParseLimit(text); err == nil && *limit == (cgroupslib.Limit{}) {
			return errors.New("want an amount, or max")
		}
		return err
	}
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("run: ")
	o, err := parse(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		os.Exit(failed)
	}
	// No signal may end this process before it has cleaned up.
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

func run(ctx context.Context, b *box) (code int, err error) {
	if err := b.make(ctx); err != nil {
		return failed, err
	}
	if err := ctx.Err(); err != nil {
		return failed, err
	}
	// A signal from here on may find the command running, which is then owed its grace.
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
