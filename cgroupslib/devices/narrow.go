package devices

import (
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/internal/errs"
)

// Without returns the rules less all access to some devices. A device is a path, such as
// "/dev/tty", or a kind and numbers, such as "c 5:0" or "c 136:*". One that the rules do not
// allow changes nothing, but a path must lead to a device.
//
// A list can only allow, so one device cannot be taken out of a range such as "c 136:*":
// the error then matches fs.ErrInvalid.
func Without(rules []Rule, devices ...string) ([]Rule, error) {
	return narrow(rules, devices, everything)
}

// ReadOnly is [Without] for the right to write. It does not add the right to read.
func ReadOnly(rules []Rule, devices ...string) ([]Rule, error) {
	return narrow(rules, devices, Write)
}

func narrow(rules []Rule, devices []string, lost Access) ([]Rule, error) {
	rules = slices.Clone(rules)
	var spans []span
	for _, device := range devices {
		r, err := ParseRule(strings.TrimSpace(device) + " " + everything.String())
		if err != nil {
			return nil, fmt.Errorf(`device %.80q: want a path or a kind and numbers, as in "c 1:3": %w`, device, err)
		}
		spans = append(spans, r.span())
	}
	for i, r := range rules {
		if err := r.validate(); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(spans, func(s span) bool { return s.covers(r.span()) }) {
			rules[i].Access &^= lost
		} else if j := slices.IndexFunc(spans, r.span().covers); j >= 0 && r.Access&lost != 0 {
			return nil, errs.Invalidf("%.80q cannot be taken out of the range %q: name the range, and add rules for what is to stay", devices[j], r)
		}
	}
	return slices.DeleteFunc(rules, func(r Rule) bool { return r.Access == 0 }), nil
}

func (r Rule) span() span { return span{r.Kind, r.Major, r.Minor} }

// covers reports whether s has all the devices of other.
func (s span) covers(other span) bool {
	return s.kind == other.kind && (s.major == Any || s.major == other.major) && (s.minor == Any || s.minor == other.minor)
}
