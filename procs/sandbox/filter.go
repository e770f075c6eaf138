package sandbox

import (
	"fmt"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/capset"
	"github.com/corral/corral/procs/internal/cbpf"
)

// Filter is a compiled seccomp filter, for one family of processors. Package
// [github.com/corral/corral/procs/sandbox/seccomp] builds them; the zero Filter is
// invalid. Any number of tasks may share one. It round-trips through encoding/json, and
// through any codec that uses MarshalBinary.
type Filter cbpf.Filter

// MarshalJSON encodes the filter.
func (f Filter) MarshalJSON() ([]byte, error) { return cbpf.Filter(f).MarshalJSON() }

// UnmarshalJSON decodes a filter, which [Policy.Validate] then checks. The error matches
// [io/fs.ErrInvalid], also for a field that only a later release knows.
func (f *Filter) UnmarshalJSON(data []byte) error {
	if f == nil {
		return errs.Invalidf("sandbox: decode a seccomp filter into a nil pointer")
	}
	if err := (*cbpf.Filter)(f).UnmarshalJSON(data); err != nil {
		return errs.Invalidf("sandbox: decode a seccomp filter: %w", err)
	}
	return nil
}

// MarshalBinary is MarshalJSON.
func (f Filter) MarshalBinary() ([]byte, error) { return f.MarshalJSON() }

// UnmarshalBinary is UnmarshalJSON.
func (f *Filter) UnmarshalBinary(data []byte) error { return f.UnmarshalJSON(data) }

// validate refuses a filter that is malformed, or was built for other capabilities than
// c, which must be valid.
func (f *Filter) validate(c *Capabilities) error {
	if f == nil {
		return nil
	}
	if _, err := (*cbpf.Filter)(f).Program(); err != nil {
		return errs.Invalidf("sandbox: seccomp filter: %v", err)
	}
	var keep, with, without capset.Set
	if c != nil {
		keep, _ = capset.Parse(c.Keep...)
	}
	for name, kept := range (*cbpf.Filter)(f).BuiltFor() {
		switch one, err := capset.Parse(name); {
		case err != nil:
			return errs.Invalidf("sandbox: seccomp filter: %v", err)
		case kept:
			with |= one
		default:
			without |= one
		}
	}
	var mismatch string
	switch {
	case with&^keep != 0:
		mismatch = fmt.Sprintf("with %v, which the policy does not keep", with&^keep)
	case without&keep != 0:
		mismatch = fmt.Sprintf("without %v, which the policy keeps", without&keep)
	default:
		return nil
	}
	return errs.Invalidf("sandbox: the seccomp filter was built for a task %s", mismatch)
}
