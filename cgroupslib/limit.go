package cgroupslib

import (
	"encoding/json"
	"math"
	"math/bits"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/errs"
)

// Unlimited lifts a limit: give it to [Max], or use it as a CPU quota.
const Unlimited = -1

// Limit is an amount, or no limit. The zero Limit changes nothing.
type Limit struct {
	n   int64
	set bool
}

// Max returns a limit of n. Max(0) is a limit of zero, and Max(Unlimited) lifts
// the limit. Any other negative n is refused when the limit is used.
func Max(n int64) Limit { return Limit{n, true} }

// Value returns the amount or [Unlimited]; ok is false for the zero Limit.
func (l Limit) Value() (n int64, ok bool) { return l.n, l.set }

func (l Limit) finite() bool { return l.set && l.n != Unlimited }

// String returns the amount, "max" for no limit, or "" for the zero Limit.
func (l Limit) String() string {
	switch {
	case !l.set:
		return ""
	case l.n == Unlimited:
		return "max"
	}
	return strconv.FormatInt(l.n, 10)
}

// MarshalText returns what String does.
func (l Limit) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText reads what [ParseLimit] does, so a Limit works with flag.TextVar.
func (l *Limit) UnmarshalText(text []byte) error {
	if l == nil {
		return errNilReceiver
	}
	parsed, err := ParseLimit(string(text))
	if err == nil {
		*l = parsed
	}
	return err
}

// UnmarshalJSON reads a number, or a string as [ParseLimit] does.
func (l *Limit) UnmarshalJSON(data []byte) error {
	if l != nil && string(data) == "null" {
		return nil
	}
	return l.UnmarshalText([]byte(unquote(data)))
}

// unquote returns the content of a JSON string, "" for null, and any other value as it is.
func unquote(data []byte) string {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return string(data)
	}
	return text
}

// MarshalBinary is MarshalText, for binary codecs.
func (l Limit) MarshalBinary() ([]byte, error) { return l.MarshalText() }

// UnmarshalBinary is UnmarshalText.
func (l *Limit) UnmarshalBinary(data []byte) error { return l.UnmarshalText(data) }

// ParseLimit reads an amount as people type it: "100", "64M", "64MiB", "64 mb",
// "1.5g", "129e6". The units k, m, g, t, p and e are powers of 1024 however they are
// spelled, as for Docker and systemd, and a part of a byte is dropped. "-1", "max",
// "unlimited" and "infinity" mean no limit, in any case. "0" is a limit of zero, and ""
// is the zero Limit. A percentage is refused.
func ParseLimit(text string) (Limit, error) {
	s := strings.TrimSpace(text)
	if len(s) > maxAmount {
		return Limit{}, errs.Invalidf("%.40q is too long for an amount", text)
	}
	switch s = strings.ToLower(s); {
	case s == "":
		return Limit{}, nil
	case meansUnlimited(s):
		return Max(Unlimited), nil
	case strings.HasSuffix(s, "%"):
		return Limit{}, errs.Invalidf("%.40q is a percentage, but does not say of what: want an amount such as 64M", text)
	case strings.Contains(s, ","):
		return Limit{}, errs.Invalidf("%.40q has a comma, which could mark decimals or thousands: write 1.5g or 1500", text)
	}
	number := strings.TrimRight(s, units+"ib")
	shift, known := unitShift(s[len(number):])
	mantissa, power, scientific := strings.Cut(strings.TrimSpace(number), "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	if scientific { // move the point
		n, err := strconv.ParseUint(strings.TrimPrefix(power, "+"), 10, 8)
		known = known && err == nil
		fraction += strings.Repeat("0", int(n))
		whole, fraction = whole+fraction[:n], fraction[n:]
	}
	fraction = strings.TrimRight(fraction, "0")
	// All the digits as one integer, to be divided by a power of ten.
	digits, err := strconv.ParseUint("0"+whole+fraction, 10, 64)
	if !known || !strings.ContainsAny(mantissa, "0123456789") || shift == 0 && fraction != "" ||
		strings.Trim(whole+fraction, "0123456789") != "" {
		return Limit{}, errs.Invalidf("%.40q is not an amount: want a number such as 100, 64M, 64MiB or 1.5g, or max", text)
	}
	if err == nil && len(fraction) <= 18 {
		hi, lo := bits.Mul64(digits, 1<<shift)
		if scale := uint64(math.Pow10(len(fraction))); hi < scale {
			if n, _ := bits.Div64(hi, lo, scale); n <= math.MaxInt64 {
				return Max(int64(n)), nil
			}
		}
	}
	return Limit{}, errs.Invalidf("%.40q is too large, or has too many digits", text)
}

const (
	units     = "kmgtpe"
	maxAmount = 1024 // bytes of text
)

func meansUnlimited(s string) bool {
	return s == "-1" || s == "max" || s == "unlimited" || s == "infinity" || s == "inf"
}

func unitShift(unit string) (shift int, ok bool) {
	if unit == "" || unit == "b" {
		return 0, true
	}
	i := strings.IndexByte(units, unit[0])
	rest := unit[1:]
	return 10 * (i + 1), i >= 0 && (rest == "" || rest == "b" || rest == "i" || rest == "ib")
}
