package confine

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/corral/corral/procs/internal/capset"
)

// secbitNoRoot is SECBIT_NOROOT: user 0 gets no capabilities from execve.
const secbitNoRoot = 1

type pending struct {
	config    *Config
	ruleset   int  // a descriptor, if config.Landlock is set
	unbounded bool // the bounding set is wider than config.Keep
}

func (p *pending) begin(c *Config) (err error) {
	p.config = c
	if c.LimitCaps {
		if err := p.shrinkBounding(); err != nil {
			return err
		}
		// An empty set can do without: see setCapabilities for what it gains.
		if err := unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0); err != nil && c.Keep != 0 {
			return fmt.Errorf("keep capabilities: %w", err)
		}
	}
	if c.Landlock > 0 {
		p.ruleset, err = newRuleset(c)
	}
	return err
}

func (p *pending) finish() error {
	c := p.config
	if c.LimitCaps {
		if err := p.setCapabilities(); err != nil {
			return err
		}
	}
	if c.NoNewPrivs || p.unbounded {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return fmt.Errorf("set no_new_privs: %w", err)
		}
	}
	if c.Landlock > 0 {
		return enterRuleset(p.ruleset)
	}
	return nil
}

func (p *pending) shrinkBounding() error {
	now, err := capset.Current()
	if err != nil {
		return err
	}
	bounding, err := capset.Bounding()
	if err != nil {
		return err
	}
	if missing := p.config.Keep &^ (now.Permitted & bounding); missing != 0 {
		return fmt.Errorf("keep %v, which the helper did not inherit: %w", missing, unix.EPERM)
	}
	extra := bounding &^ p.config.Keep
	if now.Effective&capset.SetPCap == 0 {
		p.unbounded = extra != 0
		return nil
	}
	for n := range 64 {
		if !extra.Has(n) {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(n), 0, 0, 0); err != nil {
			return fmt.Errorf("drop %v from the bounding set: %w", capset.Set(1)<<n, err)
		}
	}
	return nil
}

// setCapabilities arranges for execve to yield exactly Keep. Root gets the
// bounding set, and anybody else the ambient set.
func (p *pending) setCapabilities() error {
	keep := p.config.Keep
	now, err := capset.Current()
	if err != nil {
		return err
	}
	securebits, err := unix.PrctlRetInt(unix.PR_GET_SECUREBITS, 0, 0, 0, 0)
	if err != nil {
		return fmt.Errorf("read securebits: %w", err)
	}
	ambient := keep
	if unix.Geteuid() == 0 && securebits&secbitNoRoot == 0 {
		ambient = 0 // inheritable ones would outlast the task's own setuid
	}

	// Moving a process to a cpuset fails if another of its threads is permitted
	// more than the mover, so the helper narrows that set only after joining.
	next := capset.Thread{Effective: keep, Permitted: now.Permitted, Inheritable: ambient}
	// This also takes whatever is no longer inheritable out of the ambient set.
	if err := next.Apply(); err != nil {
		return fmt.Errorf("set capabilities: %w", err)
	}
	for n := range 64 {
		if !ambient.Has(n) {
			continue
		}
		if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, uintptr(n), 0, 0); err != nil {
			return fmt.Errorf("raise ambient %v: %w", capset.Set(1)<<n, err)
		}
	}
	return nil
}
