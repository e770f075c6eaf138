package cgroupslib

import (
	"cmp"
	"fmt"
	"math"
	"sort"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/cgfs"
	"github.com/corral/corral/internal/errs"
)

const (
	minShares, maxShares = 2, 262144
	minWeight, maxWeight = 1, 10000
)

// CPUWeight is a group's share of busy CPUs beside its siblings, on both the v1
// scale (shares) and the v2 one (weight). The zero CPUWeight changes nothing.
type CPUWeight struct{ shares, weight int64 }

// Shares returns n v1 shares, clamped to 2..262144; 0 changes nothing. On v2 they
// become a weight by the curve that runc uses from 1.3.2, which maps the lowest,
// default and highest shares to the lowest, default and highest weight.
func Shares(n int64) CPUWeight {
	if n == 0 {
		return CPUWeight{}
	}
	n = min(max(n, minShares), maxShares)
	log := math.Log2(float64(n))
	// The margin keeps a rounding error from lifting an exact 100 to 101.
	weight := math.Ceil(math.Pow(10, (log*log+125*log)/612-7.0/34) - 1e-9)
	return CPUWeight{n, min(max(int64(weight), minWeight), maxWeight)}
}

// LinearShares is [Shares] with the straight line that older runtimes use, by
// which 1024 shares are a weight of 39. Use it beside tasks of such a runtime.
func LinearShares(n int64) CPUWeight {
	w := Shares(n)
	if n != 0 {
		w.weight = minWeight + (w.shares-minShares)*(maxWeight-minWeight)/(maxShares-minShares)
	}
	return w
}

// Weight returns a v2 weight of n, clamped to 1..10000; 0 changes nothing. On v1
// it becomes the most shares that [Shares] maps to that weight.
func Weight(n int64) CPUWeight {
	if n == 0 {
		return CPUWeight{}
	}
	n = min(max(n, minWeight), maxWeight)
	above := sort.Search(maxShares+1, func(shares int) bool { return Shares(int64(shares)).weight > n })
	return CPUWeight{int64(above - 1), n}
}

// Shares returns what v1 is given, or 0 for the zero CPUWeight.
func (w CPUWeight) Shares() int64 { return w.shares }

// Weight returns what v2 is given, or 0 for the zero CPUWeight.
func (w CPUWeight) Weight() int64 { return w.weight }

const weightFormat = "shares=%d,weight=%d"

// String returns both values, as in "shares=500,weight=58", or "" for the zero CPUWeight.
func (w CPUWeight) String() string {
	if w == (CPUWeight{}) {
		return ""
	}
	return fmt.Sprintf(weightFormat, w.shares, w.weight)
}

// MarshalText returns what String does.
func (w CPUWeight) MarshalText() ([]byte, error) { return []byte(w.String()), nil }

// UnmarshalText reads what MarshalText wrote, or one scale alone: "shares=1024" or
// "weight=100", and "CPUShares=1024" or "cpu.weight=100" too. A bare number is refused,
// since it could be on either, and so is one that is out of range.
func (w *CPUWeight) UnmarshalText(text []byte) error {
	if w == nil {
		return errNilReceiver
	}
	s := strings.ToLower(strings.TrimSpace(cgfs.Short(string(text))))
	if n, err := strconv.ParseUint(s, 10, 32); err == nil {
		return errs.Invalidf("the CPU weight %d could be v1 shares or a v2 weight: write shares=%[1]d or weight=%[1]d", n)
	}
	var shares, weight int64
	for setting := range strings.FieldsFuncSeq(s, func(r rune) bool { return r == ',' }) {
		key, value, _ := strings.Cut(setting, "=")
		n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
		switch key = strings.TrimLeft(strings.TrimPrefix(strings.TrimSpace(key), "cpu"), "._-"); {
		case err == nil && key == "shares" && shares == 0 && minShares <= n && n <= maxShares:
			shares = n
		case err == nil && key == "weight" && weight == 0 && minWeight <= n && n <= maxWeight:
			weight = n
		default:
			return errs.Invalidf("%.40q is not a CPU weight: want shares=%d..%d, weight=%d..%d or both", text, minShares, maxShares, minWeight, maxWeight)
		}
	}
	*w = CPUWeight{cmp.Or(shares, Weight(weight).shares), cmp.Or(weight, Shares(shares).weight)}
	return nil
}

// UnmarshalJSON is UnmarshalText, so that a number too gets an error that says what to write.
func (w *CPUWeight) UnmarshalJSON(data []byte) error {
	if w != nil && string(data) == "null" {
		return nil
	}
	return w.UnmarshalText([]byte(unquote(data)))
}

// MarshalBinary is MarshalText, for binary codecs.
func (w CPUWeight) MarshalBinary() ([]byte, error) { return w.MarshalText() }

// UnmarshalBinary is UnmarshalText.
func (w *CPUWeight) UnmarshalBinary(data []byte) error { return w.UnmarshalText(data) }
