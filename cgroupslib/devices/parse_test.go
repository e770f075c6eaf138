package devices_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"runtime"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/cgroupslib/devices"
)

func ExampleParseRule() {
	rule, err := devices.ParseRule("c 136:* rw")
	fmt.Println(rule.Kind == devices.Char, rule.Major, rule.Minor == devices.Any, rule.Access, err)
	// Output: true 136 true rw <nil>
}

func TestParseRule(t *testing.T) {
	typed := map[string]string{"c 1:3 rw": "c 1:3 rw", " B\t8:*  MR\r\n": "b 8:* rm", "char *:* m": "c *:* m"}
	if runtime.GOOS == "linux" {
		typed["/dev/null rw"], typed["/dev/null:r"] = "c 1:3 rw", "c 1:3 r"
	}
	for text, want := range typed {
		rule, err := devices.ParseRule(text)
		must.NoError(t, err)
		must.Eq(t, want, rule.String())
	}
	for text, cause := range map[string]string{
		"": "access", "rw": "access", "c 1:3": "access", "/dev/null": "access", "c 1:3 rx": "access", "c 1 rw": "a kind and numbers",
		"a *:* rwm": "a rule for each", "c -1:3 r": "numbers", "c *:3 r": "needs a major", "c 5000:0 r": "up to 4095",
	} {
		_, err := devices.ParseRule(text)
		must.ErrorIs(t, err, fs.ErrInvalid)
		must.ErrorContains(t, err, cause)
	}
}

func TestAccessInJSON(t *testing.T) {
	for _, access := range []string{`3`, `"rw"`, `"WR"`} {
		var rule devices.Rule
		must.NoError(t, json.Unmarshal([]byte(`{"kind":"c","major":1,"minor":3,"access":`+access+`}`), &rule))
		written, err := json.Marshal(rule)
		must.NoError(t, err)
		must.Eq(t, `{"Kind":"c","Major":1,"Minor":3,"Access":3}`, string(written))
	}
	must.ErrorIs(t, json.Unmarshal([]byte(`"read"`), new(devices.Access)), fs.ErrInvalid)
}

func FuzzParseRule(f *testing.F) {
	f.Add("c 1:3 rw")
	f.Add("b *:* m")
	f.Fuzz(func(t *testing.T, text string) {
		if rule, err := devices.ParseRule(text); err == nil {
			again, err := devices.ParseRule(rule.String())
			must.NoError(t, err)
			must.Eq(t, rule, again)
		}
	})
}
