package cbpf

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// The flags of seccomp(2) that a filter may have.
const (
	FlagLog       = 2
	FlagSpecAllow = 4
)

// A Filter is a program and how to install it. The public sandbox.Filter is defined
// over this type, so an exported field would become API.
type Filter struct{ stored storedFilter }

// storedFilter is the JSON form, which is in a task's handle.
type storedFilter struct {
	Program  []byte          `json:"program"`
	Flags    uint32          `json:"flags,omitempty"`
	BuiltFor map[string]bool `json:"built_for,omitzero"`
}

// NewFilter returns a filter that keeps builtFor; see [Filter.BuiltFor].
func NewFilter(p Program, flags uint32, builtFor map[string]bool) *Filter {
	return &Filter{storedFilter{p.Encode(), flags, builtFor}}
}

// Program returns the instructions, or an error if they or the flags are malformed, as
// they may be in a filter that was decoded.
func (f *Filter) Program() (Program, error) {
	if unknown := f.stored.Flags &^ (FlagLog | FlagSpecAllow); unknown != 0 {
		return nil, fmt.Errorf("flags %#x are not supported", unknown)
	}
	return Decode(f.stored.Program)
}

// Flags returns the flags for seccomp(2).
func (f *Filter) Flags() uint32 { return f.stored.Flags }

// BuiltFor returns each capability that the filter's rules depend on, and whether the
// task was assumed to keep it.
func (f *Filter) BuiltFor() map[string]bool { return f.stored.BuiltFor }

// MarshalJSON returns the stored form.
func (f Filter) MarshalJSON() ([]byte, error) { return json.Marshal(f.stored) }

// UnmarshalJSON refuses an unknown field, which may be a restriction from a later release.
func (f *Filter) UnmarshalJSON(data []byte) error {
	var stored storedFilter
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	if err := strict.Decode(&stored); err != nil {
		return err
	}
	f.stored = stored
	return nil
}
