// Package capset names Linux capabilities and reads and writes a thread's sets.
package capset

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Set is a set of capabilities: bit n stands for capability number n.
type Set uint64

// SetPCap is CAP_SETPCAP, which shrinking the bounding set needs.
const SetPCap Set = 1 << 8

// names is indexed by capability number, as in linux/capability.h.
var names = [...]string{
	"chown", "dac_override", "dac_read_search", "fowner", "fsetid",
	"kill", "setgid", "setuid", "setpcap", "linux_immutable",
	"net_bind_service", "net_broadcast", "net_admin", "net_raw", "ipc_lock",
	"ipc_owner", "sys_module", "sys_rawio", "sys_chroot", "sys_ptrace",
	"sys_pacct", "sys_admin", "sys_boot", "sys_nice", "sys_resource",
	"sys_time", "sys_tty_config", "mknod", "lease", "audit_write",
	"audit_control", "setfcap", "mac_override", "mac_admin", "syslog",
	"wake_alarm", "block_suspend", "audit_read", "perfmon", "bpf",
	"checkpoint_restore",
}

// Named holds every capability that has a name here.
const Named Set = 1<<len(names) - 1

// Parse returns the set of the named capabilities. Case and a "cap_" prefix do
// not matter.
func Parse(list ...string) (Set, error) {
	var s Set
	for _, name := range list {
		n := slices.Index(names[:], strings.TrimPrefix(strings.Map(lowerASCII, name), "cap_"))
		if n < 0 {
			return 0, fmt.Errorf("unknown capability %.40q", name)
		}
		s |= 1 << n
	}
	return s, nil
}

// lowerASCII stands in for unicode.ToLower, which turns the Kelvin sign into k.
func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r - 'A' + 'a'
	}
	return r
}

// Has reports whether capability number n is in s.
func (s Set) Has(n int) bool { return s>>n&1 != 0 }

// All yields the numbers of the capabilities in s.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for n := range 64 {
			if s.Has(n) && !yield(n) {
				return
			}
		}
	}
}

// Names lists s in the kernel's order and spelling, such as "CAP_NET_RAW".
func (s Set) Names() []string {
	var list []string
	for n := range s.All() {
		if n < len(names) {
			list = append(list, "CAP_"+strings.ToUpper(names[n]))
		} else {
			list = append(list, "CAP_"+strconv.Itoa(n))
		}
	}
	return list
}

func (s Set) String() string { return strings.Join(s.Names(), ", ") }
