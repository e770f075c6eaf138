package sandbox_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/internal/testing/testenv"
	"github.com/corral/corral/procs/internal/cbpf"
	"github.com/corral/corral/procs/sandbox"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestValidate(t *testing.T) {
	caps := func(keep, allowed string) *sandbox.Policy {
		return &sandbox.Policy{Capabilities: &sandbox.Capabilities{Keep: strings.Fields(keep), Allowed: strings.Fields(allowed)}}
	}
	paths := func(p sandbox.Paths) *sandbox.Policy { return &sandbox.Policy{Paths: &p} }
	for name, c := range map[string]struct {
		policy *sandbox.Policy
		want   error
	}{
		"nil":              {nil, nil},
		"zero":             {&sandbox.Policy{}, nil},
		"drop all":         {caps("", ""), nil},
		"spellings":        {caps("net_raw CAP_KILL", "CAP_NET_RAW kill chown"), nil},
		"allow all":        {caps("sys_admin", "ALL"), nil},
		"not allowed":      {caps("net_raw kill", "kill"), sandbox.ErrNotAllowed},
		"empty allow-list": {caps("net_raw", ""), sandbox.ErrNotAllowed},
		"unknown kept":     {caps("net_row", "all"), fs.ErrInvalid},
		"unknown allowed":  {caps("", "all net_row"), fs.ErrInvalid},
		"keep all":         {caps("all", "all"), fs.ErrInvalid},
		"most paths":       {paths(sandbox.Paths{Read: slices.Repeat([]string{"/"}, 1024)}), nil},
		"too many paths":   {paths(sandbox.Paths{Read: slices.Repeat([]string{"/"}, 1024), Write: []string{"/"}}), fs.ErrInvalid},
		"relative":         {paths(sandbox.Paths{Read: []string{"etc"}}), fs.ErrInvalid},
		"empty path":       {paths(sandbox.Paths{Write: []string{""}}), fs.ErrInvalid},
		"NUL":              {paths(sandbox.Paths{Execute: []string{"/\x00"}}), fs.ErrInvalid},
		"not UTF-8":        {paths(sandbox.Paths{Read: []string{"/\xff"}}), fs.ErrInvalid},
		"too long":         {paths(sandbox.Paths{Read: []string{strings.Repeat("/", 4096)}}), fs.ErrInvalid},
	} {
		must.ErrorIs(t, c.policy.Validate(), c.want, must.Sprint(name))
	}
}

func TestJSONFormat(t *testing.T) {
	const stored = `{"no_new_privs":true,"capabilities":{"keep":["kill"],"allowed":["all"]},` +
		`"paths":{"read":["/r"],"write":["/w"],"execute":["/x"],"tolerate_truncate":true}}`
	var p sandbox.Policy
	must.NoError(t, json.Unmarshal([]byte(stored), &p))
	must.Eq(t, sandbox.Policy{
		NoNewPrivs:   true,
		Capabilities: &sandbox.Capabilities{Keep: []string{"kill"}, Allowed: []string{"all"}},
		Paths:        &sandbox.Paths{Read: []string{"/r"}, Write: []string{"/w"}, Execute: []string{"/x"}, TolerateTruncate: true},
	}, p)
}

// Above all, "nothing is allowed" must not come back as "nothing is restricted".
func TestJSONRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[sandbox.Policy]().Draw(t, "policy")
		if want.Seccomp != nil {
			program := rapid.Make[cbpf.Program]().Draw(t, "program")
			filter := cbpf.NewFilter(program, rapid.Uint32().Draw(t, "flags"), rapid.Make[map[string]bool]().Draw(t, "built for"))
			want.Seccomp = (*sandbox.Filter)(filter)
		}
		data, err := json.Marshal(want)
		must.NoError(t, err)
		var got sandbox.Policy
		must.NoError(t, json.Unmarshal(data, &got))
		must.True(t, reflect.DeepEqual(want, got), must.Sprintf("%s", data))
	})
}

func TestProbeSaysWhereItCannotWork(t *testing.T) {
	support, err := sandbox.Probe()
	must.Eq(t, runtime.GOOS != "linux", errors.Is(err, errors.ErrUnsupported))
	must.Eq(t, runtime.GOOS == "linux", support.NoNewPrivs)
}
