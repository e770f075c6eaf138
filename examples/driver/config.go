package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/cpuset"
	"github.com/corral/corral/netnsutil/netnslink"
)

// Config is what a task asks for.
type Config struct {
	Name   string            `json:"name"`
	Argv   []string          `json:"argv"`
	Env    []string          `json:"-"` // may hold secrets, so it is never stored
	Dir    string            `json:"dir,omitempty"`
	User   string            `json:"user,omitempty"`
	Limits cgroupslib.Limits `json:"limits,omitzero"`
	NetNS  bool              `json:"netns,omitempty"`
	// Address connects the namespace to the host, which is Gateway, perhaps on a Bridge.
	Address netip.Prefix `json:"address,omitzero"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	Bridge  string       `json:"bridge,omitempty"`
	// CPUs, or any so many Cores, are for the task to have to itself.
	CPUs  cpuset.Set `json:"cpus,omitzero"`
	Cores int        `json:"cores,omitempty"`
	// Isolate hides other processes, and makes all but Dir, /tmp and /dev read-only.
	Isolate bool `json:"isolate,omitempty"`
	Seccomp bool `json:"seccomp,omitempty"`
	// The supervisor kills the task when it reaches either of these.
	Timeout time.Duration `json:"timeout,omitempty"`
	CPUTime time.Duration `json:"cpu_time,omitempty"`
	// Each of the two logs has up to LogFiles files of LogBytes.
	LogBytes int64 `json:"log_bytes,omitempty"`
	LogFiles int   `json:"log_files,omitempty"`
	// BestEffort starts the task without whatever the host cannot give it.
	BestEffort bool `json:"best_effort,omitempty"`
}

func (c Config) check() error {
	err := c.Limits.Validate()
	if c.Cores > 0 && !c.CPUs.IsEmpty() {
		err = errors.Join(err, errors.New("give -cpus or -cores, not both"))
	}
	if !c.Address.IsValid() && (c.Gateway.IsValid() || c.Bridge != "") {
		err = errors.Join(err, errors.New("-gateway and -bridge need -address"))
	}
	if len(c.Argv) > 0 && strings.HasPrefix(c.Argv[0], "-") {
		err = errors.Join(err, fmt.Errorf("%s is no program: flags come before the task's name", c.Argv[0]))
	}
	return err
}

// veth makes the subnet's first address the gateway, unless one was given.
func (c Config) veth() netnslink.VethConfig {
	return netnslink.VethConfig{Address: c.Address, Gateway: cmp.Or(c.Gateway, c.Address.Masked().Addr().Next()), Bridge: c.Bridge}
}

// Record is what is stored of a task: what it asked for, and what it got.
type Record struct {
	Config
	Reserved cpuset.Set `json:"reserved,omitzero"`
	Skipped  []string   `json:"skipped,omitempty"`
	// StopBy is when the grace period of a stop ends, for GC to finish the job.
	StopBy time.Time `json:"stop_by,omitzero"`
}

// doWithout accepts the lack of something if the task chose best effort.
func (r *Record) doWithout(what string, why error) error {
	if !r.BestEffort {
		return fmt.Errorf("%s: %w (see driver doctor, or do without by -best-effort)", what, why)
	}
	r.Skipped = append(r.Skipped, fmt.Sprintf("%s: %v", what, why))
	return nil
}
