package seccomp

import (
	"encoding/json"
	"errors"
	"io/fs"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/corral/corral/procs/internal/cbpf"
	"github.com/corral/corral/procs/sandbox"
)

func keeping(names ...string) *sandbox.Capabilities {
	return &sandbox.Capabilities{Keep: names, Allowed: []string{"all"}}
}

// allowBut returns a profile for every entry point that allows all but its rules.
func allowBut(rules string) string {
	return `{"defaultAction": "SCMP_ACT_ALLOW", "architectures": ["SCMP_ARCH_X86", "SCMP_ARCH_X32", "SCMP_ARCH_ARM"], "syscalls": [` + rules + `]}`
}

const denyRead = `"names": ["read"], "action": "SCMP_ACT_ERRNO"`

var refused = []struct {
	profile string
	kind    error
	text    string
}{
	{``, fs.ErrInvalid, "decode JSON"},
	{`null`, fs.ErrInvalid, "no defaultAction"},
	{`{}`, fs.ErrInvalid, "no defaultAction"},
	{allowBut(``) + `{}`, fs.ErrInvalid, "after top-level value"},
	{allowBut(`null`), fs.ErrInvalid, "null"},
	{allowBut(`{"action": "SCMP_ACT_ERRNO"}`), fs.ErrInvalid, "names no system call"},
	{allowBut(`{"names": ["read"], "action": "deny"}`), fs.ErrInvalid, `unknown action "deny"`},
	{allowBut(`{"names": ["read"], "action": "SCMP_ACT_TRAP", "errnoRet": 1}`), fs.ErrInvalid, "takes no errnoRet"},
	{allowBut(`{` + denyRead + `, "name": "write"}`), fs.ErrInvalid, "both 'name' and 'names'"},
	{allowBut(`{` + denyRead + `, "arg": []}`), fs.ErrInvalid, `unknown field "arg"`},
	{allowBut(`{` + denyRead + `, "errnoRet": 4096}`), fs.ErrInvalid, "more than 4095"},
	{allowBut(`{` + denyRead + `, "args": [{"index": 6, "op": "SCMP_CMP_EQ"}]}`), fs.ErrInvalid, "argument 6"},
	{allowBut(`{` + denyRead + `, "args": [{"op": "=="}]}`), fs.ErrInvalid, "unknown comparison"},
	{allowBut(`{` + denyRead + `, "includes": {"caps": ["CAP_NONE"]}}`), fs.ErrInvalid, "unknown capability"},
	{allowBut(`{` + denyRead + `, "excludes": {"caps": ["kill"]}}`), fs.ErrInvalid, `spelt "CAP_KILL"`},
	{allowBut(`{"names": ["execve"], "action": "SCMP_ACT_KILL", "args": [{"op": "SCMP_CMP_EQ"}]}`), fs.ErrInvalid, "must allow execve"},
	{`{"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{"name": "execve", "action": "SCMP_ACT_ALLOW"}]}`, fs.ErrInvalid, "must allow exit_group"},
	{`{"defaultAction": "SCMP_ACT_ALLOW", "architectures": ["SCMP_ARCH_I386"]}`, fs.ErrInvalid, "unknown architecture"},
	{`{"defaultAction": "SCMP_ACT_ALLOW", "flags": ["LOG"]}`, fs.ErrInvalid, "unknown flag"},

	{`{"defaultAction": "SCMP_ACT_ALLOW", "listenerPath": "/run/agent"}`, errors.ErrUnsupported, "listener"},
	{`{"defaultAction": "SCMP_ACT_ALLOW", "flags": ["SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV"]}`, errors.ErrUnsupported, "listener"},
	{allowBut(`{"names": ["read"], "action": "SCMP_ACT_NOTIFY"}`), errors.ErrUnsupported, "listener"},
	{allowBut(`{"names": ["raed"], "action": "SCMP_ACT_ERRNO"}`), errors.ErrUnsupported, `"raed"`},
	{allowBut(`{` + denyRead + `}, {` + denyRead + `, "errnoRet": 2}`), errors.ErrUnsupported, "different actions"},
	{allowBut(`{` + denyRead + `}, {"names": ["read"], "action": "SCMP_ACT_ALLOW", "args": [{"op": "SCMP_CMP_EQ"}]}`), errors.ErrUnsupported, "different actions"},
	{allowBut(`{` + denyRead + `, "args": [{"op": "SCMP_CMP_GT", "value": 1}, {"op": "SCMP_CMP_LT", "value": 5}]}`), errors.ErrUnsupported, "compared twice"},
	{allowBut(`{` + denyRead + `, "args": [{"op": "SCMP_CMP_GT", "value": 4294967296}]}`), errors.ErrUnsupported, "32-bit"},
}

func TestParseRefuses(t *testing.T) {
	for _, c := range refused {
		filter, err := Parse([]byte(c.profile), nil)
		test.Nil(t, filter)
		test.ErrorIs(t, err, c.kind, test.Sprint(c.profile))
		test.ErrorContains(t, err, c.text)
	}
	_, err := Parse([]byte(allowBut(strings.Repeat(" ", maxProfileBytes))), nil)
	must.ErrorContains(t, err, "longer than")
	_, err = Default(keeping("no_such"))
	must.ErrorIs(t, err, fs.ErrInvalid)
}

func TestDenyRefuses(t *testing.T) {
	for _, name := range []string{"execve", "exit_group", "", "raed"} {
		_, err := Deny("mount", name)
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.ErrorContains(t, err, name)
	}
}

func TestArgumentsThatAMultiplexerHidesNeedARuleForIt(t *testing.T) {
	const noVsock = `{"names": ["socket"], "action": "SCMP_ACT_ERRNO", "args": [{"op": "SCMP_CMP_EQ", "value": 40}]}`
	for more, ok := range map[string]bool{
		``: false,
		`, {"names": ["socketcall"], "action": "SCMP_ACT_ERRNO", "args": [{"op": "SCMP_CMP_EQ", "value": 2}]}`: false,
		`, {"names": ["socketcall"], "action": "SCMP_ACT_ERRNO", "args": [{"op": "SCMP_CMP_EQ", "value": 1}]}`: true,
		`, {"names": ["socketcall"], "action": "SCMP_ACT_ALLOW"}`:                                              true,
	} {
		spec, _, err := resolve([]byte(allowBut(noVsock+more)), nil)
		must.NoError(t, err)
		if _, err = compile(spec, "amd64"); ok {
			must.NoError(t, err)
		} else {
			must.ErrorIs(t, err, errors.ErrUnsupported)
			must.ErrorContains(t, err, "socketcall hides the arguments of socket")
		}
	}
}

func TestDefaultAgreesWithItsProfileOnEveryCall(t *testing.T) {
	text, err := defaultProfile()
	must.NoError(t, err)
	for _, caps := range []*sandbox.Capabilities{nil, keeping("sys_admin", "sys_time")} {
		spec, _, err := resolve(text, caps)
		must.NoError(t, err)
		filter, err := Default(caps)
		must.NoError(t, err)
		program, err := (*cbpf.Filter)(filter).Program()
		must.NoError(t, err)
		run := newMachine(t, program)
		for i, e := range entries[runtime.GOARCH] {
			for name, numbers := range abis()[runtime.GOARCH][i].numbers {
				args := []uint64{0}
				if name == "socket" || name == "clone" || name == "personality" {
					args = []uint64{0, 2, 3, 8, 38, 40, 45, 46, 0x10000000, 0xffffffff, 1<<32 | 2, 1<<32 | 40}
				}
				for _, arg := range args {
					got := run(e, numbers[0], arg)
					if want := matching(spec, name, e.bits, []uint64{arg}); want != nil {
						must.Eq(t, want[0], got, must.Sprint(e.arch, name, arg))
					} else if got != failed|1 && (got != failed|38 || numbers[0] < 467) {
						t.Errorf("%s(%#x) on %s returns %#x", name, arg, e.arch, got)
					}
				}
			}
			must.Eq(t, failed|38, run(e, 1000))
		}
	}
}

func TestPolicyMustKeepWhatItsFilterWasBuiltFor(t *testing.T) {
	for _, c := range []struct {
		built, kept *sandbox.Capabilities
		refusal     string
	}{
		{nil, nil, ""},
		{nil, keeping(), ""},
		{keeping("CAP_SYS_ADMIN"), keeping("sys_admin"), ""},
		{keeping("kill"), keeping("chown"), ""}, // the profile asks about neither
		{keeping("sys_admin"), keeping("kill"), "with CAP_SYS_ADMIN, which the policy does not keep"},
		{keeping("sys_admin"), nil, "with CAP_SYS_ADMIN, which the policy does not keep"},
		{nil, keeping("sys_time"), "without CAP_SYS_TIME, which the policy keeps"},
	} {
		filter, err := Default(c.built)
		must.NoError(t, err)
		stored, err := json.Marshal(sandbox.Policy{Capabilities: c.kept, Seccomp: filter})
		must.NoError(t, err)
		var policy sandbox.Policy
		must.NoError(t, json.Unmarshal(stored, &policy))
		must.True(t, reflect.DeepEqual(filter, policy.Seccomp))
		if err := policy.Validate(); c.refusal == "" {
			must.NoError(t, err)
		} else {
			must.ErrorIs(t, err, fs.ErrInvalid)
			must.ErrorContains(t, err, c.refusal)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range refused {
		f.Add([]byte(c.profile))
	}
	f.Add([]byte(allowBut(`{"names": ["socket", "shmat"], "action": "SCMP_ACT_TRACE", "errnoRet": 7, "includes": {"minKernel": "4.8", "caps": ["CAP_KILL"]}},
		{` + denyRead + `, "args": [{"index": 2, "op": "SCMP_CMP_MASKED_EQ", "value": 255, "valueTwo": 3}], "excludes": {"arches": ["s390"]}}`)))
	f.Fuzz(func(t *testing.T, profile []byte) {
		caps := keeping("kill")
		filter, err := Parse(profile, caps)
		if err != nil {
			must.NotEq(t, errors.Is(err, fs.ErrInvalid), errors.Is(err, errors.ErrUnsupported), must.Sprint(err))
			must.Less(t, 1000, len(err.Error()))
			return
		}
		must.NoError(t, (&sandbox.Policy{Capabilities: caps, Seccomp: filter}).Validate())
		again, err := Parse(profile, caps)
		must.NoError(t, err)
		must.Eq(t, filter, again)
	})
}

func BenchmarkDefault(b *testing.B) {
	for b.Loop() {
		filter, err := Default(nil)
		must.NoError(b, err)
		program, err := (*cbpf.Filter)(filter).Program()
		must.NoError(b, err)
		b.ReportMetric(float64(len(program)), "instructions")
	}
}
