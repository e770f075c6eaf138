package devices

import (
	"strconv"
	"strings"

	"github.com/corral/corral/internal/errs"
)

// ParseRule reads a rule as the kernel and Docker spell it, "c 1:3 rw" or "b 8:* r", or
// with a device's path as systemd and Docker do, "/dev/fuse rw" or "/dev/fuse:rw". The
// error for any other text matches fs.ErrInvalid.
func ParseRule(text string) (Rule, error) {
	bad := func(why string) (Rule, error) {
		return Rule{}, errs.Invalidf("%.80q is not a device rule: %s", text, why)
	}
	if len(text) > 4096 {
		return bad("it is longer than 4096 bytes")
	}
	s := strings.TrimSpace(text)
	cut := strings.LastIndexAny(s, ": \t")
	access, ok := parseAccess(s[cut+1:])
	if cut < 0 || !ok {
		return bad(`want the access at its end, as in "c 1:3 rw" or "/dev/null rw"`)
	}
	if s = strings.TrimSpace(s[:cut]); strings.HasPrefix(s, "/") {
		return FromPath(s, access)
	}
	words := strings.Fields(strings.Replace(strings.ToLower(s), ":", " ", 1))
	if len(words) != 3 {
		return bad(`want a kind and numbers, as in "c 1:3 rw", or a path`)
	}
	kind, ok := map[string]Kind{"c": Char, "char": Char, "b": Block, "block": Block}[words[0]]
	if !ok {
		return bad(`the kind must be "c" or "b"; for "a", give a rule for each`)
	}
	major, ok1 := parseNumber(words[1])
	minor, ok2 := parseNumber(words[2])
	if !ok1 || !ok2 {
		return bad(`the major and minor must be numbers or "*"`)
	}
	rule := Rule{kind, major, minor, access}
	if err := rule.validate(); err != nil {
		return Rule{}, err
	}
	return rule, nil
}

func parseNumber(text string) (int, bool) {
	if text == "*" {
		return Any, true
	}
	n, err := strconv.ParseUint(text, 10, 31)
	return int(n), err == nil
}

func parseAccess(letters string) (a Access, ok bool) {
	for _, letter := range strings.ToLower(letters) {
		i := strings.IndexRune(accessLetters, letter)
		if i < 0 {
			return 0, false
		}
		a |= 1 << i
	}
	return a, a != 0
}

// UnmarshalJSON reads the number that an Access is written as, or letters such as "rw".
func (a *Access) UnmarshalJSON(data []byte) error {
	text := string(data)
	if a == nil {
		return errs.Invalidf("cannot decode into a nil pointer")
	} else if text == "null" {
		return nil
	}
	if n, err := strconv.ParseUint(text, 10, 8); err == nil {
		*a = Access(n)
		return nil
	}
	parsed, ok := parseAccess(strings.TrimSpace(strings.Trim(text, `"`)))
	if !ok {
		return errs.Invalidf(`%.40s is not a device access: want some of the letters "rwm"`, text)
	}
	*a = parsed
	return nil
}
