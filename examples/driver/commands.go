package main

import (
	"context"
	"errors"
	"flag"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/procs"
)

const (
	many      = math.MaxInt
	cpuPeriod = 100 * time.Millisecond
)

type action func(ctx context.Context, args []string) error

// A command's setUp declares its flags, and returns what to do once they are parsed.
type command struct {
	name, args, help string
	min, max         int
	setUp            func(*cli, *flag.FlagSet) action
}

var commands = []command{
	{"doctor", "", "say what this host supports, and how to get the rest", 0, 0, (*cli).doctor},
	{"start", "NAME PROGRAM [ARG...]", "start a task", 2, many, (*cli).start},
	{"ps", "", "list the tasks", 0, 0, (*cli).ps},
	{"stats", "NAME", "show what a task uses", 1, 1, (*cli).stats},
	{"logs", "NAME", "print a task's output", 1, 1, (*cli).logs},
	{"exec", "NAME PROGRAM [ARG...]", "run a command beside a task, and exit as it did", 2, many, (*cli).exec},
	{"signal", "NAME SIGNAL", "signal a task's main process", 2, 2, (*cli).signal},
	{"wait", "NAME", "wait for a task, and exit as it did", 1, 1, (*cli).wait},
	{"stop", "NAME", "end all of a task's processes", 1, 1, (*cli).stop},
	{"rm", "NAME", "remove a task that has ended", 1, 1, (*cli).rm},
	{"gc", "", "remove what a crash left behind", 0, 0, (*cli).gc},
}

func (c *cli) doctor(*flag.FlagSet) action {
	return func(ctx context.Context, _ []string) error {
		f, err := c.driver.Fingerprint(ctx)
		if err != nil {
			return err
		}
		return c.print(f, fingerprintTable(f))
	}
}

func configFlags(flags *flag.FlagSet) *Config {
	config := &Config{Env: []string{"PATH=" + os.Getenv("PATH")}}
	limits := &config.Limits
	// An empty value is more likely an unset variable than a wish for no limit, or for root.
	filled := func(name, usage string, set func(string) error) {
		flags.Func(name, usage, func(s string) error {
			if strings.TrimSpace(s) == "" {
				return errors.New("it is empty")
			}
			return set(s)
		})
	}
	filled("memory", "memory limit in `bytes`, such as 64M; turns swap off", func(s string) error { return limits.MemoryMax.UnmarshalText([]byte(s)) })
	filled("pids", "limit on the `number` of threads", func(s string) error { return limits.PidsMax.UnmarshalText([]byte(s)) })
	flags.Func("cpu-shares", "share of busy CPUs, as a `number` beside the usual 1024", func(s string) error {
		n, err := strconv.ParseUint(s, 10, 31)
		limits.CPUWeight = cgroupslib.Shares(int64(n))
		return err
	})
	flags.Func("cpu-quota", "limit on CPU time, as a `number` of CPUs such as 0.5", func(s string) error {
		n, err := strconv.ParseFloat(s, 64)
		if err != nil || !(n >= 0.01 && n <= 1e6) {
			return errors.New("want a number from 0.01 to 1000000")
		}
		limits.CPUQuota = time.Duration(n * float64(cpuPeriod)).Round(time.Microsecond)
		return nil
	})
	filled("cpus", "`list` of CPUs that no other task may use, such as 2-3,8", config.CPUs.Set)
	flags.Func("cores", "like -cpus, but any `number` of them", func(s string) error {
		n, err := strconv.ParseUint(s, 10, 16)
		config.Cores = int(n)
		return err
	})
	flags.Func("env", "`NAME=VALUE` for the task, which otherwise gets only PATH; may be repeated", func(s string) error {
		if strings.Index(s, "=") < 1 {
			return errors.New("want NAME=VALUE")
		}
		config.Env = append(config.Env, s)
		return nil
	})
	filled("dir", "working `directory`", func(s string) error { config.Dir = s; return nil })
	filled("user", "`name` or number of the user to run as", func(s string) error { config.User = s; return nil })
	flags.BoolVar(&config.NetNS, "netns", false, "give the task a network namespace, with only loopback")
	filled("address", "like -netns, but with this `address`, such as 10.88.0.2/24, which the host can reach", func(s string) error {
		config.NetNS = true
		return config.Address.UnmarshalText([]byte(s))
	})
	filled("gateway", "the host's `address` for -address; the default is the subnet's first", func(s string) error { return config.Gateway.UnmarshalText([]byte(s)) })
	filled("bridge", "`name` of a bridge for -address to join, which has the gateway", func(s string) error { config.Bridge = s; return nil })
	flags.BoolVar(&config.Isolate, "isolate", false, "hide other processes, and make all but -dir and a private /tmp and /dev read-only")
	flags.BoolVar(&config.Seccomp, "seccomp", false, "filter system calls by Docker's default profile")
	flags.DurationVar(&config.Timeout, "timeout", 0, "kill the task after this `time`, such as 90s or 1h")
	flags.DurationVar(&config.CPUTime, "cpu-time", 0, "kill the task once it has used this much CPU `time`")
	filled("log-size", "`bytes` in each file of a log, such as 1M; the default is 10M", func(s string) error {
		size, err := cgroupslib.ParseLimit(s)
		n, _ := size.Value()
		if config.LogBytes = n; err == nil && n < 1 {
			return errors.New("want a size of at least 1")
		}
		return err
	})
	flags.IntVar(&config.LogFiles, "log-files", 0, "`number` of files in each log; the default is 10")
	flags.BoolVar(&config.BestEffort, "best-effort", false, "start without whatever this host cannot enforce")
	return config
}

func (c *cli) start(flags *flag.FlagSet) action {
	config := configFlags(flags)
	wait := flags.Bool("wait", false, "then wait for the task, as the main process of a service must")
	return func(ctx context.Context, args []string) error {
		config.Name, config.Argv = args[0], args[1:]
		if n, set := config.Limits.MemoryMax.Value(); set && n != cgroupslib.Unlimited {
			config.Limits.SwapMax = cgroupslib.Max(0)
		}
		if err := c.driver.Start(ctx, *config); err != nil {
			return err
		}
		s := c.driver.Inspect(ctx, config.Name)
		for _, skipped := range s.Skipped {
			c.warn("not enforced: %s", skipped)
		}
		if s.State == running && s.Containment != procs.ByCgroup {
			c.warn("the task has no cgroup; see driver doctor")
		}
		if err := c.print(s, statusTable(s)); err != nil || !*wait {
			return err
		}
		return c.wait(nil)(ctx, args)
	}
}

func (c *cli) ps(*flag.FlagSet) action {
	return func(ctx context.Context, _ []string) error {
		list, err := c.driver.List(ctx)
		if err != nil {
			return err
		}
		for _, s := range list {
			if s.err != nil {
				c.warn("%s: %v", s.Name, s.err)
			}
		}
		return c.print(list, statusTable(list...))
	}
}

func (c *cli) stats(*flag.FlagSet) action {
	return func(ctx context.Context, args []string) error {
		usage, err := c.driver.Stats(ctx, args[0])
		if err != nil {
			return err
		}
		return c.print(usage, usageTable(usage))
	}
}

func (c *cli) logs(flags *flag.FlagSet) action {
	follow := flags.Bool("f", false, "follow the output until the task ends")
	lines := flags.Int("n", -1, "begin with the last `number` of lines of each stream")
	return func(ctx context.Context, args []string) error {
		// A signal must end the command even if nobody reads its output.
		done := make(chan error, 1)
		go func() { done <- c.driver.Logs(ctx, args[0], c.stdout, c.stderr, *lines, *follow) }()
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			c.status = failed // a message could block too
			return nil
		}
	}
}

func (c *cli) exec(*flag.FlagSet) action {
	return func(ctx context.Context, args []string) error {
		exit, err := c.driver.Exec(ctx, args[0], procs.Command{Argv: args[1:], Stdin: c.stdin, Stdout: c.stdout, Stderr: c.stderr})
		c.exitAs(exit)
		return err
	}
}

func (c *cli) exitAs(exit procs.Exit) {
	if c.status = exit.Code; exit.Code < 0 {
		c.status = failed
	}
}

func (c *cli) signal(*flag.FlagSet) action {
	return func(ctx context.Context, args []string) error {
		sig, err := c.driver.machine.Procs.ParseSignal(args[1])
		if err != nil {
			return err
		}
		return c.driver.Signal(ctx, args[0], sig)
	}
}

func (c *cli) wait(*flag.FlagSet) action {
	return func(ctx context.Context, args []string) error {
		exit, err := c.driver.Wait(ctx, args[0])
		if err != nil {
			return err
		}
		if c.exitAs(exit); exit.LogDropped > 0 {
			c.warn("%d bytes of output could not be written to the logs", exit.LogDropped)
		}
		return c.print(exit, describeExit(exit)+"\n")
	}
}

func (c *cli) stop(flags *flag.FlagSet) action {
	name := flags.String("signal", "TERM", "the `signal` to send first")
	grace := flags.Duration("grace", 5*time.Second, "how long to wait before killing")
	return func(ctx context.Context, args []string) error {
		sig, err := c.driver.machine.Procs.ParseSignal(*name)
		if err != nil {
			return err
		} else if *grace < 0 {
			return errors.New("-grace is negative")
		}
		exit, err := c.driver.Stop(ctx, args[0], sig, *grace)
		if err != nil {
			return err
		}
		return c.print(exit, describeExit(exit)+"\n")
	}
}

func (c *cli) rm(flags *flag.FlagSet) action {
	force := flags.Bool("f", false, "kill the task if it runs, and succeed if there is none")
	return func(ctx context.Context, args []string) error { return c.driver.Destroy(ctx, args[0], *force) }
}

func (c *cli) gc(*flag.FlagSet) action {
	return func(ctx context.Context, _ []string) error {
		swept, err := c.driver.GC(ctx)
		for _, names := range []*[]string{&swept.Tasks, &swept.Cgroups, &swept.Namespaces} {
			*names = append([]string{}, *names...) // not null in JSON
		}
		return errors.Join(err, c.print(swept, sweptTable(swept)))
	}
}
