package sandbox_test

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"encoding/json"
	"io/fs"
	"reflect"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/procs/sandbox"
)

func TestFilterStoredForm(t *testing.T) {
	const stored = `{"seccomp":{"program":"BgAAAAAA/38=","flags":2,"built_for":{"CAP_BPF":false}}}`
	var decoded, viaGob sandbox.Policy
	must.NoError(t, json.Unmarshal([]byte(stored), &decoded))
	var buf bytes.Buffer
	must.NoError(t, gob.NewEncoder(&buf).Encode(decoded))
	must.NoError(t, gob.NewDecoder(&buf).Decode(&viaGob))
	for _, policy := range []sandbox.Policy{decoded, viaGob} {
		must.NoError(t, policy.Validate())
		text, err := json.Marshal(policy)
		must.NoError(t, err)
		must.Eq(t, stored, string(text))
	}
}

func TestMalformedFilter(t *testing.T) {
	for text, stored := range map[string]string{
		"0 bytes":            `{}`,
		"flags 0x1":          `{"program":"BgAAAAAA/38=","flags":3}`,
		"unknown capability": `{"program":"BgAAAAAA/38=","built_for":{"CAP_NONE":false}}`,
		"unknown field":      `{"program":"BgAAAAAA/38=","listener":"/run/agent"}`,
		"base64":             `{"program":"?"}`,
	} {
		policy := sandbox.Policy{Seccomp: new(sandbox.Filter)}
		err := cmp.Or(json.Unmarshal([]byte(stored), policy.Seccomp), policy.Validate())
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.ErrorContains(t, err, text)
	}
	must.ErrorIs(t, (*sandbox.Filter)(nil).UnmarshalBinary([]byte("{}")), fs.ErrInvalid)
}

// Filter is defined over an internal type, whose exported fields would become API.
func TestFilterIsOpaque(t *testing.T) {
	for field := range reflect.TypeFor[sandbox.Filter]().Fields() {
		must.False(t, field.IsExported(), must.Sprint(field.Name))
	}
}
