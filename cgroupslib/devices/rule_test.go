package devices

import (
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/corral/corral/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestBadRules(t *testing.T) {
	for _, rules := range [][]Rule{
		{{}},
		{{"a", Any, Any, Read}},
		{{Char, -2, 0, Read}},
		{{Char, 0, -2, Read}},
		{{Char, maxMajor + 1, 0, Read}},
		{{Char, 0, maxMinor + 1, Read}},
		{{Char, Any, 3, Read}},
		{{Char, 1, 3, 0}},
		{{Char, 1, 3, everything + 1}},
		slices.Repeat([]Rule{{Char, 1, 3, Read}}, maxRules+1),
	} {
		_, err := merge(rules)
		must.ErrorIs(t, err, fs.ErrInvalid, must.Sprint(rules[0]))
	}
}

// someRules draws rules that often overlap.
func someRules(t *rapid.T, label string) []Rule {
	spans := []span{{Char, 1, 3}, {Char, 1, 5}, {Char, 1, Any}, {Char, Any, Any}, {Char, 2, 3}, {Block, 1, 3}, {Block, Any, Any}}
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Rule {
		return rapid.SampledFrom(spans).Draw(t, "span").with(Access(rapid.IntRange(1, int(everything)).Draw(t, "access")))
	}), 0, 5).Draw(t, label)
}

// permits is what rules mean: they add up.
func permits(rules []Rule, d span, access Access) bool {
	for _, r := range rules {
		if (span{r.Kind, r.Major, r.Minor}).covers(d) {
			access &^= r.Access
		}
	}
	return access == 0
}

// permits is what a v1 list means: one entry must cover the request.
func (l list) permits(d span, access Access) bool {
	for s, has := range l {
		if s.covers(d) && access&^has == 0 {
			return true
		}
	}
	return false
}

func TestEveryStepOfAChangeIsSafe(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, after := someRules(t, "before"), someRules(t, "after")
		old, err := merge(before)
		must.NoError(t, err)
		want, err := merge(after)
		must.NoError(t, err)

		now := maps.Clone(old)
		for _, c := range changes(old, want) {
			s := span{c.rule.Kind, c.rule.Major, c.rule.Minor}
			if c.file == allowFile {
				now[s] |= c.rule.Access
			} else if now[s] &^= c.rule.Access; now[s] == 0 {
				delete(now, s)
			}
			for _, d := range []span{{Char, 1, 3}, {Char, 1, 7}, {Char, 3, 3}, {Block, 1, 3}} {
				for access := Read; access <= everything; access++ {
					if was := permits(before, d, access); was == permits(after, d, access) && was != now.permits(d, access) {
						t.Fatalf("after %v, %v is allowed: %v", c, d.with(access), !was)
					}
				}
			}
		}
		must.MapEq(t, want, now)
	})
}

func FuzzParseList(f *testing.F) {
	for _, seed := range []string{"", "c 1:3 rwm\nb *:* m", "c 136:* rw\n", "c *:3 r", "c 1:3", "c 1:3 x", "c -1:3 r"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		l, err := parseList(text)
		if err != nil {
			return
		}
		var lines []string
		for s, access := range l {
			must.Between(t, Read, access, everything)
			lines = append(lines, s.with(access).String())
		}
		again, err := parseList(strings.Join(lines, "\n"))
		must.NoError(t, err)
		must.MapEq(t, l, again)
	})
}
