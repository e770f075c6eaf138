package devices

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/errs"
)

// Kind tells character devices from block devices.
type Kind string

// The kinds.
const (
	Char  Kind = "c"
	Block Kind = "b"
)

// Access is a set of things that may be done with a device.
type Access uint8

// The ways to use a device. Mknod is making a device file for it.
const (
	Read Access = 1 << iota
	Write
	Mknod

	everything    = Read | Write | Mknod
	accessLetters = "rwm"
)

// String returns the kernel's letters, as in "rw".
func (a Access) String() string {
	var letters []byte
	for i := range len(accessLetters) {
		if a&(1<<i) != 0 {
			letters = append(letters, accessLetters[i])
		}
	}
	return string(letters)
}

// Any stands for every minor number, or for every major and minor number.
const Any = -1

const (
	maxMajor = 1<<12 - 1
	maxMinor = 1<<20 - 1
	maxRules = 512
)

// A Rule allows the use of a device, or of a range of them.
type Rule struct {
	Kind Kind
	// Major is from 0 to 4095 and Minor from 0 to 1048575, or Any. If Major is
	// Any, Minor must be too.
	Major, Minor int
	Access       Access
}

// String returns the rule as cgroup v1 spells it, as in "c 1:3 rw".
func (r Rule) String() string {
	return fmt.Sprintf("%s %s:%s %s", r.Kind, number(r.Major), number(r.Minor), r.Access)
}

func number(n int) string {
	if n == Any {
		return "*"
	}
	return strconv.Itoa(n)
}

func (r Rule) validate() error {
	switch {
	case r.Kind != Char && r.Kind != Block:
		return errs.Invalidf("device kind is %.20q: want Char or Block", r.Kind)
	case r.Major < Any || r.Major > maxMajor || r.Minor < Any || r.Minor > maxMinor:
		return errs.Invalidf("device rule %q: want a major up to %d and a minor up to %d, or Any", r, maxMajor, maxMinor)
	case r.Major == Any && r.Minor != Any:
		return errs.Invalidf("device rule %q: a minor number needs a major", r)
	case r.Access == 0 || r.Access > everything:
		return errs.Invalidf("device rule %q: access is %d: want some of Read, Write and Mknod", r, r.Access)
	}
	return nil
}

// FromPath returns the rule for the device file at path, following symbolic
// links. The error matches fs.ErrInvalid if that is not a device.
func FromPath(path string, access Access) (Rule, error) {
	rule, err := stat(path)
	if err == nil {
		rule.Access = access
		err = rule.validate()
	}
	if err != nil {
		return Rule{}, fmt.Errorf("make a device rule for %s: %w", path, err)
	}
	return rule, nil
}

// Defaults returns rules to read and write what ordinary programs expect:
// /dev/null, zero, full, random, urandom, tty, ptmx and pts/*. To allow less, see [Without]
// and [ReadOnly].
func Defaults() []Rule {
	var rules []Rule
	for _, d := range [][2]int{{1, 3}, {1, 5}, {1, 7}, {1, 8}, {1, 9}, {5, 0}, {5, 2}, {136, Any}} {
		rules = append(rules, Rule{Char, d[0], d[1], Read | Write})
	}
	return rules
}

// A span is the devices that a rule is about.
type span struct {
	kind         Kind
	major, minor int
}

// A list has one entry for each span.
type list map[span]Access

// merge makes rules add up. The kernel wants a single entry to cover all of a
// request, so each entry also gets the access of the wider ones around it.
func merge(rules []Rule) (list, error) {
	if len(rules) > maxRules {
		return nil, errs.Invalidf("%d device rules: want at most %d", len(rules), maxRules)
	}
	l := list{}
	for _, r := range rules {
		if err := r.validate(); err != nil {
			return nil, err
		}
		l[r.span()] |= r.Access
	}
	for s := range l {
		l[s] = l.over(s)
	}
	return l, nil
}

// over returns the access that the list gives to all of a span.
func (l list) over(s span) Access {
	return l[s] | l[span{s.kind, s.major, Any}] | l[span{s.kind, Any, Any}]
}

// within returns what both lists allow.
func (l list) within(other list) list {
	both := list{}
	for _, s := range append(l.spans(), other.spans()...) {
		if access := l.over(s) & other.over(s); access != 0 {
			both[s] = access
		}
	}
	return both
}

// spans returns the list's spans, each after the wider ones around it.
func (l list) spans() []span {
	return slices.SortedFunc(maps.Keys(l), func(a, b span) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), a.major-b.major, a.minor-b.minor)
	})
}

func (s span) with(access Access) Rule { return Rule{s.kind, s.major, s.minor, access} }

// parseList reads the entries of a devices.list that does not allow everything.
func parseList(text string) (list, error) {
	l := list{}
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		var r Rule
		var letters string
		_, err := fmt.Sscanf(strings.ReplaceAll(line, "*", "-1"), "%s %d:%d %s", &r.Kind, &r.Major, &r.Minor, &letters)
		for i := range len(accessLetters) {
			if strings.IndexByte(letters, accessLetters[i]) >= 0 {
				r.Access |= 1 << i
			}
		}
		if err != nil || r.String() != line {
			return nil, fmt.Errorf("devices.list has the unknown entry %q", line)
		}
		l[r.span()] |= r.Access
	}
	return l, nil
}
