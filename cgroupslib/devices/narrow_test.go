package devices

import (
	"fmt"
	"io/fs"
	"testing"

	"github.com/shoenig/test/must"
)

func TestNarrowingRules(t *testing.T) {
	rules := []Rule{{Char, 1, 3, Read | Write}, {Char, 1, 3, Mknod}, {Block, 1, 3, Write}, {Char, 136, Any, Read}, {Char, 136, 2, Write}}
	for _, c := range []struct{ device, without, readOnly string }{
		{" C 1:3 ", "[b 1:3 w c 136:* r c 136:2 w]", "[c 1:3 r c 1:3 m b 1:3 w c 136:* r c 136:2 w]"},
		{"c 136:*", "[c 1:3 rw c 1:3 m b 1:3 w]", "[c 1:3 rw c 1:3 m b 1:3 w c 136:* r]"},
		{"c *:*", "[b 1:3 w]", "[c 1:3 r c 1:3 m b 1:3 w c 136:* r]"},
		{"c 136:2", "invalid", "[c 1:3 rw c 1:3 m b 1:3 w c 136:* r]"},
		{"b 8:0", fmt.Sprint(rules), fmt.Sprint(rules)},
		{"", "invalid", "invalid"},
		{"tty", "invalid", "invalid"},
		{"c 1:3 w", "invalid", "invalid"},
	} {
		show := func(got []Rule, err error) string {
			if err != nil {
				must.ErrorIs(t, err, fs.ErrInvalid)
				return "invalid"
			}
			return fmt.Sprint(got)
		}
		must.Eq(t, c.without, show(Without(rules, c.device)), must.Sprint(c.device))
		must.Eq(t, c.readOnly, show(ReadOnly(rules, c.device)), must.Sprint(c.device))
	}
}
