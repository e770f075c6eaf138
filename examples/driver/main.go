// Driver is a small durable task driver, built on corral's public API alone. Its
// tasks outlive it, and each invocation finds them again.
//
//	driver start -memory 64M web sleep 1000
//	driver ps
//	driver stop web
//	driver rm web
//
// The life cycle is in driver.go: read that first. docs/driver.md explains it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/procs/durable"
)

// failed is the exit status of the driver's own failures, to tell them from a task's.
const failed = 125

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	c := cli{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, machine: thisMachine}
	status := c.run(ctx, os.Args[1:])
	stop()
	os.Exit(status)
}

func thisMachine() (m Machine, err error) {
	if m.Cgroups, err = cgroupslib.Detect(); err == nil {
		m.Topology, err = cpuset.HostTopology()
	}
	return m, err
}

func defaultStateDir() string {
	if dir := os.Getenv("CORRAL_DRIVER_STATE"); dir != "" {
		return dir
	}
	if os.Geteuid() == 0 {
		return "/var/lib/corral-driver"
	}
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return filepath.Join(dir, "corral-driver")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "state", "corral-driver")
	}
	return ""
}

// A cli is one invocation.
type cli struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	machine        func() (Machine, error)

	dir    string
	json   bool
	driver *Driver
	status int
}

// run returns the exit status.
func (c *cli) run(ctx context.Context, args []string) int {
	c.dir = defaultStateDir()
	err := c.dispatch(ctx, args)
	if errors.Is(err, durable.ErrBadParent) {
		err = fmt.Errorf("%w; delete the file, then run driver doctor from the cgroup of the first start", err)
	}
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		c.warn("%v", err)
		return failed
	}
	return c.status
}

func (c *cli) dispatch(ctx context.Context, args []string) error {
	global := c.flags("driver")
	if err := c.parse(global, args, usage()); err != nil {
		return err
	}
	i := slices.IndexFunc(commands, func(cmd command) bool { return cmd.name == global.Arg(0) })
	if global.NArg() == 0 {
		return errors.New(usage())
	} else if i < 0 {
		return fmt.Errorf("no command is named %q; see driver -h", global.Arg(0))
	}
	cmd := commands[i]
	flags := c.flags(cmd.name)
	action := cmd.setUp(c, flags)
	synopsis := fmt.Sprintf("usage: driver %s [flags] %s", cmd.name, cmd.args)
	if err := c.parse(flags, global.Args()[1:], synopsis); err != nil {
		return err
	}
	args = flags.Args()
	if cmd.max == many && len(args) > 1 && args[1] == "--" {
		args = slices.Delete(slices.Clone(args), 1, 2)
	}
	if len(args) < cmd.min || len(args) > cmd.max {
		return errors.New(synopsis)
	}
	if c.dir == "" {
		return errors.New("no state directory: give one with -state")
	}
	m, err := c.machine()
	if err != nil {
		return err
	}
	if c.driver, err = New(c.dir, m); err != nil {
		return err
	}
	return action(ctx, args)
}

// flags has the flags that may come before or after the command.
func (c *cli) flags(name string) *flag.FlagSet {
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&c.dir, "state", c.dir, "the state `directory`, or $CORRAL_DRIVER_STATE")
	flags.BoolVar(&c.json, "json", c.json, "print JSON, not a table")
	return flags
}

func (c *cli) parse(flags *flag.FlagSet, args []string, help string) error {
	err := flags.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		_, _ = fmt.Fprintf(c.stdout, "%s\n\n", help)
		flags.SetOutput(c.stdout)
		flags.PrintDefaults()
	}
	return err
}

func usage() string {
	text := "usage: driver [flags] COMMAND [flags] [ARG...]\n"
	for _, cmd := range commands {
		text += fmt.Sprintf("\n  %-7s%-23s%s", cmd.name, cmd.args, cmd.help)
	}
	return text
}

func (c *cli) warn(format string, args ...any) {
	_, _ = fmt.Fprintf(c.stderr, "driver: "+format+"\n", args...)
}
