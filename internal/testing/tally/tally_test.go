package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// events expands words of the form action:package:test.
func events(words string) []byte {
	var out []byte
	for word := range strings.FieldsSeq(words) {
		f := strings.Split(word, ":")
		out = fmt.Appendf(out, `{"Action":%q,"Package":%q,"Test":%q,"Output":"<%s>"}`+"\n", f[0], f[1], f[2], word)
	}
	return out
}

func TestReport(t *testing.T) {
	for name, c := range map[string]struct {
		a, b    string
		partial bool
		says    string
		last    string
	}{
		"skipped in one":    {"pass:p:A skip:p:B pass:p:", "pass:p:B", false, "a                    1       1       0", "2 passed, 0 failed"},
		"skipped in all":    {"pass:p:A skip:p:B", "pass:p:A skip:p:B", false, "every environment: p B", "2 passed, 1 failed"},
		"partial run":       {"pass:p:A skip:p:B", "pass:p:A skip:p:B", true, "", "2 passed, 0 failed"},
		"absent elsewhere":  {"skip:p:A/x pass:p:A", "pass:p:A", false, "every environment: p A/x", "2 passed, 1 failed"},
		"namesake":          {"pass:p:A skip:q:A", "pass:p:A", false, "every environment: q A", "2 passed, 1 failed"},
		"no test files":     {"pass:p:A skip:q:", "pass:p:A skip:q:", false, "", "2 passed, 0 failed"},
		"failure":           {"output:p:A fail:p:A", "pass:p:A", false, "FAIL in a: p A\n<output:p:A>", "1 passed, 1 failed"},
		"failure then pass": {"fail:p:A pass:p:A", "pass:p:A", false, "FAIL in a: p A", "1 passed, 1 failed"},
		"never ended":       {"run:p:A", "pass:p:A", false, "FAIL in a: p A", "1 passed, 1 failed"},
		"leak":              {"pass:p:A pass:p: fail:p:", "pass:p:A", false, "FAIL in a: p\n", "2 passed, 1 failed"},
		"empty environment": {"", "pass:p:A", false, "FAIL in a: no test ran", "1 passed, 1 failed"},
	} {
		t.Run(name, func(t *testing.T) {
			text, ok := report([]*environment{parse("a", events(c.a)), parse("b", events(c.b))}, c.partial)
			must.StrContains(t, text, c.says)
			must.StrHasSuffix(t, "\n"+c.last+"\n", text)
			must.Eq(t, strings.HasSuffix(c.last, " 0 failed"), ok)
		})
	}
}

func TestLinesThatAreNoResults(t *testing.T) {
	const warning = `{"Action":"build-output","ImportPath":"p","Output":"oops"}` + "\n"
	for extra, want := range map[string]bool{
		warning: true,
		warning + `{"Action":"build-fail","ImportPath":"p"}`: false,
		`{"Action":"oops`: false,
	} {
		text, ok := report([]*environment{parse("a", append(events("pass:p:A"), extra...))}, false)
		must.Eq(t, want, ok)
		must.Eq(t, !want, strings.Contains(text, "oops"))
	}
}

func TestCommands(t *testing.T) {
	const failures = "fail:p:TestA/x+y fail:p:TestA fail:p: pass:q:TestB fail:q:"
	text, _ := report([]*environment{
		parse("6.1-v1", events(failures)), parse("race", events("fail:p:TestA")), parse("steps", events("fail:.ci/run:lint")),
	}, false)
	must.StrContains(t, text, `To run what failed:
  .ci/vm -c -g 6.1-v1 -v -r '^TestA$/^x\+y$' p
  .ci/vm -c -g 6.1-v1 -v q
  go test -exec sudo -race -v -run '^TestA$' p
  sudo bash .ci/run lint

`)
}

func TestExcerpt(t *testing.T) {
	must.Eq(t, "why\n--- FAIL: A\n", excerpt("=== RUN   A\n=== PAUSE A\nwhy\n--- FAIL: A\n"))
	long := excerpt("first\n" + strings.Repeat("more\n", 5000) + "last\n")
	must.StrHasPrefix(t, "first\n", long)
	must.StrContains(t, long, "\n[4702 lines left out]\n")
	must.StrHasSuffix(t, "last\n", long)
}

func TestNothingIsNotSuccess(t *testing.T) {
	_, ok := report(nil, false)
	must.False(t, ok)
}
