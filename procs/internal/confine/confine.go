// Package confine enforces a [sandbox.Policy] on a process that is about to
// execute a task.
//
// The caller makes a [Config] with [New] before it launches anything, and sends
// it to the helper. Credentials and Landlock domains belong to threads, so the
// helper does all of this, in order, on its locked main thread:
//
//  1. Whatever needs privilege or opens a file: namespaces, the OOM score,
//     rlimits, and the descriptors through which it will join its cgroup.
//  2. [Config.BeforeUser], which opens the policy's paths, shrinks the bounding
//     set, and arranges for capabilities to outlast a change of user. It needs
//     two free descriptors, so a low RLIMIT_NOFILE is better set after it.
//  3. setgroups, setgid and setuid, if the task has a user. The permitted set must
//     outlast step 6: a thread cannot move a more privileged one to a cpuset.
//  4. [Pending.AfterUser], also when the user did not change. It sets the
//     capabilities and no_new_privs and enters the Landlock domain. From here
//     on the helper can open only what the task can.
//  5. chdir and the parent-death signal, which a change of user clears.
//  6. Joining the cgroup through the descriptors of step 1, cutting the permitted
//     set down to the effective one if Config.LimitCaps is set, and execve.
//
// After an error the thread is half confined, and the helper must exit.
//
// A nil *Config and a nil *Pending do nothing, so no step needs a condition.
package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/corral/corral/procs/internal/capset"
	"github.com/corral/corral/procs/sandbox"
)

// Config is a policy that has been checked against this host. It round-trips
// through encoding/json.
type Config struct {
	NoNewPrivs bool `json:"no_new_privs,omitempty"`

	// Keep is the task's capabilities, if LimitCaps is set.
	LimitCaps bool       `json:"limit_caps,omitempty"`
	Keep      capset.Set `json:"keep,omitempty"`

	// Landlock is the ABI version to enforce the lists with; 0 is no limit.
	Landlock int      `json:"landlock,omitempty"`
	Read     []string `json:"read,omitempty"`
	Write    []string `json:"write,omitempty"`
	Execute  []string `json:"execute,omitempty"`
}

// New checks p, and that the caller can enforce it on this host. It returns nil
// if p is nil or restricts nothing.
func New(p *sandbox.Policy) (*Config, error) {
	if p == nil || *p == (sandbox.Policy{}) {
		return nil, nil
	}
	if err := p.Validate(); err != nil {
		return nil, err
	}
	host, err := sandbox.Probe()
	if err != nil {
		return nil, err
	}
	c := &Config{NoNewPrivs: p.NoNewPrivs}
	if err := c.setCapabilities(p.Capabilities, host); err != nil {
		return nil, fmt.Errorf("sandbox: %w", err)
	}
	if err := c.setPaths(p.Paths, host); err != nil {
		return nil, fmt.Errorf("sandbox: %w", err)
	}
	return c, nil
}

func (c *Config) setCapabilities(caps *sandbox.Capabilities, host sandbox.Support) error {
	if caps == nil {
		return nil
	}
	keep, err := capset.Parse(caps.Keep...)
	if err != nil {
		return err
	}
	held, err := capset.Parse(host.Capabilities...)
	if err != nil {
		return err
	}
	if missing := keep &^ held; missing != 0 {
		return fmt.Errorf("keep %v, which the caller does not hold: %w", missing, fs.ErrPermission)
	}
	c.LimitCaps, c.Keep = true, keep
	return nil
}

func (c *Config) setPaths(paths *sandbox.Paths, host sandbox.Support) error {
	switch {
	case paths == nil:
		return nil
	case host.Landlock == 0:
		return fmt.Errorf("paths need Landlock (Linux 5.13, with landlock in the lsm= boot parameter): %w", errors.ErrUnsupported)
	case !host.Truncate && !paths.TolerateTruncate:
		return fmt.Errorf("paths: Landlock ABI %d cannot stop truncation (use Linux 6.2, or set TolerateTruncate): %w", host.Landlock, errors.ErrUnsupported)
	}
	for _, path := range slices.Concat(paths.Read, paths.Write, paths.Execute) {
		if _, err := os.Stat(path); err != nil {
			return err
		}
	}
	// Landlock asks for no_new_privs, lest a setuid program be misled by files
	// that it cannot open.
	c.NoNewPrivs, c.Landlock = true, host.Landlock
	c.Read, c.Write, c.Execute = slices.Clone(paths.Read), slices.Clone(paths.Write), slices.Clone(paths.Execute)
	return nil
}

// Pending is what remains to be done after the change of user.
type Pending struct{ pending }

// BeforeUser does the part that needs the helper's own privileges.
func (c *Config) BeforeUser() (*Pending, error) {
	if c == nil {
		return nil, nil
	}
	p := new(Pending)
	if err := p.begin(c); err != nil {
		return nil, err
	}
	return p, nil
}

// AfterUser completes the confinement of the calling thread.
func (p *Pending) AfterUser() error {
	if p == nil {
		return nil
	}
	return p.finish()
}
