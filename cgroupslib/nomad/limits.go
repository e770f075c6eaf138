package nomad

import (
	"fmt"
	"time"

	"github.com/corral/corral/cgroupslib"
	"github.com/corral/corral/internal/errs"
)

const (
	period = 100 * time.Millisecond
	// These keep every product within an int64.
	maxMB  = 1 << 42
	maxMHz = 1 << 32
)

// Resources are a task's, in Nomad's units. A zero field asks for no limit.
type Resources struct {
	CPUMHz int64
	// MemoryMB is the hard limit if MemoryMaxMB is 0, and otherwise the soft one.
	MemoryMB int64
	// MemoryMaxMB is the hard limit if it is not 0; -1 means that there is none.
	MemoryMaxMB int64
	// SecretsMB is the configured size of the secrets tmpfs, or 0 for the default,
	// which is free. It counts only with SubtractSecrets.
	SecretsMB int64
}

// An Option changes how [Limits] maps resources.
type Option func(*config)

type config struct {
	shares   func(int64) cgroupslib.CPUWeight
	coreMHz  *int64
	subtract bool
}

// LinearCurve maps MHz to a v2 weight as older versions of Nomad do. See
// cgroupslib.LinearShares.
func LinearCurve() Option { return func(c *config) { c.shares = cgroupslib.LinearShares } }

// AsQuota makes the MHz a hard limit instead of a weight, on cores of the given
// speed. The quota is at least the kernel's minimum, 1% of a core.
func AsQuota(coreMHz int64) Option { return func(c *config) { c.coreMHz = &coreMHz } }

// SubtractSecrets takes the secrets tmpfs off both memory limits. Use it unless the
// version of Nomad has done so already.
func SubtractSecrets() Option { return func(c *config) { c.subtract = true } }

// Limits returns the limits for a task's resources; nil resources mean none. MHz
// become v1 shares, or a weight by cgroupslib.Shares, and an MB is 2^20 bytes. The
// error for resources that make no sense matches fs.ErrInvalid.
//
// Some kernels ignore the v1 soft limit, and then refuse what a MemoryMaxMB gives. To
// carry on without it, pass the limits through the group's Settable method.
func Limits(r *Resources, opts ...Option) (cgroupslib.Limits, error) {
	var l cgroupslib.Limits
	if r == nil {
		return l, nil
	}
	c := config{shares: cgroupslib.Shares}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	if err := errs.Join(c.cpu(*r, &l), c.memory(*r, &l), l.Validate()); err != nil {
		return cgroupslib.Limits{}, fmt.Errorf("convert task resources: %w", err)
	}
	return l, nil
}

func inRange(field string, n, least, most int64) error {
	if n < least || n > most {
		return errs.Invalidf("%s is %d: want %d to %d", field, n, least, most)
	}
	return nil
}

func (c config) cpu(r Resources, l *cgroupslib.Limits) error {
	if err := inRange("CPUMHz", r.CPUMHz, 0, maxMHz); err != nil {
		return err
	}
	if c.coreMHz == nil {
		l.CPUWeight = c.shares(r.CPUMHz)
		return nil
	}
	if err := inRange("a core's MHz", *c.coreMHz, 1, maxMHz); err != nil || r.CPUMHz == 0 {
		return err
	}
	quota := time.Duration(r.CPUMHz*period.Microseconds() / *c.coreMHz) * time.Microsecond
	l.CPUQuota, l.CPUPeriod = max(quota, time.Millisecond), period
	return nil
}

func (c config) memory(r Resources, l *cgroupslib.Limits) error {
	err := errs.Join(inRange("MemoryMB", r.MemoryMB, 0, maxMB), inRange("MemoryMaxMB", r.MemoryMaxMB, -1, maxMB), inRange("SecretsMB", r.SecretsMB, 0, maxMB))
	if err != nil {
		return err
	}
	if r.MemoryMaxMB > 0 && r.MemoryMaxMB < r.MemoryMB {
		return errs.Invalidf("MemoryMaxMB is %d: want -1, 0, or at least MemoryMB, %d", r.MemoryMaxMB, r.MemoryMB)
	}
	if !c.subtract {
		r.SecretsMB = 0
	}
	limit := func(mb int64) cgroupslib.Limit {
		switch {
		case mb == 0:
			return cgroupslib.Limit{}
		case mb < 0:
			return cgroupslib.Max(cgroupslib.Unlimited)
		case mb <= r.SecretsMB:
			err = errs.Invalidf("SecretsMB is %d, which leaves nothing of %d MB", r.SecretsMB, mb)
			return cgroupslib.Limit{}
		}
		return cgroupslib.Max((mb - r.SecretsMB) << 20)
	}
	if r.MemoryMaxMB == 0 {
		l.MemoryMax = limit(r.MemoryMB)
	} else {
		l.MemoryLow, l.MemoryMax = limit(r.MemoryMB), limit(r.MemoryMaxMB)
	}
	return err
}
