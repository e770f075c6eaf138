package sandbox

import (
	"fmt"
	"maps"
	"slices"

	"github.com/corral/corral/internal/errs"
	"github.com/corral/corral/procs/internal/capset"
	"github.com/corral/corral/procs/internal/cbpf"
)

// Filter is a compiled seccomp filter, for one family of processors. Package
// [github.com/corral/corral/procs/sandbox/seccomp] builds them. Any number of
// tasks may share one.
//
// It must allow execve and exit_group with any arguments, or the start is refused.
type Filter struct {
	// Program is up to 4,096 instructions of classic BPF, each a little-endian struct
	// sock_filter. They may load a word, mask it, compare it with a constant, jump,
	// and return a constant.
	Program []byte `json:"program"`

	// Flags may hold SECCOMP_FILTER_FLAG_LOG and SECCOMP_FILTER_FLAG_SPEC_ALLOW.
	Flags uint32 `json:"flags,omitempty"`

	// BuiltFor has each capability that the filter's rules depend on, and whether it
	// was taken to be kept. A policy that disagrees is invalid. One with nil
	// Capabilities counts as keeping none.
	BuiltFor map[string]bool `json:"built_for,omitzero"`
}

// Validate checks that f is well formed. The error matches [io/fs.ErrInvalid].
// A nil Filter is valid. [Policy.Validate] also compares it with the capabilities.
func (f *Filter) Validate() error {
	if f == nil {
		return nil
	}
	if _, err := cbpf.Decode(f.Program); err != nil {
		return errs.Invalidf("sandbox: seccomp program: %v", err)
	}
	if unknown := f.Flags &^ (cbpf.FlagLog | cbpf.FlagSpecAllow); unknown != 0 {
		return errs.Invalidf("sandbox: seccomp flags %#x are not supported", unknown)
	}
	if _, err := capset.Parse(slices.Collect(maps.Keys(f.BuiltFor))...); err != nil {
		return errs.Invalidf("sandbox: seccomp filter: %v", err)
	}
	return nil
}

// validateWith also refuses a filter that was built for other capabilities than c,
// which is valid.
func (f *Filter) validateWith(c *Capabilities) error {
	if err := f.Validate(); f == nil || err != nil {
		return err
	}
	var keep, with, without capset.Set
	if c != nil {
		keep, _ = capset.Parse(c.Keep...)
	}
	for name, kept := range f.BuiltFor {
		if one, _ := capset.Parse(name); kept {
			with |= one
		} else {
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
