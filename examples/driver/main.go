// Driver is a small durable task driver, built on corral's public API alone. Its
// tasks outlive it, and each invocation finds them again.
//
//	driver start -memory 64M web sleep 1000
//	driver ps
//	driver stop web
//	driver rm web
//
// The life cycle is in driver.go; docs/driver.md explains it.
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
	"github.com/corral/corral/netnsutil"
)

// failed is the exit status of the driver's own failures, to tell them from a task's.
const failed = 125

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	c := cli{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, open: openHost}
	status := c.run(ctx, os.Args[1:])
	stop()
	os.Exit(status)
}

func openHost(dir string) (*Driver, error) {
	host, err := cgroupslib.Detect()
	if err != nil {
		return nil, err
	}
	topology, err := cpuset.HostTopology()
	if err != nil {
		return nil, err
	}
	return New(dir, host, topology)
}

// New returns the driver of a state directory. Tests give it a fake machine.
func New(dir string, host *cgroupslib.Host, topology *cpuset.Topology, opts ...netnsutil.Option) (*Driver, error) {
	state, err := openStateDir(dir)
	if err != nil {
		return nil, err
	}
	netns, err := netnsutil.NewStore(state.id(), opts...)
	return &Driver{state, host, topology, netns}, err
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
	open           func(dir string) (*Driver, error)

	dir    string
	json   bool
	driver *Driver
	status int
}

// run returns the exit status.
func (c *cli) run(ctx context.Context, args []string) int {
	c.dir = defaultStateDir()
	err := c.dispatch(ctx, args)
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
	var err error
	if c.driver, err = c.open(c.dir); err != nil {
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
