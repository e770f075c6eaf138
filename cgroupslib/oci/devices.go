package oci

import (
	"fmt"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/corral/corral/cgroupslib/devices"
	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

const anyAccess = devices.Read | devices.Write | devices.Mknod

func everyDevice() []devices.Rule {
	return []devices.Rule{
		{Kind: devices.Block, Major: devices.Any, Minor: devices.Any, Access: anyAccess},
		{Kind: devices.Char, Major: devices.Any, Minor: devices.Any, Access: anyAccess},
	}
}

// devices turns entries that allow and deny, in order, into rules that only allow.
// As in a new cgroup, everything is allowed at first.
func (c *converter) devices(entries []specs.LinuxDeviceCgroup) {
	allowed := everyDevice()
	var exceptions []error
	for i, entry := range bounded(c, "devices", entries) {
		setting := fmt.Sprintf("devices[%d]", i)
		rules, err := deviceRules(entry)
		c.check(setting, err)
		if slices.Equal(rules, everyDevice()) {
			allowed, exceptions = nil, nil // nothing before it matters
		}
		if entry.Allow {
			allowed = append(allowed, rules...)
			continue
		}
		for _, denied := range rules {
			if allowed, err = deny(allowed, denied); err != nil {
				exceptions = append(exceptions, fmt.Errorf("%s: %w", setting, err))
			}
		}
	}
	c.failures = append(c.failures, exceptions...)
	if all := everyDevice(); !slices.Contains(allowed, all[0]) || !slices.Contains(allowed, all[1]) {
		c.Devices = append(allowed, devices.Defaults()...)
	}
}

// deny takes access away from the rules that denied covers. An allow-list cannot take
// it from a part of one.
func deny(allowed []devices.Rule, denied devices.Rule) (_ []devices.Rule, err error) {
	for i, r := range allowed {
		if covers(denied, r) {
			allowed[i].Access &^= denied.Access
		} else if covers(r, denied) && r.Access&denied.Access != 0 {
			err = cgfs.Unavailablef("%q cannot be denied while %q is allowed: deny every device, then allow those that are needed", denied, r)
		}
	}
	return slices.DeleteFunc(allowed, func(r devices.Rule) bool { return r.Access == 0 }), err
}

// covers reports whether wide names every device that narrow does.
func covers(wide, narrow devices.Rule) bool {
	return wide.Kind == narrow.Kind && (wide.Major == devices.Any || wide.Major == narrow.Major) &&
		(wide.Minor == devices.Any || wide.Minor == narrow.Minor)
}

// deviceRules returns one rule for each kind of device that an entry is about.
func deviceRules(entry specs.LinuxDeviceCgroup) ([]devices.Rule, error) {
	rules := everyDevice()
	switch entry.Type {
	case "", "a":
	case "b":
		rules = rules[:1]
	case "c":
		rules = rules[1:]
	default:
		return nil, errs.Invalidf("the type is %.20q: want a, b or c", entry.Type)
	}
	if entry.Access == "" && !entry.Allow {
		entry.Access = anyAccess.String()
	}
	if entry.Access == "" || strings.Trim(entry.Access, anyAccess.String()) != "" {
		return nil, errs.Invalidf("the access is %.20q: want some of r, w and m", entry.Access)
	}
	var access devices.Access
	for _, one := range []devices.Access{devices.Read, devices.Write, devices.Mknod} {
		if strings.Contains(entry.Access, one.String()) {
			access |= one
		}
	}
	major, majorErr := deviceNumber(entry.Major, 1<<12-1)
	minor, minorErr := deviceNumber(entry.Minor, 1<<20-1)
	if err := errs.Join(majorErr, minorErr); err != nil {
		return nil, err
	} else if major == devices.Any && minor != devices.Any {
		return nil, cgfs.Unavailablef("a minor number needs a major")
	}
	for i := range rules {
		rules[i].Major, rules[i].Minor, rules[i].Access = major, minor, access
	}
	return rules, nil
}

func deviceNumber(n *int64, most int64) (int, error) {
	if n == nil {
		return devices.Any, nil
	} else if *n < devices.Any || *n > most {
		return 0, errs.Invalidf("a device number is %d: want 0 to %d, or -1 for any", *n, most)
	}
	return int(*n), nil
}
