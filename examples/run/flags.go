package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/netnsutil/netnslink"
	"github.com/corral/corral/procs"
	"github.com/corral/corral/procs/sandbox"
)

// options is what the command line asks for.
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

// parse prints any error that it returns.
func parse(args []string) (o options, err error) {
	f := flag.NewFlagSet("run", flag.ContinueOnError)
	f.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: run [flags] -- command [arg...]")
		f.PrintDefaults()
	}
	f.Func("memory", "memory limit, a `size` such as 64M, 64MiB, 1.5g or max; turns swap off", into(&o.limits.MemoryMax))
	f.Func("pids", "limit on the `number` of processes and threads", into(&o.limits.PidsMax))
	shares := f.Uint64("cpu-shares", 0, "share of busy CPUs, a `number` from 2 to 262144; other tasks have 1024")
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
