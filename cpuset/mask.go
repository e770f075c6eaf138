package cpuset

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ParseMask reads the kernel's hexadecimal form, as in /proc/irq/N/smp_affinity:
// groups of 32 bits, the most significant first, separated by commas. It also
// takes the form of taskset, which is one number of any length, with or
// without "0x". The limits and errors are those of [Parse].
func ParseMask(mask string) (Set, error) {
	if len(mask) > maxText {
		return Set{}, syntaxError("mask", mask, tooLong)
	}
	groups := strings.FieldsFunc(strings.TrimRight(mask, "\x00 \t\r\n"), func(r rune) bool {
		return r <= ',' && isSeparator(byte(r))
	})
	var b bitmap
	for i, group := range slices.Backward(groups) {
		digits := group
		if len(groups) > 1 && len(group) > 8 {
			return Set{}, syntaxError("mask group", group, "more than 8 digits")
		}
		if len(groups) == 1 && len(group) > 2 && strings.EqualFold(group[:2], "0x") {
			digits = group[2:]
		}
		for id := (len(groups) - 1 - i) * 32; digits != ""; id += 32 {
			cut := max(len(digits)-8, 0)
			value, err := strconv.ParseUint(digits[cut:], 16, 32)
			digits = digits[:cut]
			switch {
			case err != nil:
				return Set{}, syntaxError("mask group", group, "want hexadecimal digits")
			case value == 0:
			case id > MaxID:
				return Set{}, syntaxError("mask group", group, "the highest ID allowed is "+strconv.Itoa(MaxID))
			default:
				b = b.reach(id)
				b[id/64] |= value << (id % 64)
			}
		}
	}
	return b.set(), nil
}

// Mask returns the kernel's hexadecimal form, such as "00000001,0000000f" for
// 0-3,32. The empty set is "00000000".
func (s Set) Mask() string {
	var b []byte
	for group := max(s.last(), 0) / 32; group >= 0; group-- {
		b = fmt.Appendf(b, "%08x,", uint32(s.word(group/2)>>(group%2*32)))
	}
	return string(b[:len(b)-1])
}
