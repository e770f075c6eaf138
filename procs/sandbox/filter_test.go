package sandbox_test

import (
	"encoding/json"
	"io/fs"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/procs/sandbox"
)

var allowAll = []byte{6, 0, 0, 0, 0, 0, 0xff, 0x7f}

func TestFilterStoredForm(t *testing.T) {
	const stored = `{"seccomp":{"program":"BgAAAAAA/38=","flags":2,"built_for":{"CAP_BPF":false}}}`
	want := sandbox.Policy{Seccomp: &sandbox.Filter{Program: allowAll, Flags: 2, BuiltFor: map[string]bool{"CAP_BPF": false}}}
	var got sandbox.Policy
	must.NoError(t, json.Unmarshal([]byte(stored), &got))
	must.Eq(t, want, got)
	must.NoError(t, got.Validate())
	text, err := json.Marshal(want)
	must.NoError(t, err)
	must.Eq(t, stored, string(text))
}

func TestMalformedFilter(t *testing.T) {
	for text, filter := range map[string]*sandbox.Filter{
		"0 bytes":            {},
		"flags 0x1":          {Program: allowAll, Flags: 3},
		"unknown capability": {Program: allowAll, BuiltFor: map[string]bool{"CAP_NONE": false}},
	} {
		err := (&sandbox.Policy{Seccomp: filter}).Validate()
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.ErrorContains(t, err, text)
	}
}
