package cgroupslib

import (
	"fmt"
	"math"
	"sort"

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

// UnmarshalText reads what MarshalText wrote.
func (w *CPUWeight) UnmarshalText(text []byte) error {
	if w == nil {
		return errNilReceiver
	}
	first, second := cgfs.Cut(text, ',')
	_, first = cgfs.Cut(first, '=')
	_, second = cgfs.Cut(second, '=')
	shares, _ := cgfs.ParseUint(first)
	weight, _ := cgfs.ParseUint(second)
	parsed := CPUWeight{Shares(int64(shares)).shares, Weight(int64(weight)).weight}
	if parsed.String() != string(text) || (parsed.shares == 0) != (parsed.weight == 0) {
		return errs.Invalidf("%.40q is not a CPU weight: want shares=%d..%d,weight=%d..%d", text, minShares, maxShares, minWeight, maxWeight)
	}
	*w = parsed
	return nil
}

// MarshalBinary is MarshalText, for binary codecs.
func (w CPUWeight) MarshalBinary() ([]byte, error) { return w.MarshalText() }

// UnmarshalBinary is UnmarshalText.
func (w *CPUWeight) UnmarshalBinary(data []byte) error { return w.UnmarshalText(data) }
