package sandbox_test

import (
	"encoding/json"
	"io/fs"
	"math"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/procs/sandbox"
)

func TestBadIsolation(t *testing.T) {
	mount := func(m sandbox.Mount) sandbox.Isolation { return sandbox.Isolation{Mounts: []sandbox.Mount{m}} }
	ids := func(maps ...sandbox.IDMap) sandbox.Isolation {
		return sandbox.Isolation{UserNS: &sandbox.UserNS{GIDs: maps}}
	}
	for says, iso := range map[string]sandbox.Isolation{
		"host name":      {Hostname: strings.Repeat("h", 1<<20)},
		"visible":        {Hostname: "a\nb"},
		"root: path":     {Root: "relative"},
		"257 mounts":     {Mounts: make([]sandbox.Mount, 257)},
		"target: path":   mount(sandbox.Mount{Source: "/a"}),
		"source: path":   mount(sandbox.Mount{Target: "/a"}),
		"use Root":       mount(sandbox.Mount{Source: "/a", Target: "/b/.."}),
		`type "nfs"`:     mount(sandbox.Mount{Type: "nfs", Target: "/a"}),
		"size 1":         mount(sandbox.Mount{Source: "/a", Target: "/a", Size: 1}),
		"size -1":        mount(sandbox.Mount{Type: sandbox.Tmpfs, Target: "/a", Size: -1}),
		"has no source":  mount(sandbox.Mount{Type: sandbox.Dev, Source: "/dev", Target: "/dev"}),
		"maps no ID":     ids(sandbox.IDMap{}),
		"past the last":  ids(sandbox.IDMap{Host: math.MaxUint32, Count: 1}),
		"GIDs[1] overla": ids(sandbox.IDMap{Count: 10}, sandbox.IDMap{Inside: 10, Host: 9, Count: 1}),
	} {
		err := (&sandbox.Policy{Isolation: &iso}).Validate()
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.ErrorContains(t, err, says)
		must.Less(t, 200, len(err.Error()))
	}
}

// This is stored in handles.
func TestIsolationFormat(t *testing.T) {
	const stored = `{"isolation":{"pid":true,"ipc":true,"uts":true,"cgroup":true,"net":true,
		"user_ns":{"uids":[{"inside":0,"host":1000,"count":1}],"gids":[{"inside":0,"host":100,"count":1}]},
		"hostname":"box","root":"/srv/root","read_only_root":true,
		"mounts":[{"source":"/usr","target":"/usr","read_only":true},{"type":"tmpfs","target":"/tmp","size":4096},{"type":"dev","target":"/dev"}]}}`
	var p sandbox.Policy
	must.NoError(t, json.Unmarshal([]byte(stored), &p))
	must.NoError(t, p.Validate())
	again, err := json.Marshal(p)
	must.NoError(t, err)
	must.EqJSON(t, stored, string(again))
}
